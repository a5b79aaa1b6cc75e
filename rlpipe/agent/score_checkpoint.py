"""Evaluates one checkpoint under one condition, unless its run's folder shows that this has been done."""

import hashlib
import json
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from rlpipe.agent.conditions import under
from rlpipe.agent.load import Agent
from rlpipe.agent.play import play_episodes
from rlpipe.config.games import game_of_id
from rlpipe.config.schema import DEFAULT_CONDITION
from rlpipe.envs.episodes import Episode
from rlpipe.errors import InputError
from rlpipe.formatting import counted
from rlpipe.rundir.eval_json import EvaluationEntry, EvaluationRequest, add_scores, condition_name, read_scores
from rlpipe.rundir.migrate import as_in_stored_digests
from rlpipe.rundir.snapshot import Snapshot
from rlpipe.scores.human import normalize, reference_scores
from rlpipe.scores.statistics import critical_value

_SAME_SUBJECT = ("step", "condition", "weights")


def run_evaluation(request: EvaluationRequest, agent: Agent) -> tuple[EvaluationEntry, bool]:
    """Returns the entry for eval.json, and whether its episodes were played before."""
    with agent.code.in_use():
        parts = under(agent.parts, request.condition, request.protocol)
        env, own = parts.config.env, under(agent.parts, request.condition).config.env
        protocol = request.protocol if env != own else None
        changes, meaning = _meaning(agent, request.condition, protocol)
        same: EvaluationEntry = {"step": agent.step, "greedy": request.greedy, "seed": request.seed, "digest": meaning}
        player: EvaluationEntry = {
            "weights": agent.weights,
            "identity": agent.identity.digest(),
            "own": agent.is_the_runs,
        }
        name: EvaluationEntry = {"condition": condition_name(request.condition, protocol)}
        if kept := [step for step in agent.folder.kept_steps() if agent.folder.milestone(step) == request.checkpoint]:
            name["milestone"] = kept[0]
        for entry in _earlier(agent):
            same_episodes = len(entry["scores"]) == request.episodes and same.items() <= entry.items()
            same_player = player.items() <= entry.items() if "weights" in entry else agent.is_the_runs
            if same_episodes and same_player:
                return entry | name, True
        episodes = play_episodes(parts, request.episodes, greedy=request.greedy, seed=request.seed)
    facts = name | {"changes": changes} | same | player
    return summarize(episodes, game=env.label, protocol=env.protocol_label, **facts), False


def save_evaluation(entry: EvaluationEntry, agent: Agent) -> None:
    """Adds an entry to the run's eval.json.

    Reports go by the latest entry of a condition, so one that is used again becomes that.
    """
    rivals = [each for each in _earlier(agent) if all(each.get(key) == entry.get(key) for key in _SAME_SUBJECT)]
    if rivals[-1:] != [entry]:
        add_scores(agent.folder, entry)


def _meaning(agent: Agent, condition: str, protocol: str | None) -> tuple[Any, str]:
    """Returns a condition's settings, and a digest of all that decides the episodes that are played under it."""
    settings = Snapshot(agent.parts.config, agent.code).config.model_dump(mode="json")
    changes, prefix = settings["evaluation"]["conditions"].get(condition), f"evaluation.conditions.{condition}."
    code = [each for key, digests in agent.code.digests.items() if key.startswith(prefix) for each in digests.values()]
    meaning = json.dumps([as_in_stored_digests(settings)["env"], changes, code, protocol], sort_keys=True)
    return changes, hashlib.sha256(meaning.encode()).hexdigest()[:16]


def _earlier(agent: Agent) -> list[EvaluationEntry]:
    with suppress(InputError):  # saving sets a damaged file aside
        return read_scores(agent.folder)
    return []


def summarize(episodes: Sequence[Episode], game: str, **conditions: Any) -> dict[str, Any]:
    """Returns the entry of eval.json for some episodes.

    `conditions` are kept as they are. `low` and `high` are the mean's 95% interval, or None if no score differs.
    """
    scores = np.array([each.score for each in episodes])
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
        "lengths": [each.length for each in episodes],
        "truncated": [each.truncated for each in episodes],
    }


def describe(summary: dict[str, Any]) -> str:
    count, truncated = len(summary["scores"]), sum(summary["truncated"])
    how = ["greedy" if summary["greedy"] else "sampled"]
    if summary["protocol"]:
        how.append(summary["protocol"])
    if summary["condition"] != DEFAULT_CONDITION:
        how.append(f"condition {summary['condition']}")
    lines = [f"{summary['game']} after {summary['step']:,} steps, {counted(count, 'episode')} ({', '.join(how)})"]
    interval = "" if summary["low"] is None else f" (95% interval {summary['low']:.2f} to {summary['high']:.2f})"
    lines.append(f"Mean score: {summary['mean']:.2f}{interval}")
    if summary["low"] is None and count > 1:
        alike = "score and length" if len(set(summary["lengths"])) == 1 else "score"
        lines.append(f"All {count} episodes were identical in {alike}, so they give no interval.")
    if not summary.get("own", True):
        lines.append("This is not an agent that the run trained, so no report counts these episodes.")
    if summary["human_normalized"] is not None:
        lines.append(f"Human-normalised: {summary['human_normalized']:.3f}")
    if truncated:
        lines.append(f"{truncated} of them stopped at the time limit (truncated).")
    return "\n".join(lines)


def describe_briefly(summary: dict[str, Any]) -> str:
    episodes = counted(len(summary["scores"]), "episode")
    if truncated := sum(summary["truncated"]):
        episodes += f", {truncated} truncated"
    return f"{summary['condition']} {summary['mean']:.2f} ({episodes})"
