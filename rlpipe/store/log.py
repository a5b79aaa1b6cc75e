"""The CSV logs of a run. Each has a `step` column that never falls."""

import csv
import io
import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from rlpipe.errors import RunError
from rlpipe.store.files import write_atomically, writing

Row = Mapping[str, float | int | str]
RECENT_GAMES = 20  # that the score of a run in progress is the mean of


def read_rows(path: Path) -> list[dict[str, str]]:
    return list(csv.DictReader(io.StringIO(whole_lines(path))))


def last_rows(path: Path, count: int) -> list[dict[str, str]]:
    """Up to `count` rows from the end of a log, without reading all of it."""
    try:
        with path.open("rb") as file:
            header, size = file.readline(), path.stat().st_size
            skips = size - len(header) > (enough := 4 * len(header) * (count + 1))
            file.seek(size - enough if skips else len(header))
            lines = file.read().partition(b"\0")[0].split(b"\n")[skips:-1]
    except FileNotFoundError:
        return []
    return list(csv.DictReader(line.decode(errors="replace") for line in [header, *lines[-count:]]))


def whole_lines(path: Path) -> str:
    """A log's text, less a last line that is still being written or that a crash cut short."""
    try:
        text = path.read_text(encoding="utf-8-sig", errors="replace")
    except FileNotFoundError:
        return ""
    text = text.partition("\0")[0]  # what a power cut can leave in place of the last writes
    return text[: text.rfind("\n") + 1]


class Log:
    """Opens a log to go on from `step`. Rows past that were written after the checkpoint, and will be again."""

    def __init__(self, path: Path, columns: Sequence[str], step: int) -> None:
        self.path = path
        rows = read_rows(path) if step else []
        self._columns = list(rows[0] if rows else columns)
        try:
            kept = [row for row in rows if int(row["step"]) <= step]
        except (KeyError, TypeError, ValueError):
            raise RunError(f"{path} is damaged: a row has no whole number for its step. Mend or restore it.") from None
        self._rewrite(kept)

    def append(self, rows: Sequence[Row]) -> None:
        """A column that is new widens the file, and is empty in the rows before."""
        if new := [key for row in rows for key in row if key not in self._columns]:
            self._columns += dict.fromkeys(new)
            self._rewrite(read_rows(self.path))
        if rows:
            with writing(self.path), self.path.open("a", encoding="utf-8", newline="") as file:
                file.write(self._format(rows))

    def sync(self) -> None:
        with writing(self.path), self.path.open("a") as file:
            os.fsync(file.fileno())

    def _rewrite(self, rows: Sequence[Row]) -> None:
        write_atomically(self.path, self._format([dict(zip(self._columns, self._columns, strict=True)), *rows]))

    def _format(self, rows: Iterable[Row]) -> str:
        text = io.StringIO()
        writer = csv.DictWriter(text, self._columns, lineterminator="\n")
        writer.writerows(
            {key: f"{value:.10g}" if isinstance(value, float) else value for key, value in row.items()} for row in rows
        )
        return text.getvalue()
