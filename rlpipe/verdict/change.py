"""Estimates the relative change in the score above random play, averaged over the games on a log scale."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from rlpipe.verdict.interval import Level, half_width

_FLOOR = 0.1  # of the larger mean. It is added to every score, so that a run at random play has a logarithm
_TRIMMED = 0.25  # of the games, where a variant has one run on each


class Reference(NamedTuple):
    """Holds a game's published scores of random and of human play."""

    random: float
    human: float

    @property
    def least_learned(self) -> float:
        """Returns the score above which an agent has learned something.

        An untrained agent can be a little above the published random score, which was measured with another protocol.
        """
        return self.random + min(0.01 * (self.human - self.random), 0.5 * abs(self.random))


@dataclass(frozen=True)
class Effects:
    """Holds each game's effect of a variant, on the scale on which the games are averaged.

    That is the log of a ratio of means. Scores that have no zero to count from stay linear, in units of the baseline's
    mean.

    Attributes:
        values: [games].
        variances: Of one run of the variant and of the baseline, [2, games]. A single run has NaN.
        runs: How many each side has, [2, games].
    """

    values: np.ndarray
    variances: np.ndarray
    runs: np.ndarray
    logarithmic: bool = True

    @classmethod
    def of(cls, ours: Sequence[np.ndarray], theirs: Sequence[np.ndarray], zeros: Sequence[float] | None) -> Self:
        """Takes each game's scores [runs]. `zeros` has each game's score of random play, or is None for linear ones."""
        values = []
        variances = []
        for game, (one, other) in enumerate(zip(ours, theirs, strict=True)):
            if zeros is None:
                unit = abs(other.mean()) or 1.0
                values.append((one.mean() - other.mean()) / unit)
                variances.append([_variance(side / unit) for side in (one, other)])
            else:
                one, other = np.maximum(one - zeros[game], 0), np.maximum(other - zeros[game], 0)
                floor = _FLOOR * max(one.mean(), other.mean()) or 1.0
                values.append(math.log((one.mean() + floor) / (other.mean() + floor)))
                variances.append([_log_variance(side + floor) for side in (one, other)])
        runs = [list(map(len, side)) for side in (ours, theirs)]
        return cls(np.array(values), np.array(variances).T, np.array(runs), zeros is not None)

    def on(self, games: Sequence[int]) -> "Effects":
        """Returns the effects on the games at these positions."""
        return Effects(self.values[games], self.variances[:, games], self.runs[:, games], self.logarithmic)

    @property
    def has_single_runs(self) -> bool:
        return bool(self.runs[0].min() < 2)

    @property
    def has_interval(self) -> bool:
        """Returns whether there are enough runs. One run of the variant needs other games to be checked against."""
        return bool(self.runs[1].min() >= 2) and (len(self.values) > 1 or not self.has_single_runs)

    @property
    def mean(self) -> float:
        return float(self._unbiased().mean())

    def interval(self, level: Level) -> tuple[float, float]:
        """Returns the ends of the interval on `mean`.

        One run on each game says nothing of the variant's own spread. So each end is then measured from the mean
        without the quarter of the games that pull furthest away from it, which lucky or collapsed runs cannot move.
        """
        reach = self.reach(level)
        values = np.sort(self._unbiased())
        if self.has_single_runs:
            trimmed = math.ceil(_TRIMMED * len(values))
            return float(values[:-trimmed].mean() - reach), float(values[trimmed:].mean() + reach)
        return float(values.mean() - reach), float(values.mean() + reach)

    def reach(self, level: Level, runs: np.ndarray | None = None) -> float:
        """Returns half of the interval's width, with the present runs or with other `runs` [2, games]."""
        runs = self.runs if runs is None else runs
        freedoms = np.where(runs > 1, runs, runs[1]) - 1  # a single run borrows the baseline's variance
        if self._borrows_variance and runs[1].min() > runs[0].max():
            # Without this, more runs of the baseline would widen the interval of a variant that has two on one game.
            freedoms = freedoms + np.array([[1 / len(self.values)], [0]])
        return float(half_width(self.run_variances(), runs, freedoms, level))

    def run_variances(self) -> np.ndarray:
        """Returns the variances [2, games] that the interval assumes.

        The variant's is never below the baseline's, since a few runs often agree by chance. How the games differ in
        noise is taken from both sides together, since two runs say little about that.
        """
        both = self.variances[[1, 1]] if self._borrows_variance else self._own_variances
        pooled = (both * (self.runs - 1)).sum(0) / (self.runs.sum(0) - 2)
        if not pooled.any():
            return both
        return both.mean(1, keepdims=True) * pooled / pooled.mean()

    def game_variances(self) -> np.ndarray:
        """Returns the variance of each of `values`."""
        return (self.run_variances() / self.runs).sum(0)

    def as_change(self, value: float) -> float:
        """Returns the relative change that a value stands for, where -0.2 is 20% less. It undoes the floor."""
        if not self.logarithmic:
            return value
        smaller_by_larger = max(0.0, (1 + _FLOOR) * math.exp(-abs(value)) - _FLOOR)
        if value <= 0:
            return smaller_by_larger - 1
        return 1 / smaller_by_larger - 1 if smaller_by_larger > 1e-9 else math.inf

    def as_value(self, change: float) -> float:
        """Returns the value that stands for a relative change. It is the inverse of `as_change`."""
        if not self.logarithmic:
            return change
        if change < 0:
            return math.log((max(0.0, 1 + change) + _FLOOR) / (1 + _FLOOR))
        return math.log((1 + _FLOOR) / (1 / (1 + change) + _FLOOR))

    @property
    def _own_variances(self) -> np.ndarray:
        """Returns `variances`, with the baseline's in place of that of a single run."""
        return np.where(self.runs > 1, self.variances, self.variances[1])

    @property
    def _borrows_variance(self) -> bool:
        ours, theirs = self._own_variances.mean(1)
        return bool(ours <= theirs)

    def _unbiased(self) -> np.ndarray:
        """The log of a mean of few runs is too low. Over many games the noise averages out, but that bias does not."""
        if not self.logarithmic or len(self.values) == 1 or not self.has_interval:
            return self.values
        ours, theirs = self._own_variances / self.runs
        return self.values + (ours - theirs) / 2


def _variance(scores: np.ndarray) -> float:
    return float(scores.var(ddof=1)) if len(scores) > 1 else math.nan


def _log_variance(scores: np.ndarray) -> float:
    """Returns what one run adds to the variance of the log of the mean of positive `scores`.

    The variance of their logs allows for a run far below the others, and the jackknife's for one far above them.
    """
    count = len(scores)
    if count < 3:
        return _variance(np.log(scores))
    without_each = np.log((scores.sum() - scores) / (count - 1))
    return max(_variance(np.log(scores)), (count - 1) ** 2 * _variance(without_each))
