"""Summing up the games of `rlpipe eval`."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from rlpipe.config.games import game_of_id
from rlpipe.config.schema import DEFAULT_CONDITION
from rlpipe.envs.episodes import Episode
from rlpipe.results.human import normalize, reference_scores
from rlpipe.results.statistics import critical_value


def summarize(games: Sequence[Episode], game: str, **conditions: Any) -> dict[str, Any]:
    """`conditions` are kept as they are. `low` and `high` are the mean's 95% interval, or None if no score differs."""
    scores = np.array([each.score for each in games])
    mean, count = float(scores.mean()), len(scores)
    margin = (
        float(critical_value(np.array(count - 1)) * scores.std(ddof=1) / np.sqrt(count)) if np.ptp(scores) else None
    )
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
    named = f"condition {summary['condition']}" * (summary["condition"] != DEFAULT_CONDITION)
    how = ", ".join(filter(None, ["greedy" if summary["greedy"] else "sampled", summary["protocol"], named]))
    lines = [f"{summary['game']} after {summary['step']:,} steps, {count} game{'s' * (count > 1)} ({how})"]
    interval = "" if summary["low"] is None else f" (95% interval {summary['low']:.2f} to {summary['high']:.2f})"
    lines.append(f"Mean score: {summary['mean']:.2f}{interval}")
    if summary["low"] is None and count > 1:
        alike = "score and length" if len(set(summary["lengths"])) == 1 else "score"
        lines.append(f"All {count} games were identical in {alike}, so they give no interval.")
    if not summary.get("own", True):
        lines.append("This is not an agent that the run trained, so no report counts these games.")
    if summary["human_normalized"] is not None:
        lines.append(f"Human-normalised: {summary['human_normalized']:.3f}")
    return "\n".join([*lines, *([f"{cut} of them stopped at the time limit (truncated)."] if cut else [])])


def describe_briefly(summary: dict[str, Any]) -> str:
    count, cut = len(summary["scores"]), sum(summary["truncated"])
    games = f"{count} game{'s' * (count > 1)}" + f", {cut} truncated" * bool(cut)
    return f"{summary['condition']} {summary['mean']:.2f} ({games})"
