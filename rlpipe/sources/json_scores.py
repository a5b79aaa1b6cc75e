"""Reads scores in JSON: Dopamine's baselines, Dreamer's curves, and each game's final scores as rliable takes them."""

import json
import math
from pathlib import Path
from typing import Any

import numpy as np

from rlpipe.config.games import FRAME_SKIP, find_game
from rlpipe.config.text import read_text, without_gz
from rlpipe.errors import InputError
from rlpipe.rundir.table import MAX_BYTES
from rlpipe.sources.names import Name
from rlpipe.sources.run import Run, final_run, find_misspelt_variant, foreign_run

ITERATION = 250_000  # agent steps, in Dopamine's published runs
_EXPECTED = (
    'rlpipe reads {"Pong": [a score for each seed], ...}, a map of those by agent, a list of runs that have task, '
    "method, seed, xs and ys, as Dreamer's are, or a list of Iteration, Value and Agent, as Dopamine's are."
)


class _ShapeError(Exception):
    """Says what a file holds in place of scores."""


def read_json(path: Path) -> list[Run]:
    text = read_text(path, MAX_BYTES)
    try:
        data = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path}: this is not valid JSON: {error}") from None
    try:
        runs = _read(path, data)
    except _ShapeError as error:
        raise InputError(f"{path}: {error}. {_EXPECTED}") from None
    if slip := find_misspelt_variant(run.variant for run in runs):
        raise InputError(f"{path}: {slip[1]}")
    return runs


def _read(path: Path, data: Any) -> list[Run]:
    if not data or not isinstance(data, dict | list):
        raise _ShapeError("it holds no scores")
    if isinstance(data, list):
        if _all_have(data, "Iteration", "Value", "Agent"):
            return _dopamines(path, data)
        if _all_have(data, "task", "method", "seed", "xs", "ys"):
            return [run for entry in data if (run := _dreamers(path, entry))]
        raise _ShapeError("its entries do not all have the keys of either kind of list")
    if all(isinstance(value, dict) for value in data.values()):
        return [run for agent, games in data.items() for run in _final_scores(path, agent, games)]
    return _final_scores(path, without_gz(path).stem, data)


def _final_scores(path: Path, agent: str, games: dict[str, Any]) -> list[Run]:
    """Reads one agent. A game that has a number in place of a list has only its mean."""
    if not any(isinstance(scores, list) or find_game(game) for game, scores in games.items()):
        raise _ShapeError(f'"{agent}" names no game')
    runs = []
    for game, scores in games.items():
        is_mean = not isinstance(scores, list)
        for seed, score in enumerate([scores] if is_mean else scores):
            name = Name(agent, game, seed, without_gz(path).stem)
            runs.append(final_run(path, name, _number(score, f'a score of "{game}"'), is_mean))
    return runs


def _dopamines(path: Path, rows: list[dict[str, Any]]) -> list[Run]:
    """Reads one game's file. It has no seeds: an agent's runs follow one another, and each counts from 0."""
    agents: dict[str, list[list[tuple[float, float]]]] = {}
    for row in rows:
        if not (agent := str(row["Agent"] or "").strip()):
            raise _ShapeError("a row names no agent")
        runs = agents.setdefault(agent, [])
        point = _number(row["Iteration"], "an Iteration") + 1, _number(row["Value"], "a Value")
        if not runs or point[0] <= runs[-1][-1][0]:
            runs.append([])
        runs[-1].append(point)
    found = []
    for agent, runs in agents.items():
        for seed, points in enumerate(runs):
            name, (step, score) = Name(agent, without_gz(path).stem, seed, path.parent.name), np.array(points).T
            columns = {"step": step, "score": score}
            found.append(foreign_run(path, name, columns, ("game", "unit"), unit=ITERATION, averages=True))
    return found


def _dreamers(path: Path, entry: dict[str, Any]) -> Run | None:
    """Reads one run, unless it has no score. Dreamer counts an Atari game's frames."""
    xs, ys, game = entry["xs"], entry["ys"], str(entry["task"]).removeprefix("atari100k_")
    if not (isinstance(xs, list) and isinstance(ys, list) and len(xs) == len(ys)):
        raise _ShapeError("a run's xs and ys are not lists of one length")
    points = [(_number(x, "an x"), _number(y, "a y")) for x, y in zip(xs, ys, strict=True) if y is not None and y == y]
    if not points:
        return None
    seed = entry["seed"] if isinstance(entry["seed"], int) else str(entry["seed"])
    name, (step, score) = Name(str(entry["method"]), game, seed, without_gz(path).stem), np.array(points).T
    unit = 1 / FRAME_SKIP if find_game(game) else 1
    # Episodes end at uneven steps, or have whole scores. Curves that were binned have neither.
    gaps = np.diff(step)
    averages = bool((score % 1).any()) and (len(gaps) < 2 or bool(np.ptp(gaps) <= 0.05 * gaps.mean()))
    return foreign_run(path, name, {"step": step, "score": score}, ("unit", "rows"), unit=unit, averages=averages)


def _all_have(entries: list[Any], *keys: str) -> bool:
    return all(isinstance(entry, dict) and entry.keys() >= set(keys) for entry in entries)


def _number(value: Any, what: str) -> float:
    try:
        if not isinstance(value, bool) and math.isfinite(float(value)):
            return float(value)
    except (TypeError, ValueError, OverflowError):
        pass
    raise _ShapeError(f"{what} is {json.dumps(value)[:40]}, not a number")
