"""Reads the Monitor logs of Stable-Baselines3."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from rlpipe.config.games import FRAME_SKIP
from rlpipe.config.text import read_text, without_gz
from rlpipe.errors import InputError
from rlpipe.rundir.table import MAX_BYTES, Table, has_columns
from rlpipe.sources.extra_rows import drop_rows_without_data
from rlpipe.sources.names import name_of
from rlpipe.sources.order import was_sorted
from rlpipe.sources.run import Run, foreign_run

PATTERN = "*monitor.csv"
# A spreadsheet cuts this line of JSON into cells and quotes them, so it is searched and not parsed.
HEADER = re.compile(r"^\W*#\W*\{.*t_start.*$", re.MULTILINE)

_START = re.compile(r"t_start[\"': ]+(\d{1,20}(?:\.\d+)?)")
_ENV_ID = re.compile(r"env_id[\"': ]+([^\"',;\t}]+)")
_EVALUATION = re.compile(r"(?<![a-z])(eval|evaluation|test|val|valid|validation)s?(?![a-z])", re.IGNORECASE)
_OWN_RUN = re.compile(r"(?:seed|run|trial)[-_ ]?(\d{1,18})", re.IGNORECASE)


class _File(NamedTuple):
    """Holds one Monitor file.

    Each episode has a `stretch`, which counts the restarts of the clock, and a time of day.
    """

    path: Path
    env_id: str | None
    start: float
    score: np.ndarray
    length: np.ndarray
    stretch: np.ndarray
    clock: np.ndarray
    resorted: bool
    notes: tuple[str, ...]


def read_monitor_runs(paths: Sequence[Path]) -> list[Run]:
    """Returns the runs in some files. Those of one folder that differ only in a number are one run's environments."""
    files = [file for path in paths if (file := _read_file(path))]
    aside = [file for file in files if _is_evaluation(file.path, files)]
    aside = aside if len(aside) < len(files) else []
    runs = []
    for folder in dict.fromkeys(file.path.parent for file in files):
        groups: dict[tuple[str, str | None], list[_File]] = {}
        for file in files:
            if file.path.parent == folder and not any(file is other for other in aside):
                groups.setdefault((_family(file.path), file.env_id), []).append(file)
        left_out = [str(file.path) for file in aside if folder in file.path.parents[:2]]
        if any(family == "#" for family, _ in groups):  # the numbered files are the training environments
            left_out += [str(file.path) for key in list(groups) if key[0] != "#" for file in groups.pop(key)]
        warnings = [f"Left out, as not of the training environments: {', '.join(left_out)}."] if left_out else []
        families = {family for family, _ in groups}
        runs += [_join(group, key[0] if len(families) > 1 else None, warnings) for key, group in groups.items()]
    return runs


def _is_evaluation(path: Path, files: Sequence[_File]) -> bool:
    below_others = any(other.path.parent == path.parent.parent for other in files)
    named = _EVALUATION.fullmatch(path.parent.name) or (below_others and _EVALUATION.search(path.parent.name))
    return bool(named or _EVALUATION.search(path.name))


def _family(path: Path) -> str:
    stem = without_gz(path).name.removesuffix("monitor.csv").strip("._-")
    return stem if _OWN_RUN.search(stem) else re.sub(r"\d+$", "#", stem)


def _join(files: Sequence[_File], family: str | None, warnings: list[str]) -> Run:
    """Joins the files of one run's environments. `family` tells this run from others in its folder."""
    folder = files[0].path.parent
    name = name_of(folder)
    if family:
        name = name_of(folder / family.removesuffix("#").strip("._-"))
    if family and not _OWN_RUN.search(family):
        name = name._replace(seed=name_of(folder).seed, env_id=name_of(folder).env_id)
    name = name._replace(env_id=files[0].env_id or name.env_id)
    score, length, stretch, clock = (
        np.concatenate([getattr(file, column) for file in files]) for column in ("score", "length", "stretch", "clock")
    )
    order = np.lexsort([clock, stretch])
    stretch, seconds = stretch[order], clock[order] - min(file.start for file in files)
    for first in np.flatnonzero(np.diff(stretch)) + 1:
        seconds[first:] += seconds[first - 1] if seconds[first] < seconds[first - 1] else 0
    episodes = {"step": length[order].cumsum(), "score": score[order], "length": length[order], "seconds": seconds}
    # The Monitor usually sits inside the wrapper that skips frames, so with these ids it counts frames.
    unit = 1 / FRAME_SKIP if "noframeskip" in name.env_id.lower() else 1
    unknown = ("unit",) if files[0].env_id else ("game", "unit")
    warnings = [*warnings, *(note for file in files for note in file.notes), *_oddities(files)]
    return foreign_run(folder, name, episodes, unknown, unit=unit, warnings=tuple(warnings), environments=len(files))


def _oddities(files: Sequence[_File]) -> Iterator[str]:
    newest = max(files, key=lambda file: file.start)
    if older := [file.path.name for file in files if file.clock.max() + 60 < newest.start]:
        yield (
            f"In {newest.path.parent}, {', '.join(older)} ended before {newest.path.name} began, and all are read as "
            "one run. Move away any that an earlier run left."
        )
    yield from (f"{file.path} has been sorted, and is read in the order of t." for file in files if file.resorted)


def _read_file(path: Path) -> _File | None:
    """Reads one Monitor file. Returns None if it holds no episode."""
    text = read_text(path, MAX_BYTES)
    headers = [(text.count("\n", 0, found.start()) + 1, found[0]) for found in HEADER.finditer(text)]
    if not (body := HEADER.sub("", text)).strip():
        return None
    starts = [_START.search(header) for _, header in headers]
    if not starts or not all(starts):
        raise InputError(f'{path}:1: a Monitor file begins with #{{"t_start": ...}}.')
    if not (table := Table(path, body, has_columns("r", "l", "t"), growing=True)):
        return None
    notes = drop_rows_without_data(table, keys=["r", "l", "t"], numbers=["r", "l", "t"])
    score, length, t = table.numbers("r"), table.numbers("l", whole=True), table.numbers("t")
    under = np.searchsorted([line for line, _ in headers[1:]], table.lines)  # the header above each row
    clock = np.array([float(start[1]) for start in starts if start])[under] + t
    falls = np.diff(clock) < 0
    resorted = was_sorted(clock, score, length)
    stretch = np.zeros(len(t)) if resorted else np.concatenate([[0], falls.cumsum()])
    named = _ENV_ID.search(headers[0][1])
    env_id = named[1].strip() if named and named[1].strip() not in ("None", "null", "") else None
    return _File(path, env_id, clock[0] - t[0], score, length, stretch, clock, resorted, notes)
