"""Reading our own run folders."""

import csv
import functools
import io

import numpy as np

from rlpipe.analysis.sources.record import Columns, Run
from rlpipe.config.games import FRAME_SKIP, find_game
from rlpipe.errors import InputError
from rlpipe.store.folder import RunFolder, folder_name
from rlpipe.store.log import last_rows, whole_lines


def read_run(folder: RunFolder) -> Run:
    record = folder.read_record()
    variant, game, seed = identify(folder, record)
    games = {"step": np.empty(0), "score": np.empty(0)} | _read_log(folder, "episodes")
    ends = [*(float(row["step"]) for row in last_rows(folder.metrics, 1)), *games["step"][-1:]]
    budget, protocol = record.get("steps"), record.get("protocol")
    end = max(ends, default=0) if record.get("state") != "finished" else max([*ends, budget or 0])
    experiment = str(record.get("name", ""))
    log = functools.partial(_read_log, folder)
    skip = record.get("frame_skip") or FRAME_SKIP
    return Run(variant, game, seed, games, end, folder.path, experiment, budget, protocol, log, skip)


def identify(folder: RunFolder, record: dict) -> tuple[str, str, int]:
    """A run's variant, game and seed. Its place in a results tree wins, so that renaming a folder renames a curve."""
    path, game = folder.path.absolute(), str(record.get("game", "unknown"))
    seed, recorded = path.name.removeprefix("seed-"), path.parent.name == folder_name(game)
    if (
        path.name.startswith("seed-")
        and seed.isdecimal()
        and (recorded or find_game(path.parent.name) == path.parent.name)
    ):
        return path.parent.parent.name, game if recorded else path.parent.name, int(seed)
    return str(record.get("variant", "default")), game, record.get("seed", 0)


def _read_log(folder: RunFolder, name: str) -> Columns:
    """A log of ours as float64 columns, with NaN for an empty cell."""
    header, _, body = whole_lines(path := getattr(folder, name)).partition("\n")
    if not header:
        return {}
    names = next(csv.reader([header]))
    body = body.replace(",,", ",nan,").replace(",,", ",nan,").replace(",\n", ",nan\n")
    try:
        rows = np.loadtxt(io.StringIO(body), delimiter=",", ndmin=2) if body.strip() else np.empty((0, len(names)))
        return dict(zip(names, rows.T, strict=True))
    except ValueError as error:
        raise InputError(f"{path} is damaged: {error}") from None
