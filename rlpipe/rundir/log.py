"""Reads and writes the CSV logs of a run.

They are written in the order of `step`, and read in it however they were saved since.
"""

import csv
import io
import itertools
import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np

from rlpipe.config.text import decode, read_bytes
from rlpipe.errors import InputError, RunError
from rlpipe.rundir.files import write_atomically, writing
from rlpipe.rundir.table import MAX_BYTES, Table, has_columns

Row = Mapping[str, float | int | str]
Columns = dict[str, np.ndarray]

_OWN_HEADER = re.compile(rb"step,(score|seconds)(,[\w/.]+)*")

EPISODE_COLUMNS = ("step", "score", "length", "truncated", "env", "seconds")


def read_log(path: Path) -> Columns:
    """Returns columns of float64, with NaN for an empty cell, or none if there is no log.

    A user's notes are passed over.
    """
    columns = _read_untouched(path)
    if columns is None:
        if (table := _read_table(path)) is None:
            return {}
        columns = _numeric(table)
    order = _order(path, columns)
    return {name: values[order] for name, values in columns.items()}


def read_tail(path: Path, count: int) -> Columns:
    """Returns up to `count` last rows of a log that a live run is writing, without reading all of it."""
    try:
        with path.open("rb") as file:
            header, size = file.readline(), path.stat().st_size
            skips = size - len(header) > (enough := 4 * len(header) * (count + 1))
            file.seek(size - enough if skips else len(header))
            lines = file.read().split(b"\n")[skips:-1][-count:]
    except FileNotFoundError:
        return {}
    return _numeric(Table(path, (header + b"\n".join(lines)).decode(errors="replace"), has_columns("step")))


class Log:
    """Opens a log to go on from `step`. Rows past that were written after the checkpoint, and will be again.

    It keeps its own text, so that a spreadsheet which saves over the file during training costs no row.

    Attributes:
        count: The rows that have been written to it.
    """

    def __init__(self, path: Path, columns: Sequence[str], step: int) -> None:
        self.path = path
        table = _read_table(path) if step else None
        rows = _as_written(table, step) if table is not None else []
        self._columns = list(dict.fromkeys(itertools.chain(columns, *rows[:1])))
        self.count = len(rows)
        self._left: tuple[int, int] | None = None  # the file's size and time after our last write
        self._rewrite(rows)

    def append(self, rows: Sequence[Row]) -> None:
        """Appends rows. A column that is new widens the file, and is empty in the rows before."""
        if new := [key for row in rows for key in row if key not in self._columns]:
            self._columns += dict.fromkeys(new)
            self._rewrite(list(csv.DictReader(io.StringIO(self._text.decode()))))
        text = self._format(rows)
        with self._unless_forbidden():
            self._catch_up()
            if rows:
                with writing(self.path), self.path.open("ab") as file:
                    file.write(text)
                self._left = _mark(self.path)
        self._text += text
        self.count += len(rows)

    def sync(self) -> None:
        with self._unless_forbidden():
            self._catch_up()
            with writing(self.path), self.path.open("ab") as file:
                os.fsync(file.fileno())
        if self._is_behind:
            write_atomically(waiting_copy(self.path), memoryview(self._text))

    @contextmanager
    def _unless_forbidden(self) -> Iterator[None]:
        """On Windows, a spreadsheet that has the file open forbids writing to it. The rows then wait."""
        try:
            yield
        except RunError as error:
            if not isinstance(error.__context__, PermissionError):
                raise
            self._is_behind = True

    def _catch_up(self) -> None:
        """Writes our text if the file lacks some of it. What another program has saved there is kept beside it."""
        is_edited = self._left is not None and _mark(self.path) != self._left
        if is_edited or self._is_behind:
            keep_as = self.path.with_suffix(".edited.csv") if is_edited else None
            write_atomically(self.path, memoryview(self._text), keep_as)
            self._left = _mark(self.path)
            self._is_behind = False
            with writing(waiting_copy(self.path)):
                waiting_copy(self.path).unlink(missing_ok=True)

    def _rewrite(self, rows: Sequence[Row]) -> None:
        self._text = bytearray(self._format([dict(zip(self._columns, self._columns, strict=True)), *rows]))
        self._is_behind = True
        with self._unless_forbidden():
            self._catch_up()

    def _format(self, rows: Iterable[Row]) -> bytes:
        text = io.StringIO()
        writer = csv.DictWriter(text, self._columns, lineterminator="\n")
        writer.writerows(
            {key: f"{value:.10g}" if isinstance(value, float) else value for key, value in row.items()} for row in rows
        )
        return text.getvalue().encode()


def _mark(path: Path) -> tuple[int, int] | None:
    with suppress(FileNotFoundError):
        status = path.stat()
        return status.st_size, status.st_mtime_ns
    return None


def waiting_copy(log: Path) -> Path:
    """Returns where the whole of a log is kept while another program forbids writing to the log itself."""
    return log.with_suffix(".waiting.csv")


def _contents(path: Path) -> bytes:
    for file in (waiting_copy(path), path):
        if file.exists():
            return read_bytes(file, MAX_BYTES)
    return b""


def _read_untouched(path: Path) -> Columns | None:
    """Reads a log that is still as rlpipe wrote it, and has no empty cell. That is several times quicker."""
    header, _, body = _contents(path).partition(b"\n")
    if not _OWN_HEADER.fullmatch(header) or not body.endswith(b"\n") or body.translate(None, b"0123456789+-.,e\n"):
        return None
    names = header.decode().split(",")
    try:
        values = np.loadtxt(body.decode().splitlines(), delimiter=",", ndmin=2) if body.strip() else None
    except ValueError:
        return None
    if values is None or values.shape[1] != len(names) or not np.isfinite(values).all():
        return None
    return dict(zip(names, values.T, strict=True))


def _read_table(path: Path) -> Table | None:
    data = _contents(path)
    if data.startswith((b"step,", b"\0")):
        data = data.partition(b"\0")[0]  # what a power cut can leave in place of the last writes
    header = has_columns("step") if path.stem == "metrics" else has_columns("step", "score")
    return Table(path, decode(data, path), header, growing=True) if data.strip() else None


def _numeric(table: Table) -> Columns:
    own = ("step", "seconds") if table.path.stem == "metrics" else EPISODE_COLUMNS
    columns = {}
    for position, (name, title) in enumerate(zip(table.names, table.titles, strict=True)):
        if name in own and name not in columns:
            columns[name] = table.numbers(position, whole=name == "step")
        elif name and title not in columns:
            with suppress(InputError):
                columns[title] = table.numbers(position, gaps=True)
    return columns


def _order(path: Path, columns: Columns) -> np.ndarray:
    """Returns the order of a log's rows. Episodes that end at one step go by their environments."""
    ties = [columns["env"]] if path.stem == "episodes" and "env" in columns else []
    return np.lexsort([*ties, columns["step"]])


def _as_written(table: Table, step: int) -> list[Row]:
    """Returns the rows up to `step`, in our own order and spelling, with any columns that the user has added."""
    numbers = _numeric(table)
    cells: dict[str, Sequence[float | int | str]] = {}
    for position, (name, title) in enumerate(zip(table.names, table.titles, strict=True)):
        key, written = title if title in numbers or name not in numbers else name, table.text(position, gaps=True)
        values = numbers[key].tolist() if key in numbers else written
        cells[key] = [value if cell else "" for cell, value in zip(written, values, strict=True)]
    cells["step"] = numbers["step"].astype(np.int64).tolist()
    kept = [row for row in _order(table.path, numbers).tolist() if numbers["step"][row] <= step]
    return [{name: column[row] for name, column in cells.items()} for row in kept]
