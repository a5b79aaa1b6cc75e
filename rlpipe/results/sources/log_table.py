"""Reads a table that logs one run: Stable-Baselines3's progress.csv, or a run's history as W&B and pandas save it."""

import re
from collections.abc import Sequence

import numpy as np

from rlpipe.config.games import FRAME_SKIP
from rlpipe.config.text import without_gz
from rlpipe.errors import InputError
from rlpipe.results.sources.names import name_of
from rlpipe.results.sources.run import Run, logged_run
from rlpipe.rundir.table import Table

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
    step = table.numbers(axis, whole=True, gaps=True)
    for column in _score_columns(table):
        score = table.numbers(column, gaps=True)
        if not (known := np.isfinite(step) & np.isfinite(score)).any():
            continue
        unit, warnings = axis_facts(table, axis)
        file = without_gz(table.path)
        name = name_of(file.parent if file.stem == "progress" else file.with_suffix(""))
        unknown = ("game", "unit") if column in KNOWN_SCORES else ("game", "unit", "rows")
        facts = {"unit": unit, "warnings": warnings, "averages": KNOWN_SCORES.get(column, bool(AVERAGE.search(column)))}
        return [logged_run(table.path, name, {"step": step[known], "score": score[known]}, unknown, **facts)]
    raise InputError(f"{table.path} has no scores. With Stable-Baselines3, wrap the environment in a Monitor.")


def _score_columns(table: Table) -> list[str]:
    if known := [name for name in KNOWN_SCORES if name in table.names]:
        return known
    if len(found := [name for name in table.names if SCORE.search(name)]) > 1:
        raise InputError(f"{table.path}: any of {', '.join(found)} could be the score. Keep one of these columns.")
    return found
