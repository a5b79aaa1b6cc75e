"""Defines the one reader of tables, ours and other people's, also as a spreadsheet saves them."""

import csv
import functools
import io
import re
import unicodedata
from collections.abc import Callable, Sequence
from itertools import compress
from pathlib import Path

import numpy as np

from rlpipe.config.numbers import parse_number
from rlpipe.errors import InputError

MAX_BYTES = 500_000_000
_HEADER_WITHIN = 20  # lines; titles and notes may stand above it
_GAPS = {"", "nan", "na", "n/a", "#n/a", "null", "none", "-", "--", "\N{EN DASH}", "\N{EM DASH}"}
_PLAIN = {True: re.compile(r"\d{1,15}"), False: re.compile(r"-?\d{1,15}(\.\d+)?(e-\d+)?")}  # by whether it is whole
# A number whose last mark cannot be one between thousands.
_FRACTION = re.compile(r"(?!-?[1-9]\d{0,2}([.,])\d{3}(\1\d{3})*$)-?[\d.,]*\d(?P<mark>[.,])\d+([eE][-+]?\d+)?")
_GROUPED = {
    ".": re.compile(r"[-+]?[1-9]\d{0,2}(,\d{3})+(\.\d*)?"),
    ",": re.compile(r"[-+]?[1-9]\d{0,2}(\.\d{3})+(,\d*)?"),
}
_CODE_FENCE = re.compile(r"^```\w*$", re.MULTILINE)

IsHeader = Callable[[list[str]], bool]  # is given a line's cells, in lower case


class NoHeaderError(InputError):
    """Says that a table has no header.

    `candidates` has the cells of every line that was tried, under each delimiter.
    """

    def __init__(self, message: str, candidates: list[list[str]]) -> None:
        super().__init__(message)
        self.candidates = candidates


class Table:
    """Holds the rows below the first line that `is_header`. Blank rows and repeats of the header are left out.

    If the file may be `growing`, so is a last line that has been written only in part.

    Attributes:
        titles: The header as it is written. `names` has it in lower case.
    """

    def __init__(self, path: Path, text: str, is_header: IsHeader, growing: bool = False) -> None:
        self.path = path
        text = _CODE_FENCE.sub("", unicodedata.normalize("NFC", text))
        self._delimiter, self._header_line, self.titles = _find_header(path, text, is_header)
        self.names = [title.lower() for title in self.titles]
        self._body, self._growing = [*text.split("\n", self._header_line), ""][self._header_line], growing

    @property
    def rows(self) -> list[list[str]]:
        return self._cells[0]

    @property
    def lines(self) -> list[int]:
        return self._cells[1]

    def __len__(self) -> int:
        return len(self.rows)

    def position(self, name: str) -> int:
        if self.names.count(name.lower()) > 1:
            raise InputError(f'{self.path}:{self._header_line}: there are two columns named "{name}". Remove one.')
        return self.names.index(name.lower())

    def text(self, column: str | int, gaps: bool = False) -> list[str]:
        position = column if isinstance(column, int) else self.position(column)
        cells = [row[position] for row in self.rows]
        if not gaps and "" in cells:
            raise self.error(cells.index(""), f"this row has no {self.titles[position]}. Fill it in, or remove it.")
        return cells

    def numbers(self, column: str | int, *, whole: bool = False, gaps: bool = False) -> np.ndarray:
        """Returns a column as float64. With `gaps`, a cell that is empty or says that it has no value is NaN.

        One decimal mark holds throughout. Where both would do and differ, and no cell settles it, nothing is guessed.
        """
        cells, name = self.text(column, gaps), self.titles[column] if isinstance(column, int) else column
        readings, failures = {}, {}
        for mark in ".,":
            values = _column(cells, mark, whole, gaps)
            if isinstance(values, int):
                failures[mark] = values
            elif "," not in (joined := "".join(cells)) and (self._delimiter == "," or "." not in joined):
                return values
            else:
                readings[mark] = values
        if not readings:
            row = max(failures.values())
            wanted = "a whole number of steps" if whole else "a number like the others in its column"
            raise self.error(row, f'the {name} "{cells[row][:50]}" is not {wanted}.')
        first, last = readings[max(readings)], readings[min(readings)]  # with a point, then with a comma
        if not (differ := np.flatnonzero((first != last) & ~np.isnan(first))).size:
            return first
        if self._decimal_mark:
            return readings[self._decimal_mark]
        row, advice = differ[0], "Save the table with commas between cells and no thousands separators."
        raise self.error(row, f'the {name} "{cells[row]}" could be {first[row]:g} or {last[row]:g}. {advice}')

    def holds_text(self, position: int) -> bool:
        """Returns whether most of a column's cells that are not gaps begin with something other than a number."""
        cells = [cell for cell in self.text(position, gaps=True) if cell.lower().strip(":-") not in _GAPS]
        return 2 * sum(
            not re.match(r"[-+(.,'\N{MINUS SIGN}]*\d[^a-df-z]*[kMG]?$", cell, re.IGNORECASE) for cell in cells
        ) > len(cells)

    def keep_rows(self, kept: Sequence[bool]) -> None:
        self.rows[:], self.lines[:] = list(compress(self.rows, kept)), list(compress(self.lines, kept))

    def error(self, row: int, message: str) -> InputError:
        return InputError(f"{self.path}:{self.lines[row]}: {message}")

    @functools.cached_property
    def _decimal_mark(self) -> str | None:
        """Returns the decimal mark that the fractions of all columns agree on.

        A spreadsheet saves a whole table in one locale.
        """
        marks = {found["mark"] for row in self.rows for cell in row if (found := _FRACTION.fullmatch(cell))}
        if len(marks) == 1:
            return marks.pop()
        return "." if self._delimiter == "," else None

    @functools.cached_property
    def _cells(self) -> tuple[list[list[str]], list[int]]:
        """Returns the rows, and the line of each."""
        width, rows, lines = len(self.titles), [], []
        reader = csv.reader(io.StringIO(self._body), delimiter=self._delimiter, skipinitialspace=True)
        try:
            for written in reader:
                cells = [cell.strip() for cell in written]
                if not any(cells) or (cells[0].lower() in self.names and _names(cells) == self.names):
                    continue
                if any(cells[width:]):
                    raise csv.Error("this row has more cells than the header. Is there a comma in a number?")
                lines.append(self._header_line + reader.line_num)
                rows.append(cells[:width] + [""] * (width - len(cells)))
        except csv.Error as error:
            raise InputError(f"{self.path}:{self._header_line + reader.line_num}: {error}") from None
        ends = [_is_number(row[-1]) for row in rows[-2:]]
        if self._growing and not self._body.endswith("\n") and ends in ([False], [True, False]):
            del rows[-1], lines[-1]
        return rows, lines


def has_columns(*wanted: str) -> IsHeader:
    return set(wanted).issubset


def _find_header(path: Path, text: str, is_header: IsHeader) -> tuple[str, int, list[str]]:
    """Returns the delimiter, the line and the titles."""
    candidates = []
    for number, line in enumerate(text.split("\n", _HEADER_WITHIN)[:_HEADER_WITHIN], start=1):
        for delimiter in ",;\t|":
            titles = _titles(next(csv.reader([line[:100_000]], delimiter=delimiter, skipinitialspace=True), []))
            candidates.append(_names(titles))
            if titles and is_header(candidates[-1]):
                return delimiter, number, titles
    raise NoHeaderError(f"{path}: its header, the line that names the columns, is missing or changed.", candidates)


def _titles(cells: Sequence[str]) -> list[str]:
    titles = [cell.replace("\ufeff", "").strip() for cell in cells]
    while titles and not titles[-1]:
        titles.pop()
    return titles


def _names(cells: Sequence[str]) -> list[str]:
    return [title.lower() for title in _titles(cells)]


def _is_number(cell: str) -> bool:
    return parse_number(cell.replace(",", ".")) is not None


def _column(cells: Sequence[str], mark: str, whole: bool, gaps: bool) -> np.ndarray | int:
    """Returns the cells' values with this decimal mark, or the position of the first that has none."""
    values = np.empty(len(cells))
    for position, cell in enumerate(cells):
        if (value := _number(cell, mark, whole, gaps)) is None:
            return position
        values[position] = value
    return values


def _number(cell: str, mark: str, whole: bool, gaps: bool) -> float | None:
    if _PLAIN[whole or mark == ","].fullmatch(cell):  # nearly every cell, and far quicker than what follows
        return float(cell)
    if gaps and (word := cell.lower()) in (*_GAPS, "inf", "-inf"):
        return float(word) if "inf" in word else np.nan
    cell = re.sub(r"(?<=\d)[\s'\u2019](?=\d{3})", "", cell.replace("\N{MINUS SIGN}", "-")).lstrip("'")
    if cell.startswith("(") and cell.endswith(")"):  # an accountant's minus
        cell = f"-{cell[1:-1]}"
    other = "," if mark == "." else "."
    if other in cell and not _GROUPED[mark].fullmatch(cell):
        return None
    if whole and _GROUPED[other].fullmatch(cell) and other not in cell:
        return None  # nobody writes 400 steps as 400.000
    value = parse_number(cell.replace(other, "").replace(mark, "."))
    return None if value is None or not np.isfinite(value) or (whole and (value < 0 or value % 1)) else value
