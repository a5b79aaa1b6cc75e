"""Runs a chain's frame filters: on frames as they arrive, or on whole stacks."""

from typing import Any

import torch
from torch import Tensor

from rlpipe.buffer import batch as batches
from rlpipe.buffer.batch import Batch
from rlpipe.buffer.ring import Field
from rlpipe.buffer.upload import stored_dtype, torch_dtype
from rlpipe.errors import InputError
from rlpipe.preprocess.arguments import Arguments
from rlpipe.preprocess.stage import Stage
from rlpipe.preprocess.stage_list import StageList


class Filtering:
    """Filters the new frames of some environments, for a buffer that stacks them.

    Attributes:
        states: What each `RecurrentFilter` remembers, as [lanes, ...] by its stage's name. They change only in place.
        changed: For each filtered observation, whether its filters have changed any value so far. Likewise in place.
    """

    def __init__(self, chain: StageList, lanes: int) -> None:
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


class StackFiltering:
    """Filters the stacks of a training loop that has no buffer of ours, for `Chain.filter`.

    Attributes:
        memory: The filters' states and the filtered stacks of the last step, each [N, ...].
    """

    def __init__(self, chain: StageList, arguments: Arguments, memory: Batch | None = None) -> None:
        self._chain = chain
        self._arguments = arguments
        self.memory = batches.map(lambda value: value.to(chain.device), memory or {})
        self._steps: int | None = None  # that have been filtered one by one since the last rollout
        self._raw_fields = {
            key: Field(raw.shape, torch_dtype(stored_dtype(raw.dtype, chain.device)), raw.stack)
            for key, raw in chain.observations.items()
        }

    @torch.no_grad()
    def __call__(self, obs: Any, first: Any) -> Any:
        chain = self._chain
        if first is None:
            for stage in chain.filters:
                if needs_history(chain, stage):
                    raise InputError(f"{stage.name} needs the earlier steps. Call filter(obs, first) at every step.")
            raw = self._arguments.obs(obs, self._raw_fields, {"B": None})
            return self._arguments.by_space(filter_stacks(chain, raw))

        raw = self._arguments.obs(obs, self._raw_fields, {"N": chain.num_envs})
        starts = self._arguments.flags("first", first, {"N": chain.num_envs})
        if not self.memory:
            fields = history_fields(chain, list(chain.fields))
            self.memory = {
                name: starts.new_zeros(len(starts), *each.shape, dtype=each.dtype) for name, each in fields.items()
            }
            starts = torch.ones_like(starts)
        stacks, self.memory = filter_newest(chain, raw, starts, self.memory)
        self._steps = (self._steps or 0) + 1
        return self._arguments.by_space(batches.map(torch.clone, stacks))

    def require_steps(self, length: int) -> None:
        """Refuses a rollout of more steps than have been filtered since the last."""
        if self._steps is None:
            return
        if self._steps < length:
            raise InputError(f"filter was called {self._steps} times for a rollout of {length} steps. Call it at each.")
        self._steps = 0


def differ(before: Tensor, after: Tensor) -> Tensor | bool:
    """Returns whether a stage has changed the shape or any value. It reads nothing back from the device."""
    return before.shape != after.shape or (before != after).any()


def filter_frames(chain: StageList, frames: Batch, states: Batch) -> tuple[Batch, Batch]:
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


def history_fields(chain: StageList, keys: list[str]) -> dict[str, Field]:
    """Returns what `filter_newest` remembers for one environment: the filters' states, and the filtered stacks."""
    fields = {}
    for stage in chain.filters:
        if stage.key not in keys:
            continue
        if stage.remembers:
            fields[stage.name] = Field(tuple(stage.initial_state.shape), stage.initial_state.dtype)
        fields[stage.key] = Field(chain.fields[stage.key].stacked_shape, chain.fields[stage.key].dtype)
    return fields


def filter_newest(chain: StageList, obs: Batch, first: Tensor, memory: Batch) -> tuple[Batch, Batch]:
    """Filters the newest frame of each raw stack [N, ...]. Returns the filtered stacks, and the memory."""
    newest = {key: unstack(chain, key, stacks)[-1] for key, stacks in obs.items()}
    frames, memory = filter_frames(chain, newest | {"first": first}, memory)
    stacks = dict(obs)
    for key in obs.keys() & memory.keys():
        stacks[key] = memory[key] = push_frame(memory[key], frames[key], first)
    return stacks, memory


def push_frame(stacks: Tensor, frame: Tensor, first: Tensor) -> Tensor:
    """Returns `stacks` [N, stack * C, ...] with a new `frame` [N, C, ...], which fills them where `first` is true."""
    shifted = torch.cat([stacks[:, frame.shape[1] :], frame], dim=1)
    return choose(first, torch.cat([frame] * (stacks.shape[1] // frame.shape[1]), dim=1), shifted)


def filter_stacks(chain: StageList, batch: Batch) -> Batch:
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


def needs_history(chain: StageList, stage: Stage) -> bool:
    """Returns whether a filter takes more than the present stacks hold."""
    return stage.remembers or any(chain.fields[key].stack < chain.fields[stage.key].stack for key in stage.reads)


def unstack(chain: StageList, key: str, stacks: Tensor) -> tuple[Tensor, ...]:
    """Splits [B, stack * C, ...] into its frames [B, C, ...], oldest first."""
    return stacks.unflatten(1, (chain.fields[key].stack, -1)).unbind(1)


def choose(mask: Tensor, chosen: Tensor, otherwise: Tensor) -> Tensor:
    """Returns `otherwise` [N, ...], with `chosen` in the rows where `mask` [N] is true."""
    return torch.where(mask.view(-1, *[1] * (otherwise.ndim - 1)), chosen, otherwise)
