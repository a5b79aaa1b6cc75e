"""Reading the Monitor logs of Stable-Baselines3."""

import csv
import json
import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from rlpipe.analysis.sources.record import Run
from rlpipe.config.games import FRAME_SKIP, find_game, parse_game
from rlpipe.config.text import read_text
from rlpipe.errors import InputError

PATTERN = "*monitor.csv"
_MAX_BYTES = 500_000_000


def read_monitor_runs(path: Path) -> list[Run]:
    """A run for each folder of Monitor files. In the RL Zoo's layout, ALGORITHM/ENV-ID_N, N is the seed."""
    files = [path] if path.is_file() else sorted(path.rglob(PATTERN))
    folders = dict.fromkeys(file.parent for file in files)
    return [_read_run(folder, [file for file in files if file.parent == folder]) for folder in folders]


def _read_run(folder: Path, files: list[Path]) -> Run:
    logs = [_read_file(file) for file in files]
    named = re.fullmatch(r"(.*?)(?:[_-](\d+))?", folder.absolute().name)
    assert named is not None
    env_id = next((str(header["env_id"]) for header, _ in logs if header.get("env_id") not in (None, "None")), named[1])
    score, length, clock = np.array([row for _, rows in logs for row in rows]).reshape(-1, 3).T
    order = np.argsort(clock, kind="stable")
    # The Monitor sits inside the wrapper that skips frames, so with these ids it counts frames.
    length = length[order] / (FRAME_SKIP if "noframeskip" in env_id.lower() else 1)
    seconds = clock[order] - min(header["t_start"] for header, _ in logs)
    games = {"step": length.cumsum(), "score": score[order], "length": length, "seconds": seconds}
    try:
        protocol = parse_game(env_id)[1]
    except InputError:
        protocol = None
    variant, seed = folder.absolute().parent.name, int(named[2]) if named[2] else folder.absolute().name
    experiment = folder.absolute().parent.parent.name
    return Run(variant, find_game(env_id) or env_id, seed, games, length.sum(), folder, experiment, protocol=protocol)


def _read_file(path: Path) -> tuple[dict, list[tuple[float, float, float]]]:
    """The header, and each game's score, length and time of day."""
    first, *lines = read_text(path, _MAX_BYTES).split("\n")
    try:
        header = json.loads(first.removeprefix("#"))
        start = float(header["t_start"])
    except (ValueError, KeyError, TypeError):
        raise InputError(f'{path}:1: a Monitor file begins with #{{"t_start": ...}}.') from None
    return header | {"t_start": start}, list(_rows(path, lines, start))


def _rows(path: Path, lines: list[str], start: float) -> Iterator[tuple[float, float, float]]:
    reader = csv.DictReader(lines)
    for row in reader:
        try:
            yield float(row["r"]), float(row["l"]), start + float(row["t"])
        except (ValueError, KeyError, TypeError):
            if reader.line_num < len(lines):  # else it is a last line that is still being written
                raise InputError(f"{path}:{reader.line_num + 1}: expected numbers in the columns r, l and t.") from None
