"""Computes the one final score of a run, and the area under its curve.

`steps` are those at which the episodes ended, in order, and `end` is how far the run counts.
"""

import numpy as np

LAST_TENTH = 0.1
LAST_HALF = 0.5

_BINS = 100


def window_start(end: float, share: float = LAST_TENTH) -> float:
    """Returns the step after which the last `share` of a run lies."""
    return end * (10 - 10 * share) / 10  # exact for round budgets


def final_score(
    steps: np.ndarray, scores: np.ndarray, end: float, last: int | None = None, share: float = LAST_TENTH
) -> float:
    """Returns the mean score of the episodes that ended in the last `share`, or else the last episode's score.

    With `last`, it is the mean of the last `last` episodes instead. It is NaN if no episode has ended.
    """
    count = int(np.searchsorted(steps, end, side="right"))
    if not count:
        return np.nan
    if last:
        first = max(0, count - last)
    else:
        first = min(int(np.searchsorted(steps, window_start(end, share), "right")), count - 1)
    return float(np.mean(scores[first:count]))


def mean_height(steps: np.ndarray, scores: np.ndarray, end: float) -> float:
    """Returns the mean height of the training curve, in which every step counts alike, however long its episode is.

    The curve joins the mean episode of each hundredth of the run, and is level before the first and after the last.
    """
    count = int(np.searchsorted(steps, end, side="right"))
    if not count or not end:
        return final_score(steps, scores, end)
    _, bins, sizes = np.unique(np.ceil(steps[:count] * _BINS / end), return_inverse=True, return_counts=True)
    x, y = (np.bincount(bins, values[:count]) / sizes for values in (steps, scores))
    return float(np.trapezoid([y[0], *y, y[-1]], [0, *x, end]) / end)
