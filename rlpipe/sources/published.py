"""Reads `published:NAME`: the scores that papers give, and those of rlpipe's presets.

published_agents.csv says where each agent's scores are from, and what they measured. published_scores.csv has a paper's
mean for each game, and published_runs.csv has a preset's score and protocol for each game and seed.
"""

import csv
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from rlpipe.config.numbers import parse_number
from rlpipe.errors import InputError
from rlpipe.formatting import format_count
from rlpipe.sources.run import Run

PREFIX = "published:"


def read_published(name: str) -> list[Run]:
    """Reads one agent's published scores. `name` is an agent, with `@STEPS` where it has several budgets."""
    agent = _find(name)
    label, steps = agent["label"], int(agent["steps"])
    how_many = f"Runs a game: {agent['runs']}. " if agent["runs"] else ""
    return [
        Run(
            variant=label,
            game=game,
            seed=seed or 0,
            episodes={"step": np.array([float(steps)]), "score": np.array([score])},
            end=steps,
            path=Path(PREFIX + label),
            experiment="published",
            budget=steps,
            protocol=protocol,
            averages=True,
            is_mean=seed is None,
            kind=agent["kind"] or None,
            citation=f"{agent['citation']}. {how_many}{agent['note']}.",
        )
        for game, seed, score, protocol in _scores(agent)
    ]


def on_own_games(runs: Sequence[Run]) -> list[Run]:
    """Returns the runs without the published scores of games that no other source has, if there is another."""
    games = {run.game for run in runs if not run.citation} or {run.game for run in runs}
    kept = [run for run in runs if run.game in games]
    if lost := {run.variant for run in runs} - {run.variant for run in kept}:
        raise InputError(f"{min(lost)} has no published score on {', '.join(sorted(games))}. Leave it out.")
    return kept


def _find(name: str) -> dict[str, str]:
    agents = _table("agents")
    for agent in agents:
        several = sum(other["agent"] == agent["agent"] for other in agents) > 1
        agent["label"] = f"{agent['agent']}@{format_count(int(agent['steps']))}" if several else agent["agent"]
    wanted, at, budget = name.partition("@")
    wanted = wanted.strip().casefold().replace("\N{GREEK SMALL LETTER EPSILON}", "eps")
    named = [agent for agent in agents if agent["agent"].casefold() == wanted]
    found = [agent for agent in named if not at or int(agent["steps"]) == parse_number(budget.strip())]
    if len(found) == 1:
        return found[0]
    if not named:
        raise InputError(
            f'no agent "{name}" is published here. Choose from: {", ".join(each["label"] for each in agents)}.'
        )
    budgets = ", ".join(f"{PREFIX}{each['agent']}@{format_count(int(each['steps']))}" for each in named)
    raise InputError(f"{PREFIX}{name}: pick a budget, in agent steps, from {budgets}.")


def _scores(agent: dict[str, str]) -> list[tuple[str, int | None, float, str]]:
    """Returns the game, seed, score and protocol of each of an agent's results. A mean over runs has no seed."""
    runs = [row for row in _table("runs") if row["agent"] == agent["agent"]]
    if runs:
        return [(row["game"], int(row["seed"]), float(row["score"]), row["protocol"]) for row in runs]
    column = f"{agent['agent']}@{agent['steps']}"
    return [(row["game"], None, float(row[column]), agent["protocol"]) for row in _table("scores") if row[column]]


def _table(name: str) -> list[dict[str, str]]:
    with (Path(__file__).parent / f"published_{name}.csv").open(encoding="utf-8") as file:
        return list(csv.DictReader(file))
