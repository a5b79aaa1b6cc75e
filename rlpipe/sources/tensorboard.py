"""Reads the scores in TensorBoard's event files."""

import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from rlpipe.config.text import read_bytes, without_gz
from rlpipe.errors import InputError
from rlpipe.rundir.table import MAX_BYTES
from rlpipe.sources.log_table import KNOWN_SCORES
from rlpipe.sources.names import name_of
from rlpipe.sources.order import begins_again
from rlpipe.sources.run import Run, logged_run

PATTERN = "*tfevents*"
_STEP, _SCORE, _CLOCK = range(3)  # the columns of a file's rows
_SHARED = (
    "event files of one folder that do not go on from each other are seeds of one variant (if not, pass LABEL=FILE)"
)


def read_events(paths: Sequence[Path]) -> list[Run]:
    folders: dict[Path, list[dict[str, np.ndarray]]] = {}
    for path in paths:
        folders.setdefault(path.parent, []).append(_read_file(path))
    runs = [run for folder, files in folders.items() for run in _read_folder(folder, files)]
    if not runs:
        raise InputError(f"{paths[0]} has no scores: none of the tags {', '.join(KNOWN_SCORES)}.")
    return runs


def _read_folder(folder: Path, files: Sequence[dict[str, np.ndarray]]) -> Iterator[Run]:
    """Yields a folder's runs. A file that goes on from another takes over from its first step, as after a resume."""
    tag = next((tag for tag in KNOWN_SCORES if any(tag in file for file in files)), None)
    logs: list[np.ndarray] = []
    for rows in sorted((file[tag] for file in files if tag and tag in file), key=lambda rows: rows[0, _CLOCK]):
        continued = [position for position, log in enumerate(logs) if _goes_on_from(log, rows)]
        if continued:
            log = logs[continued[-1]]
            logs[continued[-1]] = np.concatenate([log[log[:, _STEP] < rows[0, _STEP]], rows])
        else:
            logs.append(rows)
    name = name_of(folder)
    for number, log in enumerate(logs, start=1):
        own = name._replace(seed=f"{name.seed}-{number}", assumed=(*name.assumed, _SHARED)) if len(logs) > 1 else name
        episodes = {"step": log[:, _STEP], "score": log[:, _SCORE], "seconds": log[:, _CLOCK] - log[:, _CLOCK].min()}
        yield logged_run(folder, own, episodes, ("game", "unit"), averages=KNOWN_SCORES[str(tag)])


def _goes_on_from(log: np.ndarray, rows: np.ndarray) -> bool:
    return rows[0, _CLOCK] >= log[-1, _CLOCK] and not begins_again(log[:, _STEP], rows[0, _STEP])


def _read_file(path: Path) -> dict[str, np.ndarray]:
    """Returns, for each tag, rows of step, value and time of day."""
    try:
        from tensorboard.backend.event_processing.event_file_loader import EventFileLoader
        from tensorboard.util.tensor_util import make_ndarray
    except ImportError:
        raise InputError(f'{path}: reading it needs TensorBoard. Run: pip install "rlpipe[tensorboard]"') from None
    rows: dict[str, list[tuple[float, float, float]]] = {}
    with _unpacked(path) as file:
        for event in EventFileLoader(str(file)).Load():
            for value in event.summary.value:
                if value.tag in KNOWN_SCORES and np.isfinite(score := float(make_ndarray(value.tensor).mean())):
                    rows.setdefault(value.tag, []).append((event.step, score, event.wall_time))
    return {tag: np.array(found) for tag, found in rows.items()}


@contextmanager
def _unpacked(path: Path) -> Iterator[Path]:
    """Yields a file that TensorBoard can read, which a gzipped one is not."""
    if without_gz(path) == path:
        yield path
        return
    with tempfile.TemporaryDirectory() as folder:
        (file := Path(folder, "events")).write_bytes(read_bytes(path, MAX_BYTES))
        yield file
