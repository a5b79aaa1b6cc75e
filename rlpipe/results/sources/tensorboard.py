"""Reads the scores in TensorBoard's event files."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from rlpipe.errors import InputError
from rlpipe.results.sources.run import Name, Run, foreign_run

PATTERN = "*tfevents*"
TAGS = {  # in the order of preference, and whether each is an average of episodes
    "charts/episodic_return": False,  # CleanRL's
    "charts/episode_reward": False,
    "game/score": False,  # ours
    "charts/avg_episodic_return": True,
    "rollout/ep_rew_mean": True,  # Stable-Baselines3's
    "eval/mean_reward": True,
}


def read_events(paths: Sequence[Path]) -> list[Run]:
    """Returns a run for each folder. A later file takes over from the step at which it begins, as after a resume."""
    folders: dict[Path, dict[str, np.ndarray]] = {}
    for path in paths:
        scalars = folders.setdefault(path.parent, {})
        for tag, new in _read_file(path).items():
            old = scalars.get(tag, new[:0])
            scalars[tag] = np.concatenate([old[old[:, 0] < new[0, 0]], new])
    runs = []
    for folder, scalars in folders.items():
        if tag := next((tag for tag in TAGS if tag in scalars), ""):
            step, score, clock = scalars[tag].T
            episodes = {"step": step, "score": score, "seconds": clock - clock.min()}
            runs.append(foreign_run(folder, Name.of_folder(folder), episodes, ("game", "unit"), averages=TAGS[tag]))
    if not runs:
        raise InputError(f"{paths[0]} has no scores: none of the tags {', '.join(TAGS)}.")
    return runs


def _read_file(path: Path) -> dict[str, np.ndarray]:
    """Returns, for each tag, rows of step, value and time of day."""
    try:
        from tensorboard.backend.event_processing.event_file_loader import EventFileLoader
        from tensorboard.util.tensor_util import make_ndarray
    except ImportError:
        raise InputError(f'{path}: reading it needs TensorBoard. Run: pip install "rlpipe[tensorboard]"') from None
    rows: dict[str, list[tuple[float, float, float]]] = {}
    for event in EventFileLoader(str(path)).Load():
        for value in event.summary.value:
            if value.tag in TAGS and np.isfinite(score := float(make_ndarray(value.tensor).mean())):
                rows.setdefault(value.tag, []).append((event.step, score, event.wall_time))
    return {tag: np.array(found) for tag, found in rows.items()}
