"""Summing up the games of `rlpipe eval`."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from filelock import FileLock
from scipy.special import stdtrit

from rlpipe.analysis.human import normalize, reference_scores
from rlpipe.config.games import game_of_id
from rlpipe.envs.episodes import Episode
from rlpipe.errors import warn
from rlpipe.store.files import write_atomically, writing
from rlpipe.store.folder import RunFolder


def summarize(games: Sequence[Episode], game: str, **conditions: Any) -> dict[str, Any]:
    """`conditions` are kept as they are. `low` and `high` are Student's 95% interval, or None if no score differs."""
    scores = np.array([each.score for each in games])
    mean, count = float(scores.mean()), len(scores)
    margin = float(stdtrit(count - 1, 0.975) * scores.std(ddof=1) / np.sqrt(count)) if np.ptp(scores) else None
    rated = game_of_id(game) or game
    return {
        "game": game,
        **conditions,
        "mean": mean,
        "low": None if margin is None else mean - margin,
        "high": None if margin is None else mean + margin,
        "human_normalized": normalize(rated, mean) if rated in reference_scores() else None,
        "scores": scores.tolist(),
        "lengths": [each.length for each in games],
        "truncated": [each.truncated for each in games],
    }


def describe(summary: dict[str, Any]) -> str:
    count, cut = len(summary["scores"]), sum(summary["truncated"])
    how = ", ".join(filter(None, ["greedy" if summary["greedy"] else "sampled", summary["protocol"]]))
    lines = [f"{summary['game']} after {summary['step']:,} steps, {count} game{'s' * (count > 1)} ({how})"]
    interval = "" if summary["low"] is None else f" (95% interval {summary['low']:.2f} to {summary['high']:.2f})"
    lines.append(f"Mean score: {summary['mean']:.2f}{interval}")
    if summary["low"] is None and count > 1:
        alike = "score and length" if len(set(summary["lengths"])) == 1 else "score"
        lines.append(f"All {count} games were identical in {alike}, so they give no interval.")
    if summary["human_normalized"] is not None:
        lines.append(f"Human-normalised: {summary['human_normalized']:.3f}")
    return "\n".join([*lines, *([f"{cut} of them stopped at the time limit (truncated)."] if cut else [])])


def save(folder: RunFolder, summary: dict[str, Any]) -> Path:
    """Adds `summary` to the list in the run's eval.json. If that is damaged, it is kept under another name."""
    with writing(folder.scores), FileLock(folder.path / ".eval.lock"):  # several commands may end at once
        try:
            earlier, keep_as = [*json.loads(folder.scores.read_bytes())] if folder.scores.exists() else [], None
        except (ValueError, TypeError):
            earlier, keep_as = [], folder.scores.with_suffix(".damaged.json")
            warn(f"{folder.scores} was damaged, and is now {keep_as.name}.")
        write_atomically(folder.scores, "[\n" + ",\n".join(map(json.dumps, [*earlier, summary])) + "\n]\n", keep_as)
    return folder.scores
