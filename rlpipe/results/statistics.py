"""Aggregates over games and seeds, with stratified bootstrap intervals (Agarwal et al. 2021).

Scores are a list with an array for each game, whose last axis is its seeds. Games may differ in their number of
seeds. Any axes before the last are carried along, which is how all resamples are computed at once.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

Scores = Sequence[np.ndarray]

RESAMPLES = 2000
ATARI_5 = {"battle_zone": 0.3820, "double_dunk": 0.0679, "name_this_game": 0.3108, "phoenix": 0.1241, "qbert": 0.0805}


class Estimate(NamedTuple):
    value: np.ndarray
    low: np.ndarray
    high: np.ndarray


def iqm(scores: Scores) -> np.ndarray:
    """The mean of all runs, less the lowest and the highest quarter (rounded down)."""
    runs = np.sort(np.concatenate(scores, -1))
    cut = runs.shape[-1] // 4
    return runs[..., cut : runs.shape[-1] - cut].mean(-1)


def median(scores: Scores) -> np.ndarray:
    """Of the games' means."""
    return np.median([game.mean(-1) for game in scores], axis=0)


def mean(scores: Scores) -> np.ndarray:
    """Of the games' means."""
    return np.mean([game.mean(-1) for game in scores], axis=0)


def iqm_of_means(scores: Scores) -> np.ndarray:
    """What can be set beside a table that gives only each game's mean."""
    return iqm([game.mean(-1, keepdims=True) for game in scores])


def optimality_gap(scores: Scores) -> np.ndarray:
    """How far a run falls short of 1, on average."""
    return mean([np.maximum(1 - game, 0) for game in scores])


AGGREGATES = {"iqm": iqm, "median": median, "mean": mean, "optimality_gap": optimality_gap}


def improvement(scores: Scores, baseline: Scores) -> np.ndarray:
    """The chance that a run beats a run of the baseline on a random game. A tie counts half."""
    signs = [np.sign(own[..., :, None] - other[..., None, :]) for own, other in zip(scores, baseline, strict=True)]
    return np.mean([(sign.mean((-2, -1)) + 1) / 2 for sign in signs], axis=0)


def profile(scores: Scores, thresholds: np.ndarray) -> np.ndarray:
    """[..., thresholds]: the share of runs above each threshold, with every game counting equally."""
    shares = ((game[..., None] > thresholds).sum(-2, dtype=np.int32) / game.shape[-1] for game in scores)
    return np.asarray(sum(shares)) / len(scores)


def atari_5(scores: Scores) -> np.ndarray:
    """The median over 57 games, estimated from those of ATARI_5 in its order (Aitchison et al. 2023)."""
    logs = [np.log10(1 + np.maximum(0, 100 * game.mean(-1))) for game in scores]
    return (10 ** np.tensordot(list(ATARI_5.values()), logs, 1) - 1) / 100


def bootstrap(statistic: Callable[..., np.ndarray], *samples: Scores) -> Estimate:
    """The statistic and its 95% percentile interval, redrawing the seeds within each game. It is repeatable."""
    rng = np.random.default_rng(0)

    def redraw(game: np.ndarray) -> np.ndarray:
        picks = rng.integers(game.shape[-1], size=(RESAMPLES, game.shape[-1]))
        return np.moveaxis(game[..., picks], -2, 0)

    resampled = statistic(*([redraw(game) for game in scores] for scores in samples))
    low, high = np.percentile(resampled, [2.5, 97.5], axis=0)
    return Estimate(statistic(*samples), low, high)
