"""Reading a plain table of scores, also as a spreadsheet saves it."""

import csv
import io
import re
import unicodedata
from pathlib import Path

import numpy as np

from rlpipe.analysis.sources.record import Run
from rlpipe.config.games import find_game
from rlpipe.config.numbers import parse_number
from rlpipe.config.text import read_text
from rlpipe.errors import InputError

COLUMNS = ("variant", "game", "seed", "step", "score")
_MAX_BYTES = 500_000_000
_HEADER_WITHIN = 20  # lines; titles and notes may stand above it

_GROUPED = {
    ".": re.compile(r"[-+]?[1-9]\d{0,2}(,\d{3})+(\.\d*)?"),
    ",": re.compile(r"[-+]?[1-9]\d{0,2}(\.\d{3})+(,\d*)?"),
}


def read_score_table(path: Path) -> list[Run]:
    text = read_text(path, _MAX_BYTES)
    delimiter, header_line, header = _find_header(path, text)
    positions = [header.index(name) for name in COLUMNS]
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
    lines, rows = [], []
    try:
        for cells in reader:
            if reader.line_num <= header_line or not "".join(cells).strip() or _names(cells) == header:
                continue
            row = [cells[position].strip() if position < len(cells) else "" for position in positions]
            if "" in row:
                raise csv.Error(f"this row has no {COLUMNS[row.index('')]}. Fill it in, or remove it.")
            if "".join(cells[len(header) :]).strip():
                raise csv.Error("this row has more cells than the header. Is there a comma in a number?")
            lines.append(reader.line_num)
            rows.append(row)
    except csv.Error as error:
        raise InputError(f"{path}:{reader.line_num}: {error}") from None
    if not rows:
        raise InputError(f"{path}: the table has no rows.")
    variants, games, seeds, steps, scores = zip(*rows, strict=True)
    step, score = _numbers(path, "step", steps, lines, delimiter), _numbers(path, "score", scores, lines, delimiter)

    _refuse_near_twins(path, variants, lines)
    spelling = {game: find_game(game) or game for game in set(games)}
    numbering = {seed: _seed(seed) for seed in set(seeds)}
    members: dict[tuple[str, str, int | str], list[int]] = {}
    for index, (variant, game, seed) in enumerate(zip(variants, games, seeds, strict=True)):
        members.setdefault((variant, spelling[game], numbering[seed]), []).append(index)
    runs = []
    for (variant, game, number), indices in members.items():
        order = np.array(indices)[np.argsort(step[indices], kind="stable")]
        label = re.sub(r"^'(?=[-=+@])", "", variant)  # a spreadsheet's mark for "this is text"
        columns = {"step": step[order], "score": score[order]}
        runs.append(Run(label, game, number, columns, step[order[-1]], path, path.stem))
    return runs


def _find_header(path: Path, text: str) -> tuple[str, int, list[str]]:
    best: list[str] = []
    for number, line in enumerate(text.split("\n", _HEADER_WITHIN)[:_HEADER_WITHIN], start=1):
        for delimiter in ",;\t|":
            names = _names(next(csv.reader([line[:10_000]], delimiter=delimiter, skipinitialspace=True), []))
            if set(COLUMNS) <= set(names):
                if twice := [name for name in COLUMNS if names.count(name) > 1]:
                    raise InputError(f'{path}:{number}: there are two columns named "{twice[0]}". Remove one.')
                return delimiter, number, names
            best = max(best, [name for name in COLUMNS if name in names], key=len)
    missing = ", ".join(name for name in COLUMNS if name not in best)
    raise InputError(f"{path}: a table of scores needs a header with {', '.join(COLUMNS)}. Missing: {missing}.")


def _names(cells: list[str]) -> list[str]:
    return [cell.strip("\ufeff \xa0").lower() for cell in cells]


def _refuse_near_twins(path: Path, variants: tuple[str, ...], lines: list[int]) -> None:
    """A slip of the hand would otherwise split one variant's runs in two."""
    seen: dict[str, str] = {}
    for variant in dict.fromkeys(variants):
        plain = "".join(unicodedata.normalize("NFKC", variant).casefold().rstrip(".").split())
        if (other := seen.setdefault(plain, variant)) != variant:
            advice = "Spell them alike, or name them further apart."
            where = f"{path}:{lines[variants.index(variant)]}"
            raise InputError(f'{where}: are "{variant}" and "{other}" one variant? {advice}')


def _seed(text: str) -> int | str:
    number = parse_number(text.replace(",", "."))
    return number if isinstance(number, int) else text


def _numbers(path: Path, column: str, cells: tuple[str, ...], lines: list[int], delimiter: str) -> np.ndarray:
    """A column is read with one decimal mark throughout. Where both would do and differ, nothing is guessed."""
    readings, failures = {}, {}
    for mark in ".,":
        values = [_number(cell, mark, whole=column == "step") for cell in cells]
        if None in values:
            failures[mark] = values.index(None)
        else:
            readings[mark] = np.array(values, np.float64)
            if delimiter == "," or not any("," in cell or "." in cell for cell in cells):
                return readings[mark]
    if not readings:
        index = max(failures.values())
        wanted = "a whole number of steps" if column == "step" else "a number like the others in its column"
        raise InputError(f'{path}:{lines[index]}: the {column} "{cells[index]}" is not {wanted}.')
    if len(readings) == 2 and (differ := np.flatnonzero(readings["."] != readings[","])).size:
        index = differ[0]
        raise InputError(
            f'{path}:{lines[index]}: the {column} "{cells[index]}" could be {readings["."][index]:g} or '
            f"{readings[','][index]:g}. Save the table with commas between cells and no thousands separators."
        )
    return next(iter(readings.values()))


def _number(cell: str, mark: str, whole: bool) -> float | None:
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
