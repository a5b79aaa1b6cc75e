"""Reads what Stable-Baselines3's logger and its EvalCallback write: progress.csv and evaluations.npz."""

import zipfile
import zlib
from pathlib import Path

import numpy as np

from rlpipe.errors import InputError
from rlpipe.results.sources.run import Name, Run, foreign_run
from rlpipe.rundir.table import Table

STEP = "time/total_timesteps"
SCORES = ("rollout/ep_rew_mean", "eval/mean_reward")  # in the order of preference


def is_progress_header(names: list[str]) -> bool:
    return STEP in names


def read_progress(table: Table) -> list[Run]:
    """Reads a progress.csv. Rows come from several sources, and so have gaps."""
    for column in SCORES:
        if column not in table.names:
            continue
        step, score = table.numbers(STEP, whole=True, gaps=True), table.numbers(column, gaps=True)
        if (known := np.isfinite(step) & np.isfinite(score)).any():
            return [_averages(table.path, step[known], score[known])]
    raise InputError(f"{table.path} has no scores under {' or '.join(SCORES)}. Wrap the environment in a Monitor.")


def read_evaluations(path: Path) -> list[Run]:
    try:
        with np.load(path, allow_pickle=False) as arrays:
            step, results = arrays["timesteps"].astype(np.float64), arrays["results"].astype(np.float64)
        if not results.size or step.shape != results.shape[:1] or not np.isfinite([*step, *results.ravel()]).all():
            raise ValueError("it needs a row of results for each of timesteps")
    except (OSError, ValueError, KeyError, TypeError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise InputError(f"{path} is not an evaluations.npz of Stable-Baselines3: {error}") from None
    return [_averages(path, step, results.reshape(len(step), -1).mean(1))]


def _averages(path: Path, step: np.ndarray, score: np.ndarray) -> Run:
    return foreign_run(
        path, Name.of_folder(path.parent), {"step": step, "score": score}, ("game", "unit"), averages=True
    )
