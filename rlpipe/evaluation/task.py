"""One checkpoint under one condition: playing it, unless its run's folder shows that this has been done."""

import hashlib
import json
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from rlpipe.errors import InputError
from rlpipe.evaluation.agent import Agent
from rlpipe.evaluation.conditions import under
from rlpipe.evaluation.play import play_games
from rlpipe.evaluation.summary import summarize
from rlpipe.rundir.scores import Entry, add_scores, condition_name, read_scores
from rlpipe.rundir.snapshot import Snapshot

_SAME_SUBJECT = ("step", "condition", "weights")


class Task(NamedTuple):
    """`checkpoint` is a run's folder or one of its files."""

    checkpoint: Path
    condition: str
    episodes: int
    greedy: bool
    protocol: str | None
    seed: int


def carry_out(task: Task, agent: Agent) -> tuple[Entry, bool]:
    """Returns the entry for eval.json, and whether its games were played before."""
    with agent.code.in_use():
        parts = under(agent.parts, task.condition, task.protocol)
        env, own = parts.config.env, under(agent.parts, task.condition).config.env
        protocol = task.protocol if env != own else None
        changes, meaning = _meaning(agent, task.condition, protocol)
        same: Entry = {"step": agent.step, "greedy": task.greedy, "seed": task.seed, "digest": meaning}
        player: Entry = {"weights": agent.weights, "identity": agent.identity.digest(), "own": agent.is_the_runs}
        name: Entry = {"condition": condition_name(task.condition, protocol)}
        if kept := [step for step in agent.folder.kept_steps() if agent.folder.milestone(step) == task.checkpoint]:
            name["milestone"] = kept[0]
        for entry in _earlier(agent):
            same_games = len(entry["scores"]) == task.episodes and same.items() <= entry.items()
            same_player = player.items() <= entry.items() if "weights" in entry else agent.is_the_runs
            if same_games and same_player:
                return entry | name, True
        games = play_games(parts, task.episodes, greedy=task.greedy, seed=task.seed)
    facts = name | {"changes": changes} | same | player
    return summarize(games, game=env.label, protocol=env.protocol_label, **facts), False


def keep(entry: Entry, agent: Agent) -> None:
    """Reports go by the latest entry of a condition, so one that is used again becomes that."""
    rivals = [each for each in _earlier(agent) if all(each.get(key) == entry.get(key) for key in _SAME_SUBJECT)]
    if rivals[-1:] != [entry]:
        add_scores(agent.folder, entry)


def _meaning(agent: Agent, condition: str, protocol: str | None) -> tuple[Any, str]:
    """Returns a condition's settings, and a digest of all that decides the games that are played under it."""
    settings = Snapshot(agent.parts.config, agent.code).config.model_dump(mode="json")
    changes, prefix = settings["evaluation"]["conditions"].get(condition), f"evaluation.conditions.{condition}."
    code = [each for key, digests in agent.code.digests.items() if key.startswith(prefix) for each in digests.values()]
    meaning = json.dumps([settings["env"], changes, code, protocol], sort_keys=True)
    return changes, hashlib.sha256(meaning.encode()).hexdigest()[:16]


def _earlier(agent: Agent) -> list[Entry]:
    with suppress(InputError):  # saving sets a damaged file aside
        return read_scores(agent.folder)
    return []
