"""Computes the interval on a difference between two methods' means over some games. Every verdict rests on it.

Scores are a list with an array for each game, whose last axis is its seeds. Any axes before that are carried along.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import scipy  # which loads a submodule when that is first used

Scores = Sequence[np.ndarray]

ALPHA = 0.05


class Interval(NamedTuple):
    value: np.ndarray
    low: np.ndarray
    high: np.ndarray


class Level(NamedTuple):
    """Holds `alpha`, the chance of missing the truth, and the number of `comparisons` that share it."""

    alpha: float = ALPHA
    comparisons: int = 1

    def critical_value(self, freedom: np.ndarray) -> np.ndarray:
        """Returns the standard errors that an interval reaches to either side.

        With few seeds, scores that have two peaks give far heavier tails than Student's. So each comparison then gets
        less than its equal share.
        """
        share = self.alpha / self.comparisons ** (1 + 3 / np.maximum(freedom, 4))
        return scipy.special.stdtrit(freedom, 1 - share / 2)


USUAL = Level()


def mean_difference(ours: Scores, theirs: Scores, level: Level = USUAL) -> Interval:
    """Returns the mean over games of our mean score less theirs. Its ends are NaN if any game has a single seed."""
    value = np.mean([one.mean(-1) - other.mean(-1) for one, other in zip(ours, theirs, strict=True)], axis=0)
    runs = np.array([[game.shape[-1] for game in side] for side in (ours, theirs)])
    if runs.min() < 2:
        return Interval(value, np.full_like(value, np.nan), np.full_like(value, np.nan))
    variances = np.stack([np.stack([game.var(-1, ddof=1) for game in side], -1) for side in (ours, theirs)], -2)
    reach = half_width(variances, runs, runs - 1, level)
    return Interval(value, value - reach, value + reach)


def half_width(variances: np.ndarray, runs: np.ndarray, freedoms: np.ndarray, level: Level) -> np.ndarray:
    """Returns how far the interval on the mean over games of a difference reaches to either side.

    It is the wider of two. Welch's allows one method to vary more than the other. Student's pools the two methods'
    variances within each game, and so guards against a few seeds that happen to agree beside many that do not.

    Args:
        variances: Of one run's score, [..., 2, games].
        runs: How many runs each mean has, [2, games].
        freedoms: The degrees of freedom of each variance, [2, games].
    """

    def reach(parts: np.ndarray, freedoms: np.ndarray, unbiased: bool = False) -> np.ndarray:
        return level.critical_value(degrees_of_freedom(parts, freedoms, unbiased)) * np.sqrt(parts.sum(-1))

    own = (variances / runs).reshape(*variances.shape[:-2], -1)
    welch = reach(own, freedoms.flatten(), unbiased=freedoms.min() >= 2)
    pooled = (variances * (runs - 1)).sum(-2) / (runs.sum(0) - 2)
    student = reach(pooled * (1 / runs).sum(0), runs.sum(0) - 2)
    return np.maximum(welch, student) / runs.shape[1]


def degrees_of_freedom(variances: np.ndarray, freedoms: np.ndarray, unbiased: bool = False) -> np.ndarray:
    """Returns Satterthwaite's degrees of freedom for the sum of `variances` [..., parts] with `freedoms` [parts].

    Squares of estimated variances run high, which makes his figure too low for few seeds. `unbiased` allows for that.
    """
    extra = 2 if unbiased else 0
    shares = variances / np.maximum(variances.sum(-1, keepdims=True), np.finfo(float).tiny)
    concentration = (shares**2 / (freedoms + extra)).sum(-1)
    return np.clip(1 / np.maximum(concentration, 1e-12) - extra, freedoms.min(), freedoms.sum())
