"""Reads Dopamine's baselines: a JSON file for each game, with a mean score for each iteration."""

import json
from pathlib import Path

import numpy as np

from rlpipe.config.text import read_text
from rlpipe.errors import InputError
from rlpipe.results.sources.run import Name, Run, foreign_run, near_twin
from rlpipe.rundir.table import MAX_BYTES

ITERATION = 250_000  # agent steps, in Dopamine's published runs


def read_dopamine(path: Path) -> list[Run]:
    """Reads one game's file.

    There are no seeds: an agent's runs follow one another, and each counts its iterations from 0.
    """
    text, agents = read_text(path, MAX_BYTES), dict[str, list[list[tuple[float, float]]]]()
    try:
        for row in json.loads(text):
            if not (agent := str(row["Agent"] or "").strip()):
                raise ValueError("a row names no agent")
            runs, point = agents.setdefault(agent, []), (float(row["Iteration"]) + 1, float(row["Value"]))
            if not np.isfinite(point).all():
                raise ValueError(f"{point[1]} is not a score")
            if not runs or point[0] <= runs[-1][-1][0]:
                runs.append([])
            runs[-1].append(point)
        if not agents:
            raise ValueError("it is empty")
    except (ValueError, KeyError, TypeError, OverflowError, RecursionError) as error:
        raise InputError(f"{path} is not a list of Iteration, Value and Agent, as Dopamine's are: {error!r}") from None
    if slip := near_twin(agents):
        raise InputError(f"{path}: {slip[1]}")
    found = []
    for agent, runs in agents.items():
        for seed, points in enumerate(runs):
            name, episodes = Name(agent, path.stem, seed, path.parent.name), np.array(points).T
            columns = {"step": episodes[0], "score": episodes[1]}
            found.append(foreign_run(path, name, columns, ("game", "unit"), unit=ITERATION, averages=True))
    return found
