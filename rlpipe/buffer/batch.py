"""Works on batches. A batch is a flat `dict[str, Tensor]`; nesting becomes keys such as `obs/pixels`."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

__all__ = ["assign", "collate", "flatten", "index", "map", "unflatten"]

Batch = dict[str, Tensor]


def flatten(nested: Mapping[str, Any] | tuple[Any, ...]) -> dict[str, Any]:
    """Joins nested names: `{"a": {"b": x}, "c": (y, z)}` becomes `{"a/b": x, "c/0": y, "c/1": z}`."""
    flat: dict[str, Any] = {}
    items = nested.items() if isinstance(nested, Mapping) else enumerate(nested)
    for name, value in items:
        if isinstance(value, Mapping | tuple):
            leaves = {f"{name}/{key}": leaf for key, leaf in flatten(value).items()}
        else:
            leaves = {str(name): value}
        if clash := leaves.keys() & flat.keys():
            raise ValueError(f"two entries flatten to the same key {min(clash)!r}")
        flat.update(leaves)
    return flat


def unflatten(flat: Mapping[str, Any]) -> Any:
    """Undoes `flatten`. A level whose keys are 0, 1, 2... becomes a tuple."""
    levels: dict[str, dict[str, Any]] = {}
    for key, value in flat.items():
        head, _, rest = key.partition("/")
        levels.setdefault(head, {})[rest] = value
    if clash := [head for head, level in levels.items() if "" in level and len(level) > 1]:
        raise ValueError(f"{clash[0]!r} is both a value and a group of values")
    nested = {head: level[""] if "" in level else unflatten(level) for head, level in levels.items()}
    positions = [str(position) for position in range(len(nested))]
    return tuple(nested[key] for key in positions) if nested and nested.keys() == set(positions) else nested


def map(function: Callable[[Tensor], Tensor], batch: Mapping[str, Tensor]) -> Batch:
    return {key: function(value) for key, value in batch.items()}


def index(batch: Mapping[str, Tensor], where: Any) -> Batch:
    """Returns `value[where]` for every value."""
    return {key: value[where] for key, value in batch.items()}


def assign(target: Mapping[str, Tensor], where: Any, source: Mapping[str, Tensor], *, partial: bool = False) -> None:
    """Sets `target[key][where] = source[key]` for every key, with no cast and no broadcast; on an error, for none.

    With `partial`, the source may leave keys out. It may never bring keys of its own.
    """
    if not partial and (missing := target.keys() - source.keys()):
        raise KeyError(f"missing {sorted(missing)}; pass partial=True to leave them as they are")
    for key, value in source.items():
        if key not in target:
            raise KeyError(f"unknown key {key!r}; the keys are {sorted(target)}")
        require(key, value, target[key][where].shape, target[key].dtype)
    for key, value in source.items():
        target[key][where] = value


def collate(items: Sequence[Mapping[str, Any] | tuple[Any, ...]]) -> Batch:
    """Stacks nested items of arrays, tensors and scalars into one flat batch [len(items), ...].

    Arrays and tensors keep their dtype. Python's bool, int and float become bool, int64 and float32.
    """
    rows = [{key: _as_tensor(value) for key, value in flatten(item).items()} for item in items]
    if not rows:
        raise ValueError("there are no items to collate")
    for position, row in enumerate(rows):
        if row.keys() != rows[0].keys():
            raise KeyError(f"item {position} has the keys {sorted(row)}, but item 0 has {sorted(rows[0])}")
        for key, value in row.items():
            require(f"{key} of item {position}", value, rows[0][key].shape, rows[0][key].dtype)
    return {key: torch.stack([row[key] for row in rows]) for key in rows[0]}


def require(name: str, value: object, shape: Sequence[int], dtype: torch.dtype) -> None:
    """Raises unless `value` is a tensor of exactly this shape and dtype."""
    if not isinstance(value, Tensor):
        raise TypeError(f"{name} must be a tensor, not {type(value).__name__}")
    if value.dtype != dtype:
        raise TypeError(f"{name} must be {dtype}, not {value.dtype}; cast it yourself if you mean to")
    if value.shape != tuple(shape):
        raise ValueError(f"{name} must have shape {list(shape)}, not {list(value.shape)}")


def _as_tensor(value: Any) -> Tensor:
    # The copy makes flipped and read-only arrays acceptable to torch.
    return torch.from_numpy(np.array(value)) if isinstance(value, np.ndarray | np.generic) else torch.as_tensor(value)
