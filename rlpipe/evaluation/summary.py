"""Summing up the games of `rlpipe eval`."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from scipy.special import stdtrit

from rlpipe.analysis.human import normalize, reference_scores
from rlpipe.envs.episodes import Episode
from rlpipe.errors import InputError
from rlpipe.store.files import write_atomically
from rlpipe.store.folder import RunFolder


def summarize(games: Sequence[Episode], game: str, **conditions: Any) -> dict[str, Any]:
    """`conditions` are kept as they are. `low` and `high` are Student's 95% interval, or None after a single game."""
    scores = np.array([each.score for each in games])
    mean, count = float(scores.mean()), len(scores)
    margin = float(stdtrit(count - 1, 0.975) * scores.std(ddof=1) / np.sqrt(count)) if count > 1 else None
    return {
        "game": game,
        **conditions,
        "mean": mean,
        "low": None if margin is None else mean - margin,
        "high": None if margin is None else mean + margin,
        "human_normalized": normalize(game, mean) if game in reference_scores() else None,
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
    if summary["human_normalized"] is not None:
        lines.append(f"Human-normalised: {summary['human_normalized']:.3f}")
    return "\n".join([*lines, *([f"{cut} of them stopped at the time limit (truncated)."] if cut else [])])


def save(folder: RunFolder, summary: dict[str, Any]) -> Path:
    """Adds `summary` to the list in the run's eval.json."""
    try:
        summaries = [*(json.loads(folder.scores.read_bytes()) if folder.scores.exists() else []), summary]
    except (ValueError, TypeError):
        raise InputError(f"{folder.scores} is damaged, so the scores above were not added. Move it aside.") from None
    write_atomically(folder.scores, "[\n" + ",\n".join(map(json.dumps, summaries)) + "\n]\n")
    return folder.scores
