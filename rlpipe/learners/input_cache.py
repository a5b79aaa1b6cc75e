"""Keeps what the stages made of a rollout while the agent acted, so that learning need not run them again.

That is the same, since no stage changes between acting and the last epoch unless the learner trains it.
"""

import math

import torch
from torch import Tensor

from rlpipe.buffer.batch import Batch
from rlpipe.buffer.ring import Rollout
from rlpipe.plugins import is_built_in
from rlpipe.preprocess.chain import Chain

PREPROCESSED = "preprocessed/"  # begins the key of such an observation in a batch
_MOST_BYTES = 128_000_000


def bytes_to_cache(chain: Chain, rows: int) -> int:
    """Returns the size of a cache for a rollout of `rows` observations, or 0 if that is not to be cached."""
    stages = [stage for stage in chain.stages if stage.changes_obs and stage.key in chain.keys]
    if any(stage.has_trainable_parameters and not stage.detached for stage in stages):
        return 0
    if len(stages) < 2 and all(is_built_in(type(stage.plugin)) for stage in stages):
        return 0  # reading floats back takes as long as one such stage
    size = 4 * rows * sum(math.prod(chain.shapes[key]) for key in chain.keys)
    return size if size <= _MOST_BYTES and chain.device.type == "cpu" else 0


class InputCache:
    """Holds the network's inputs for the latest rollout, of `length` steps in `lanes` environments."""

    def __init__(self, chain: Chain, length: int, lanes: int) -> None:
        self._chain = chain
        self._shape = length, lanes
        self._inputs: Batch = {}
        self._start = -1
        self._chain_state = self._state_of_chain()

    def begin(self, start: int) -> None:
        """Begins the rollout whose first row has the buffer's time `start`."""
        self._start = start
        self._chain_state = self._state_of_chain()

    def preprocess(self, batch: Batch, time: int, lanes: slice) -> Batch:
        """Keeps what the stages make of raw observations [N, ...], and returns it under the keys of a batch."""
        inputs = {PREPROCESSED + key: value for key, value in self._chain.preprocess_obs(batch).items()}
        for key, value in inputs.items():
            if key not in self._inputs:
                self._inputs[key] = self._storage_for(value)
            self._inputs[key][time - self._start, lanes] = value
        return inputs

    def of(self, rollout: Rollout) -> Batch:
        """Returns the inputs [T, N, ...] of a rollout, or nothing if the chain would no longer give them."""
        is_current = rollout.start == self._start and self._chain_state == self._state_of_chain()
        return self._inputs if is_current else {}

    def _state_of_chain(self) -> tuple[int, bool]:
        return self._chain.clock.step_on_host, self._chain.is_warm

    def _storage_for(self, sample: Tensor) -> Tensor:
        layout = torch.channels_last if sample.ndim == 4 and not self._chain.contiguous else torch.contiguous_format
        return torch.empty(math.prod(self._shape), *sample.shape[1:], memory_format=layout).unflatten(0, self._shape)


def take_rows(inputs: Tensor, time: Tensor, lane: Tensor) -> Tensor:
    """Returns `inputs[time, lane]` of cached inputs [T, N, ...]. It copies whole rows, which is quicker."""
    index = lane.add(time, alpha=inputs.shape[1])
    rows = inputs.flatten(0, 1)
    if rows.is_contiguous():
        return rows.index_select(0, index.flatten()).unflatten(0, index.shape)
    return rows.movedim(1, -1).index_select(0, index.flatten()).movedim(-1, 1).unflatten(0, index.shape)
