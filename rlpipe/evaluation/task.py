"""One checkpoint under one condition: playing it, unless its run's folder shows that this has been done."""

import hashlib
import json
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from rlpipe.errors import InputError
from rlpipe.evaluation.agent import Agent
from rlpipe.evaluation.conditions import under
from rlpipe.evaluation.play import play_games
from rlpipe.evaluation.summary import summarize
from rlpipe.rundir.scores import Entry, add_scores, condition_name, read_scores
from rlpipe.rundir.snapshot import Snapshot


class Task(NamedTuple):
    """`checkpoint` is a run's folder or one of its files."""

    checkpoint: Path
    condition: str
    episodes: int
    greedy: bool
    protocol: str | None
    seed: int


def carry_out(task: Task, agent: Agent) -> tuple[Entry, bool]:
    """The entry for eval.json, and whether its games were played before."""
    parts = under(agent.parts, task.condition, task.protocol)
    env, own = parts.config.env, under(agent.parts, task.condition).config.env
    record = Snapshot(agent.parts.config).record()
    changes = record["settings"]["evaluation"]["conditions"].get(task.condition)
    code = [
        digest for key, digest in record["code"].items() if key.startswith(f"evaluation.conditions.{task.condition}.")
    ]
    protocol = task.protocol if env != own else None
    meaning = json.dumps([record["settings"]["env"], changes, code, protocol], sort_keys=True)
    same: Entry = {"step": agent.step, "greedy": task.greedy, "seed": task.seed}
    same |= {"digest": hashlib.sha256(meaning.encode()).hexdigest()[:16]}
    name: Entry = {"condition": condition_name(task.condition, protocol)}
    if kept := [step for step in agent.folder.kept_steps() if agent.folder.milestone(step) == task.checkpoint]:
        name["milestone"] = kept[0]
    for entry in _earlier(agent):
        if len(entry["scores"]) == task.episodes and all(entry.get(key) == value for key, value in same.items()):
            return entry | name, True
    games = play_games(parts, task.episodes, greedy=task.greedy, seed=task.seed)
    return summarize(games, game=env.label, protocol=env.protocol_label, **name, changes=changes, **same), False


def keep(entry: Entry, agent: Agent) -> None:
    """Reports go by the latest entry of a condition, so one that is used again becomes that."""
    rivals = [
        each for each in _earlier(agent) if (each["step"], each.get("condition")) == (entry["step"], entry["condition"])
    ]
    if rivals[-1:] != [entry]:
        add_scores(agent.folder, entry)


def _earlier(agent: Agent) -> list[Entry]:
    with suppress(InputError):  # saving sets a damaged file aside
        return read_scores(agent.folder)
    return []
