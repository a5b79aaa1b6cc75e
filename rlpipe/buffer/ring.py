"""Defines the one preallocated ring that every learner uses. It knows no algorithm."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.compiler import is_compiling

from rlpipe.buffer.batch import Batch, require

Lanes = slice | Sequence[int]
ALL = slice(None)


@dataclass(frozen=True)
class Field:
    """Describes one column of the buffer.

    Attributes:
        shape, dtype: Of one row in one lane.
        stack: A read joins the last `stack` rows along the first axis of `shape`, oldest first. It never
            reaches past a row whose `first` is true: that row is repeated instead.
        every: For what belongs to the start of a sequence, such as recurrent state. The field is kept only at
            times that are a multiple of this, and writes at other times are dropped.
    """

    shape: tuple[int, ...] = ()
    dtype: torch.dtype = torch.float32
    stack: int = 1
    every: int | None = None

    @property
    def period(self) -> int:
        return 1 if self.every is None else self.every

    @property
    def stacked_shape(self) -> tuple[int, ...]:
        return (self.shape[0] * self.stack, *self.shape[1:]) if self.shape else ()

    def slots(self, capacity: int) -> int:
        return math.ceil(capacity / self.period)

    def nbytes(self, capacity: int, lanes: int) -> int:
        return self.slots(capacity) * lanes * math.prod(self.shape) * self.dtype.itemsize


class Buffer:
    """Stores rows in a time-major `[capacity, lanes]` ring of named fields.

    Each lane has a cursor: the time of its open row. Time counts up from 0 and never wraps; only storage does.
    A row is filled by any number of `write`s and closed by `advance`, so an observation can be stored, read
    back as a stack and acted on before its action and reward exist.

    Inside a compiled graph only the device's side is kept. Nothing is checked, and the caller moves `cursor`.
    """

    def __init__(
        self, fields: Mapping[str, Field], capacity: int, lanes: int, device: torch.device | str = "cpu"
    ) -> None:
        _check_layout(fields, capacity, lanes)
        self.fields = dict(fields)
        self.capacity = capacity
        self.lanes = lanes
        self.stack = max(field.stack for field in fields.values())
        # The cursors live on the host, for checks, and on the device, for indexing: neither waits for the other.
        self.cursor = np.zeros(lanes, np.int64)
        self._clock = torch.zeros(lanes, dtype=torch.int64, device=device)
        self.device = self._clock.device
        self._lane = torch.arange(lanes, device=device)
        self._offsets = torch.arange(1 - self.stack, 1, device=device)
        self._floor = 0  # no row before this time was ever held
        self._column = {key: column for column, key in enumerate(fields)}
        self._periods = np.array([[field.period] for field in fields.values()])
        self._written = np.zeros((len(fields), lanes), bool)  # in the open row
        self._storage = {
            key: torch.zeros((field.slots(capacity), lanes, *field.shape), dtype=field.dtype, device=device)
            for key, field in fields.items()
        }

    @property
    def nbytes(self) -> int:
        return sum(tensor.nbytes for tensor in self._storage.values())

    @property
    def tensors(self) -> list[Tensor]:
        """Returns all that it keeps on the device. They are only ever changed in place."""
        return [self._clock, self._lane, self._offsets, *self._storage.values()]

    def add(self, row: Mapping[str, Tensor], lanes: Lanes = ALL) -> None:
        """Writes `row` and advances. `row` must hold every field that the open row still lacks."""
        if not is_compiling():
            self._require_complete(self._ids(lanes), besides=row)
        self.write(row, lanes)
        self._close(lanes)

    def write(self, row: Mapping[str, Tensor], lanes: Lanes = ALL) -> None:
        """Writes some fields, each [len(lanes), *shape], into the open row. On an error it writes none."""
        if is_compiling():
            return self._write_by_clock(row, lanes)
        ids = self._ids(lanes)
        for key, value in row.items():
            field = self._field(key)
            require(key, value, (len(ids), *field.shape), field.dtype)
        times = self.cursor[ids].tolist()
        in_step, now = isinstance(lanes, slice) and min(times) == max(times), times[0]
        for key, value in row.items():
            storage, every = self._storage[key], self.fields[key].period
            if not in_step:
                due = [place for place, time in enumerate(times) if time % every == 0]
                slots = [times[place] // every % len(storage) for place in due]
                storage[slots, ids[due].tolist()] = value.detach()[due].to(self.device)
            elif now % every == 0 and value.numel():  # a plain copy: no index crosses to the device
                storage[now // every % storage.shape[0], lanes] = value.detach() if value.requires_grad else value
            self._written[self._column[key], lanes if in_step else ids] = True

    def advance(self, lanes: Lanes = ALL) -> None:
        """Closes the open row, which must be complete."""
        self._require_complete(self._ids(lanes))
        self._close(lanes)

    def amend(self, key: str, start: int, values: Tensor) -> None:
        """Overwrites a field in the closed rows from the time `start` on, with `values` [T, lanes, *shape]."""
        slots = torch.arange(start, start + len(values), device=self.device) % self.capacity
        self._storage[key].index_copy_(0, slots, values)

    def read(self, time: Tensor, lane: Tensor, keys: Iterable[str] | None = None) -> Batch:
        """Returns the rows at `time` in `lane`, two integer tensors that broadcast to [...], as a batch [..., *shape].

        `keys` defaults to the fields without `every`. Indices on the CPU are checked against what
        the ring holds. Indices on a GPU are not, since the check would make the host wait.
        """
        keys = [key for key, field in self.fields.items() if field.every is None] if keys is None else list(keys)
        fields = {key: self._field(key) for key in keys}
        time, lane = torch.broadcast_tensors(time, lane)
        if time.is_cpu and not is_compiling():
            self._require_held(time.numpy(), lane.numpy(), fields)
        time, lane = time.to(self.device), lane.to(self.device)
        return {key: self._read(key, time, lane) for key in keys}

    def current(self, keys: Iterable[str], lanes: Lanes = ALL) -> Batch:
        """Returns fields of the open row, stacked exactly as a later `read` will stack them."""
        where = lanes if isinstance(lanes, slice) else self._ids(lanes).tolist()
        fields = {key: self._field(key) for key in keys}
        time, lane = self._clock[where], self._lane[where]
        if time.is_cpu and not is_compiling():
            self._require_written(self.cursor[where], where, fields)
        return {key: self._read(key, time, lane) for key in fields}

    def rollout(self, length: int) -> "Rollout":
        """Returns the last `length` rows. Every lane must have just completed a whole number of such rollouts."""
        end = int(self.cursor.max())
        if end == 0 or end % length or (self.cursor != end).any():
            counts = (self.cursor - max(end - 1, 0) // length * length).tolist()
            raise RuntimeError(f"the rollout is not complete: its lanes hold {counts} of {length} rows")
        if (self.oldest() > end - length).any():
            raise RuntimeError(f"a rollout of {length} rows needs a capacity of {length + self.stack}")
        return Rollout(self, end - length, length)

    def oldest(self) -> np.ndarray:
        """Returns for each lane the earliest time that can still be read, its whole stack included."""
        begun = self._written.any(0)
        held = np.maximum(self.cursor + begun - self.capacity, self._floor)
        return np.where(held > 0, held + self.stack - 1, 0)

    def dump(self, start: int, stop: int) -> Batch:
        """Returns a copy on the CPU of what is stored for the times `start` to `stop` - 1, in all lanes."""
        return {key: storage[self._slots(key, start, stop)].cpu() for key, storage in self._storage.items()}

    def load(self, start: int, stop: int, rows: Mapping[str, Tensor]) -> None:
        """Puts back what `dump` returned."""
        for key, storage in self._storage.items():
            for slot, value in zip(self._slots(key, start, stop), rows[key], strict=True):
                storage[slot] = value

    def seek(self, time: int, floor: int) -> None:
        """Opens an empty row at `time` in all lanes, with the rows from `floor` on taken as loaded."""
        self.cursor[:] = time
        self._clock.fill_(time)
        self._floor = floor
        self._written[:] = False

    def cut(self, lanes: slice) -> None:
        """Ends the episodes in `lanes` as a time limit would: the last closed row becomes their final observation."""
        for key in ("valid", "nonterminal"):
            self._storage[key][int(self.cursor[lanes][0] - 1) % self.capacity, lanes] = False

    def _close(self, lanes: Lanes) -> None:
        where = lanes if isinstance(lanes, slice) else list(lanes)
        self._clock[where] += 1
        if not is_compiling():
            self.cursor[where] += 1
            self._written[:, where] = False

    def _write_by_clock(self, row: Mapping[str, Tensor], lanes: Lanes) -> None:
        time, lane = self._clock[lanes], self._lane[lanes]
        for key, value in row.items():
            storage, every = self._storage[key], self.fields[key].period
            slot = time // every % len(storage)
            if every > 1:
                value = value.where((time % every == 0).view(-1, *[1] * (value.ndim - 1)), storage[slot, lane])
            if value.numel():
                storage[slot, lane] = value

    def _read(self, key: str, time: Tensor, lane: Tensor) -> Tensor:
        stack = self.fields[key].stack
        if stack == 1:
            return self._gather(key, time, lane)
        lane = lane.unsqueeze(-1)
        back = time.unsqueeze(-1) + self._offsets[-stack:]  # [..., stack], oldest first
        # The latest episode start among them, or else 0, which also stands in for the times before the first row.
        start = (back * self._gather("first", back, lane)).amax(-1, keepdim=True)
        frames = self._gather(key, back.maximum(start), lane)
        return frames.flatten(time.ndim, time.ndim + 1) if self.fields[key].shape else frames

    def _gather(self, key: str, time: Tensor, lane: Tensor) -> Tensor:
        storage, field = self._storage[key], self.fields[key]
        slot = (time // field.period if field.period > 1 else time) % len(storage)
        if not field.shape:
            return storage[slot, lane]
        row = lane.add(slot, alpha=self.lanes)  # `index_select` copies whole rows, where indexing copies elements
        return storage.flatten(0, 1).index_select(0, row.flatten()).view(*row.shape, *field.shape)

    def _slots(self, key: str, start: int, stop: int) -> list[int]:
        every = self.fields[key].period
        return [index % len(self._storage[key]) for index in range(-(-start // every), -(-stop // every))]

    def _field(self, key: str) -> Field:
        if key not in self.fields:
            raise KeyError(f"unknown field {key!r}; the fields are {sorted(self.fields)}")
        return self.fields[key]

    def _ids(self, lanes: Lanes) -> np.ndarray:
        ids = np.arange(self.lanes)[lanes if isinstance(lanes, slice) else list(lanes)]
        if not len(ids) or (not isinstance(lanes, slice) and len(set(ids.tolist())) < len(ids)):
            raise ValueError(f"lanes must name at least one lane, and none twice, not {lanes}")
        return ids

    def _require_complete(self, ids: np.ndarray, besides: Iterable[str] = ()) -> None:
        given = {key: self._field(key) for key in besides}
        lacking = ((self.cursor % self._periods == 0) & ~self._written)[:, ids].any(1).tolist()
        if missing := [key for key, lacks in zip(self.fields, lacking, strict=True) if lacks and key not in given]:
            raise KeyError(f"the row is not complete: it lacks {missing}")

    def _require_held(self, time: np.ndarray, lane: np.ndarray, fields: Mapping[str, Field]) -> None:
        if ((lane < 0) | (lane >= self.lanes)).any():
            raise IndexError(f"lanes run from 0 to {self.lanes - 1}")
        if (time < self.oldest()[lane]).any():
            raise IndexError("a row that was asked for, or a part of its stack, has been overwritten")
        self._require_written(time, lane, fields)

    def _require_written(self, time: np.ndarray, lane: np.ndarray | Lanes, fields: Mapping[str, Field]) -> None:
        for key, field in fields.items():
            written = self._written[self._column[key]]
            written = written & self._written[self._column["first"]] if field.stack > 1 else written
            if (time >= (self.cursor + written)[lane]).any():
                raise IndexError(f"{key} has not been written yet at a time that was asked for")
            if field.period > 1 and (time % field.period).any():
                raise IndexError(f"{key} is kept only at multiples of {field.period}")


@dataclass(frozen=True)
class Rollout:
    """Is a view of `length` complete rows in every lane of a buffer. Its times count from its own first row."""

    buffer: Buffer
    start: int
    length: int

    @property
    def size(self) -> int:
        return self.length * self.buffer.lanes

    def read(self, keys: Iterable[str]) -> Batch:
        """Returns whole fields, as [T, N, ...]."""
        return self.at(*self.locate(torch.arange(self.buffer.lanes, device=self.buffer.device), self.length), keys)

    def rows(self, index: Tensor, keys: Iterable[str]) -> Batch:
        """Returns the rows that a sampler picked out of `size`, as [B, ...]."""
        return self.at(index // self.buffer.lanes, index % self.buffer.lanes, keys)

    def at(self, time: Tensor, lane: Tensor, keys: Iterable[str]) -> Batch:
        """Reads the rows at `time` in `lane`.

        `reward` brings the bonuses with it, which are the fields `reward/...`.
        """
        keys = list(keys)
        keys += [key for key in self.buffer.fields if key.startswith("reward/")] if "reward" in keys else []
        return self.buffer.read(self.start + time, lane, keys)

    def locate(self, chunks: Tensor, length: int) -> tuple[Tensor, Tensor]:
        """Returns the times [length, B] and lanes [B] of the chunks [B] that a sampler has picked."""
        within = torch.arange(length, device=chunks.device).unsqueeze(1)
        return chunks // self.buffer.lanes * length + within, chunks % self.buffer.lanes


@dataclass(frozen=True)
class Column:
    """Reads like a tensor [T + 1, N, ...] of a rollout's observations, but stacks only the rows that are asked for."""

    rollout: Rollout
    key: str

    @property
    def shape(self) -> tuple[int, ...]:
        buffer = self.rollout.buffer
        return (self.rollout.length + 1, buffer.lanes, *buffer.fields[self.key].stacked_shape)

    def __getitem__(self, where: tuple[Tensor, Tensor]) -> Tensor:
        """Takes times and lanes."""
        return self.rollout.at(*where, [self.key])[self.key]


def _check_layout(fields: Mapping[str, Field], capacity: int, lanes: int) -> None:
    if not fields or capacity < 1 or lanes < 1:
        raise ValueError("a buffer needs at least one field, one row and one lane")
    for key, field in fields.items():
        if not 1 <= field.stack <= capacity or field.period < 1:
            raise ValueError(f"{key}: `stack` must be from 1 to the capacity, and `every` at least 1")
        if field.stack > 1 and (field.period > 1 or fields.get("first") != Field((), torch.bool)):
            raise ValueError(f'{key}: a stacked field is kept at every time, and needs "first": Field((), torch.bool)')
