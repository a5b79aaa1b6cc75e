"""Packs a `RecurrentFilter`'s state into one tensor, so that all else can store, reset and export it as one."""

import math
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

_HALF = 2**32  # float64 holds each half of an int64 exactly


class StateLayout:
    """Describes a state that is a tensor, or a tuple, list or dict of states. A lone tensor stays as it is.

    Args:
        initial: One lane's state.
    """

    def __init__(self, initial: Any) -> None:
        self._initial = initial
        self._parts = list(_leaves(initial))
        if not self._parts or not all(isinstance(part, Tensor) for part in self._parts):
            raise TypeError("it must be a tensor, or a tuple or a dict of tensors")
        dtypes = {part.dtype for part in self._parts}
        self._dtype = dtypes.pop() if len(dtypes) == 1 else torch.float64

    def describe(self, state: Any, lanes: int | None = None) -> str:
        """Writes the dtypes and shapes of a state. With `lanes`, they are those that it would have in those."""
        if isinstance(state, Tensor):
            return f"{state.dtype} {[*state.shape] if lanes is None else [lanes, *state.shape]}"
        if isinstance(state, dict):
            parts = (f"{key}: {self.describe(state[key], lanes)}" for key in sorted(state, key=str))
            return f"{{{', '.join(parts)}}}"
        if isinstance(state, tuple | list):
            return f"({', '.join(self.describe(part, lanes) for part in state)})"
        return type(state).__name__

    def expected(self, lanes: int) -> str:
        return self.describe(self._initial, lanes)

    def fits(self, state: Any, lanes: int) -> bool:
        return _fits(self._initial, state, lanes)

    def packed_initial(self) -> Tensor:
        return self.pack(_rebuilt(self._initial, (part.unsqueeze(0) for part in self._parts)))[0]

    def pack(self, state: Any) -> Tensor:
        """Maps a state whose tensors are [N, ...] to one tensor [N, ...]."""
        if isinstance(state, Tensor):
            return state
        columns = []
        for part in _leaves(state):
            flat = part.unsqueeze(-1).flatten(1)
            columns += [flat // _HALF, flat % _HALF] if self._is_split(part) else [flat]
        return torch.cat([column.to(self._dtype) for column in columns], dim=1)

    def unpack(self, packed: Tensor) -> Any:
        if isinstance(self._initial, Tensor):
            return packed
        sizes = [math.prod(part.shape) * (2 if self._is_split(part) else 1) for part in self._parts]
        parts = []
        for part, columns in zip(self._parts, packed.split(sizes, dim=1), strict=True):
            columns = columns.to(part.dtype, copy=True)
            if self._is_split(part):
                high, low = columns.chunk(2, dim=1)
                columns = high * _HALF + low
            parts.append(columns.reshape(packed.shape[0], *part.shape))
        return _rebuilt(self._initial, iter(parts))

    def _is_split(self, part: Tensor) -> bool:
        return part.dtype == torch.int64 and self._dtype != torch.int64


def _leaves(state: Any) -> Iterator[Any]:
    if isinstance(state, dict):
        state = [state[key] for key in sorted(state, key=str)]
    if isinstance(state, tuple | list):
        for part in state:
            yield from _leaves(part)
    else:
        yield state


def _rebuilt(like: Any, leaves: Iterator[Tensor]) -> Any:
    if isinstance(like, dict):
        rebuilt = {key: _rebuilt(like[key], leaves) for key in sorted(like, key=str)}
        return {key: rebuilt[key] for key in like}
    if isinstance(like, tuple | list):
        parts = [_rebuilt(part, leaves) for part in like]
        return type(like)(*parts) if hasattr(like, "_fields") else type(like)(parts)
    return next(leaves)


def _fits(like: Any, state: Any, lanes: int) -> bool:
    if isinstance(like, dict):
        has_keys = isinstance(state, dict) and state.keys() == like.keys()
        return has_keys and all(_fits(like[key], state[key], lanes) for key in like)
    if isinstance(like, tuple | list):
        has_parts = isinstance(state, tuple | list) and len(state) == len(like)
        return has_parts and all(_fits(one, other, lanes) for one, other in zip(like, state, strict=True))
    return isinstance(state, Tensor) and state.dtype == like.dtype and state.shape == (lanes, *like.shape)
