"""Reads a table that logs one run: Stable-Baselines3's progress.csv, or a run's history as W&B and pandas save it."""

import re
from collections.abc import Sequence

import numpy as np

from rlpipe.config.games import FRAME_SKIP
from rlpipe.config.text import without_gz
from rlpipe.errors import InputError
from rlpipe.rundir.table import Table
from rlpipe.sources.extra_rows import drop_rows_without_data
from rlpipe.sources.names import name_of
from rlpipe.sources.order import NO_COUNTER, is_no_counter, was_sorted
from rlpipe.sources.run import Run, logged_run

# The names under which programs log scores, in the order of preference, and whether each is an average of episodes.
KNOWN_SCORES = {
    "charts/episodic_return": False,  # CleanRL's
    "charts/episode_reward": False,
    "game/score": False,  # ours
    "charts/avg_episodic_return": True,
    "rollout/ep_rew_mean": True,  # Stable-Baselines3's
    "eval/mean_reward": True,
}
SCORE = re.compile(r"return|rew|score", re.IGNORECASE)
AVERAGE = re.compile(r"mean|avg|average", re.IGNORECASE)
_OF_A_SCORE = {
    *("episode", "episodes", "episodic", "ep", "game", "env", "agent", "per", "raw", "true", "real", "extrinsic"),
    *("train", "training", "eval", "evaluation", "test", "total", "sum", "cumulative", "undiscounted", "unclipped"),
    *("mean", "avg", "average", "running", "moving", "rolling", "smoothed", "last", "charts", "rollout"),
}
_AXES = ("time/total_timesteps", "global_step", r"(\w+[/_])?(time_?)?steps?", r"(\w+[/_])?frames?", "_step")
_NAMES_OF_RUNS = ("variant", "seed", "run", "run_id", "name", "method", "agent", "algo")
_NAMES_OF_GAMES = ("game", "env", "env_id", "task")


def find_axis(names: Sequence[str]) -> int | None:
    """Returns the position of the column that counts steps or frames."""
    matches = (position for pattern in _AXES for position, name in enumerate(names) if re.fullmatch(pattern, name))
    return next(matches, None)


def axis_facts(table: Table, axis: int) -> tuple[float, tuple[str, ...]]:
    """Returns the agent steps in one unit of the axis, and a warning if it may not count those at all."""
    warnings: tuple[str, ...] = ()
    if table.titles[axis] in ("Step", "_step"):
        problem = f'"{table.titles[axis]}" counts calls to wandb.log, unless the program set it'
        warnings = (f"{table.path}: {problem}. Export against global_step.",)
    return 1 / FRAME_SKIP if "frame" in table.names[axis] else 1, warnings


def is_log_header(names: list[str]) -> bool:
    if _AXES[0] in names:
        return True
    holds_several_runs = any(name in names for name in (*_NAMES_OF_RUNS, *_NAMES_OF_GAMES))
    return find_axis(names) is not None and any(map(SCORE.search, names)) and not holds_several_runs


def read_log_table(table: Table) -> list[Run]:
    """Reads the score's column. Rows come from several parts of a program, and so have gaps."""
    axis = find_axis(table.names)
    assert axis is not None
    columns = _score_columns(table)
    notes = drop_rows_without_data(table, keys=[axis], numbers=[axis, *columns])
    step = table.numbers(axis, whole=True, gaps=True)
    for column in columns:
        score = table.numbers(column, gaps=True)
        if not (known := np.isfinite(step) & np.isfinite(score)).any():
            continue
        unit, warnings = axis_facts(table, axis)
        file = without_gz(table.path)
        name = name_of(file.parent if file.stem == "progress" else file.with_suffix(""))
        steps = step[known]
        if _are_lengths(table, known, steps):
            steps = steps.cumsum()
            name = name._replace(assumed=(*name.assumed, f'"{table.titles[axis]}" is each episode\'s length'))
        elif is_no_counter(steps, score[known]) or _falls_without_order(steps, score[known]):
            raise InputError(f'{table.path}: the values of "{table.titles[axis]}" {NO_COUNTER}')
        warnings += notes
        unknown = ("game", "unit") if column in KNOWN_SCORES else ("game", "unit", "rows")
        facts = {"unit": unit, "warnings": warnings, "averages": KNOWN_SCORES.get(column, bool(AVERAGE.search(column)))}
        return [logged_run(table.path, name, {"step": steps, "score": score[known]}, unknown, **facts)]
    raise InputError(f"{table.path} has no scores. With Stable-Baselines3, wrap the environment in a Monitor.")


def is_score(name: str) -> bool:
    """Returns whether a metric's name says that it is the episodes' score, and nothing else about rewards."""
    words = re.findall(r"[a-z]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name.rpartition("/")[2]).lower())
    has_score = any(re.fullmatch(r"(ep)?(returns?|rewards?|rews?|scores?)(mean)?", word) for word in words)
    others = [word for word in words if not SCORE.search(word) and word not in _OF_A_SCORE]
    return has_score and not others and not re.search(r"loss|intrinsic", name, re.IGNORECASE)


def _score_columns(table: Table) -> list[str]:
    if known := [name for name in KNOWN_SCORES if name in table.names]:
        return known
    found = [name for name, title in zip(table.names, table.titles, strict=True) if is_score(title)]
    if len(found) > 1:
        raise InputError(f"{table.path}: any of {', '.join(found)} could be the score. Keep one of these columns.")
    if not found and (near := [title for title in table.titles if SCORE.search(title)]):
        problem = f"no column is named like the episodes' score, and the nearest is {near[0]}"
        raise InputError(f'{table.path}: {problem}. If that is the score, rename it to "score".')
    return found


def _are_lengths(table: Table, known: np.ndarray, steps: np.ndarray) -> bool:
    """Returns whether the steps fall all the time, in rows that a column of episodes shows to be in their order."""
    numbering = next((name for name in table.names if re.fullmatch(r"(\w+[/_])?(episodes?|ep)", name)), None)
    if numbering is None or (np.diff(steps) < 0).sum() < max(2, len(steps) / 10):
        return False
    return bool((np.diff(table.numbers(numbering, gaps=True)[known]) == 1).all())


def _falls_without_order(steps: np.ndarray, scores: np.ndarray) -> bool:
    """Returns whether reading each fall as a restart would drop much of the log."""
    return (np.diff(steps) < 0).sum() >= max(5, len(steps) / 4) and not was_sorted(steps, scores)
