"""Acts on raw observations that come from outside a buffer, for `agent.act`, exports and saliency."""

import math

import torch
from torch import Generator, Tensor

from rlpipe.buffer.batch import Batch
from rlpipe.buffer.ring import Field
from rlpipe.learners.base import Learner
from rlpipe.preprocess.filtering import filter_newest, filter_stacks, history_fields, needs_history, push_frame

_BEGUN = "(begun)"  # false in a state of zeros, which so stands for the start of an episode
_EXACT_IN_FLOAT32 = (torch.bool, torch.uint8, torch.int8, torch.int16, torch.float16, torch.bfloat16, torch.float32)


class Acting:
    """Takes a learner from raw stacks to actions, with all that it must remember in one tensor [N, state_size].

    That state begins with the network's memory. If filters need more than the present stacks, it goes on with what
    they remember and with the frames that they have filtered. Only the newest frame of each raw stack is then read.

    Attributes:
        keys: The observations that it needs: those that the network sees, and those that filters read.
    """

    def __init__(self, learner: Learner) -> None:
        self._learner, chain = learner, learner.chain
        needed = set(chain.keys)
        for stage in reversed(chain.filters):
            if stage.key in needed:
                needed.update(stage.reads)
        self.keys = [key for key in chain.observations if key in needed]
        self._parts = {"state": Field((learner.state_size,))}
        if any(stage.key in self.keys and needs_history(chain, stage) for stage in chain.filters):
            self._parts |= {_BEGUN: Field((), torch.bool)} | history_fields(chain, self.keys)
        self._sizes = [math.prod(field.shape) for field in self._parts.values()]
        self.state_size = sum(self._sizes)
        is_narrow = all(field.dtype in _EXACT_IN_FLOAT32 for field in self._parts.values())
        self.state_dtype = torch.float32 if is_narrow else torch.float64

    def initial_state(self, count: int) -> Tensor:
        return torch.zeros(count, self.state_size, dtype=self.state_dtype, device=self._learner.chain.device)

    def act(self, obs: Batch, state: Tensor, first: Tensor, generator: Generator, greedy: bool) -> tuple[Batch, Tensor]:
        """Returns the learner's decision on the stacks `obs` [N, ...], and the next state."""
        batch, remembered = self.prepare(obs, state, first)
        decision = self._learner.act(batch, generator, greedy)
        remembered["state"] = decision.get("state", batch["state"])
        parts = [remembered[name].reshape(first.shape[0], -1) for name in self._parts if name != "state"]
        return decision, torch.cat([part.to(self.state_dtype) for part in (remembered["state"], *parts)], dim=1)

    def prepare(self, obs: Batch, state: Tensor, first: Tensor) -> tuple[Batch, Batch]:
        """Returns what the learner would read from a buffer, and the filters' part of the next state."""
        chain = self._learner.chain
        if _BEGUN not in self._parts:
            return filter_stacks(chain, obs) | {"first": first, "state": state}, {}
        before = {
            name: part.reshape(first.shape[0], *field.shape).to(field.dtype)
            for (name, field), part in zip(self._parts.items(), state.split(self._sizes, dim=1), strict=True)
        }
        starts = first | ~before[_BEGUN]
        stacks, after = filter_newest(chain, obs, starts, before)
        after[_BEGUN] = torch.ones_like(starts)
        return stacks | {"first": first, "state": before["state"]}, after


class FrameStacks:
    """Stacks raw observations as they arrive, as the buffer does."""

    def __init__(self, learner: Learner, keys: list[str]) -> None:
        self._depths = {key: learner.chain.fields[key].stack for key in keys}
        self._stacks: Batch = {}

    def add(self, frames: Batch) -> Batch:
        """Takes the newest observations [N, C, ...] with `first` [N], and returns the stacks [N, stack * C, ...]."""
        for key, depth in self._depths.items():
            if key not in self._stacks:
                self._stacks[key] = torch.cat([frames[key]] * depth, dim=1)
            self._stacks[key] = push_frame(self._stacks[key], frames[key], frames["first"])
        return dict(self._stacks)
