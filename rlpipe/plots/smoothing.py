"""Smooths a run's curve, and joins the curves of several seeds."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from rlpipe.scores.final_score import final_score, window_start
from rlpipe.scores.statistics import critical_value


class Curve(NamedTuple):
    """Holds points that straight lines join. The last holds until `end`."""

    x: np.ndarray
    y: np.ndarray
    end: float

    def at(self, grid: np.ndarray) -> np.ndarray:
        """Returns the heights at `grid`, with NaN before the first point and after `end`."""
        return np.where(grid <= self.end, np.interp(grid, self.x, self.y, left=np.nan), np.nan)


class CurveBand(NamedTuple):
    x: np.ndarray
    mean: np.ndarray
    low: np.ndarray
    high: np.ndarray
    seeds: np.ndarray  # how many have come this far


def smooth(curve: Curve, window: int) -> Curve:
    """Returns the mean of each value and the `window` - 1 before it. It starts at the first full window."""
    sums = np.concatenate([[0], np.cumsum(curve.y)])
    means = (sums[window:] - sums[:-window]) / window if len(curve.y) >= window else np.empty(0)
    return Curve(curve.x[window - 1 :], curve.y if window == 1 else means, curve.end)


def window_of(end: float) -> float:
    """Returns the length of the stretch that a final score at `end` is the mean of."""
    return end - window_start(end)


def smooth_to_final_score(curve: Curve, steps: np.ndarray, end: float) -> Curve:
    """Averages each point over as many steps as the final score is, and ends at that score.

    `steps` are those of the curve's points, and `end` is the step at `curve.end`. Only the last point in each sixth of
    a window is kept. Episodes tend to end in bursts, and a point for each would draw a stair at every burst.
    """
    if not len(steps) or not end:
        return curve
    span = window_of(end)
    kept = np.flatnonzero(np.diff(np.ceil(6 * steps / span), append=np.inf))
    sums, first = np.concatenate([[0], np.cumsum(curve.y)]), np.searchsorted(steps, steps[kept] - span, "right")
    x, y = curve.x[kept], (sums[kept + 1] - sums[first]) / (kept + 1 - first)
    earlier = x < curve.end
    return Curve(np.append(x[earlier], curve.end), np.append(y[earlier], final_score(steps, curve.y, end)), curve.end)


def over_seeds(curves: Sequence[Curve], band: str, points: int = 300) -> CurveBand:
    """Returns the mean of curves that are not empty, from where the last begins. Each counts until its own end.

    `band` is `ci` for the mean's 95% interval, `std` or `sem` to either side of it, or `range` for all seeds.
    """
    ends = [curve.end for curve in curves]
    start = min(max(curve.x[0] for curve in curves), min(ends))
    grid = np.unique([*np.linspace(start, max(ends), points), *ends])
    values = np.ma.masked_invalid([curve.at(grid) for curve in curves])
    seeds, mean = values.count(0), values.mean(0).filled(np.nan)
    if band == "range":
        return CurveBand(grid, mean, values.min(0).filled(np.nan), values.max(0).filled(np.nan), seeds)
    spread = np.sqrt(((values - mean) ** 2).sum(0).filled(0) / np.maximum(seeds - 1, 1))
    if band != "std":
        spread = spread / np.sqrt(np.maximum(seeds, 1))
    if band == "ci":
        spread = spread * critical_value(seeds - 1)
    return CurveBand(grid, mean, mean - spread, mean + spread, seeds)
