"""Runs a chain's frame filters: on frames as they arrive, or on whole stacks."""

import torch
from torch import Tensor

from rlpipe.buffer import batch as batches
from rlpipe.buffer.batch import Batch
from rlpipe.preprocess.chain import Chain


class Filtering:
    """Filters the new frames of so many lanes.

    Attributes:
        states: What each `RecurrentFilter` remembers, as [lanes, ...] by its stage's name. They change only in place.
        changed: For each filtered observation, whether its filters have changed any value so far. Likewise in place.
    """

    def __init__(self, chain: Chain, lanes: int) -> None:
        self._chain = chain
        self.states = {stage.name: stage.initial_states(lanes) for stage in chain.filters if stage.remembers}
        self.changed = {stage.key: torch.zeros((), dtype=torch.bool, device=chain.device) for stage in chain.filters}

    def __call__(self, frames: Batch, lanes: slice) -> Batch:
        """Returns the newest observations [N, ...] of some lanes as the buffer stores them. `frames` has `first`."""
        filtered, states = filter_frames(self._chain, frames, batches.index(self.states, lanes))
        for name, state in states.items():
            self.states[name][lanes] = state
        for key, changed in self.changed.items():
            if key in frames:
                changed |= differ(frames[key], filtered[key])
        return filtered


def differ(before: Tensor, after: Tensor) -> Tensor | bool:
    """Returns whether a stage has changed the shape or any value. It reads nothing back from the device."""
    return before.shape != after.shape or (before != after).any()


def filter_frames(chain: Chain, frames: Batch, states: Batch) -> tuple[Batch, Batch]:
    """Filters one step's observations [N, ...], and returns them with the filters' next states [N, ...].

    Where `frames["first"]` is true, a filter starts from its initial state instead of that in `states`.
    """
    frames, states = dict(frames), dict(states)
    for stage in chain.filters:
        if stage.key not in frames:
            continue
        inputs = [frames[key].clone() for key in (stage.key, *stage.reads)]
        if stage.remembers:
            state = choose(frames["first"], stage.initial_state, states[stage.name])
            frames[stage.key], states[stage.name] = stage.filter_with_state(inputs, state)
        else:
            frames[stage.key] = stage.filter(*inputs)
    return frames, states


def filter_stacks(chain: Chain, batch: Batch) -> Batch:
    """Filters whole stacks [B, stack * C, ...] that did not come through a buffer, each as a short episode.

    That is what the buffer would hold, unless `needs_history`.
    """
    batch = dict(batch)
    for stage in chain.filters:
        if stage.key not in batch:
            continue
        stacks = [unstack(chain, key, batch[key]) for key in (stage.key, *stage.reads)]
        state = stage.initial_states(batch[stage.key].shape[0]) if stage.remembers else None
        filtered = []
        for age in reversed(range(len(stacks[0]))):
            inputs = [frames[max(len(frames) - 1 - age, 0)].clone() for frames in stacks]
            if state is None:
                frame = stage.filter(*inputs)
            else:
                frame, state = stage.filter_with_state(inputs, state)
            filtered.append(frame)
        batch[stage.key] = torch.cat(filtered, dim=1)
    return batch


def needs_history(chain: Chain, keys: list[str]) -> bool:
    """Returns whether filtering these observations takes more than their present stacks hold."""
    for stage in chain.filters:
        reads_a_shorter_stack = any(chain.fields[key].stack < chain.fields[stage.key].stack for key in stage.reads)
        if stage.key in keys and (stage.remembers or reads_a_shorter_stack):
            return True
    return False


def unstack(chain: Chain, key: str, stacks: Tensor) -> tuple[Tensor, ...]:
    """Splits [B, stack * C, ...] into its frames [B, C, ...], oldest first."""
    return stacks.unflatten(1, (chain.fields[key].stack, -1)).unbind(1)


def choose(mask: Tensor, chosen: Tensor, otherwise: Tensor) -> Tensor:
    """Returns `otherwise` [N, ...], with `chosen` in the rows where `mask` [N] is true."""
    return torch.where(mask.view(-1, *[1] * (otherwise.ndim - 1)), chosen, otherwise)
