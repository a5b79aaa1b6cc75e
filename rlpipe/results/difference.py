"""Computes the difference between two methods' mean scores over some games, its interval, and the seeds that would
settle it.

Scores are a list with an array for each game, whose last axis is its seeds. Any axes before that are carried along.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import chdtri, nctdtr, ndtr, stdtrit

Scores = Sequence[np.ndarray]

POWER = 0.8
_MOST_SEEDS = 100_000


class Interval(NamedTuple):
    value: np.ndarray
    low: np.ndarray
    high: np.ndarray


class Level(NamedTuple):
    """Holds a chance `alpha` of missing the truth, which so many `comparisons` share."""

    alpha: float = 0.05
    comparisons: int = 1

    def critical_value(self, freedom: np.ndarray) -> np.ndarray:
        """Returns the standard errors that an interval reaches to either side.

        With few seeds, scores that have two peaks give far heavier tails than Student's. So each comparison then gets
        less than its equal share.
        """
        share = self.alpha / self.comparisons ** (1 + 3 / np.maximum(freedom, 4))
        return stdtrit(freedom, 1 - share / 2)


USUAL = Level()


def mean_difference(ours: Scores, theirs: Scores, level: Level = USUAL) -> Interval:
    """Returns the mean over games of our mean score less theirs, with its interval.

    The interval is the wider of two. Welch's allows one method to vary more than the other. Student's pools the two
    methods' variances within each game, and so guards against a few seeds that happen to agree beside many that do
    not. Its ends are NaN if any game has a single seed.
    """
    value = np.mean([one.mean(-1) - other.mean(-1) for one, other in zip(ours, theirs, strict=True)], axis=0)
    seeds = np.array([[game.shape[-1] for game in side] for side in (ours, theirs)])  # [2, games]
    if seeds.min() < 2:
        return Interval(value, np.full_like(value, np.nan), np.full_like(value, np.nan))
    variances = _variances(ours, theirs)
    own = (variances / seeds).reshape(*value.shape, -1)
    welch = _half_width(own, (seeds - 1).flatten(), level, unbiased=seeds.min() > 2)
    pooled = (variances * (seeds - 1)).sum(-2) / (seeds.sum(0) - 2) * (1 / seeds).sum(0)
    half_width = np.maximum(welch, _half_width(pooled, seeds.sum(0) - 2, level)) / len(ours)
    return Interval(value, value - half_width, value + half_width)


def degrees_of_freedom(variances: np.ndarray, freedoms: np.ndarray, unbiased: bool = False) -> np.ndarray:
    """Returns Satterthwaite's degrees of freedom for the sum of `variances` [..., parts] with `freedoms` [parts].

    Squares of estimated variances run high, which makes his figure too low for few seeds. `unbiased` allows for that.
    """
    extra = 2 if unbiased else 0
    shares = variances / np.maximum(variances.sum(-1, keepdims=True), np.finfo(float).tiny)
    concentration = (shares**2 / (freedoms + extra)).sum(-1)
    return np.clip(1 / np.maximum(concentration, 1e-12) - extra, freedoms.min(), freedoms.sum())


def seeds_to_decide(ours: Scores, theirs: Scores, margin: float, level: Level) -> int | None:
    """Returns the seeds of each method on each game that would give a verdict four times in five.

    That is if the true difference is the one seen. The variances are only estimates, so the chance is averaged over
    what they may truly be. None if no number of seeds would do.
    """
    size, variances = abs(float(mean_difference(ours, theirs).value)), _variances(ours, theirs).flatten()
    freedoms = np.array([game.shape[-1] - 1 for game in (*ours, *theirs)])
    known = float(degrees_of_freedom(variances, freedoms))
    plausible = known / chdtri(known, (np.arange(20) + 0.5) / 20)  # factors on the variance, all equally likely

    def decides(seeds: int) -> bool:
        error = np.sqrt(plausible * variances.sum() / seeds) / len(ours)
        freedom = degrees_of_freedom(variances, np.full(len(variances), seeds - 1))
        critical = level.critical_value(freedom)
        undecided = np.nan_to_num(nctdtr(freedom, size / error, critical))
        reach = np.clip(margin - critical * error, 0, critical * error)  # an estimate within it is equivalent
        equivalent = ndtr((reach - size) / error) - ndtr((-reach - size) / error)
        return bool(np.mean(1 - undecided + equivalent) >= POWER)

    too_few, enough = int(freedoms.min()) + 1, _MOST_SEEDS
    if not variances.any() or not decides(enough):
        return None
    while enough - too_few > 1:
        middle = (too_few + enough) // 2
        too_few, enough = (too_few, middle) if decides(middle) else (middle, enough)
    return enough


def _variances(ours: Scores, theirs: Scores) -> np.ndarray:
    """Returns [..., 2, games]."""
    return np.stack([np.stack([game.var(-1, ddof=1) for game in side], -1) for side in (ours, theirs)], -2)


def _half_width(variances: np.ndarray, freedoms: np.ndarray, level: Level, unbiased: bool = False) -> np.ndarray:
    return level.critical_value(degrees_of_freedom(variances, freedoms, unbiased)) * np.sqrt(variances.sum(-1))
