"""Reads a log whose counter goes back: because training began again, was resumed, or the rows were sorted."""

from typing import NamedTuple

import numpy as np


class Ordered(NamedTuple):
    """Holds the `rows` that count, in the order of training, with their `steps` and what was `assumed`."""

    rows: np.ndarray
    steps: np.ndarray
    assumed: tuple[str, ...] = ()


def in_order(steps: np.ndarray, scores: np.ndarray) -> Ordered:
    """Takes a log's rows in the order in which they are written. The last row that was logged stays the last."""
    if was_sorted(steps, scores):
        rows = np.argsort(steps)
        return Ordered(rows, steps[rows], ("the rows have been sorted since, and so are read in the order of steps",))
    kept, counted, offset = np.empty(0, int), np.empty(0), 0.0
    assumed, before = set[str](), np.empty(0)  # `before` has what the counter has shown since it last began
    for rows in np.split(np.arange(len(steps)), np.flatnonzero(np.diff(steps) < 0) + 1):
        if len(before) and begins_again(before, steps[rows[0]]):
            offset, before = counted[-1], before[:0]
            assumed.add("where the step counter begins again, training went on, and the steps are added up")
        elif len(before):
            assumed.add("where the step counter goes back, the run was resumed, and the later rows count")
            earlier = counted < offset + steps[rows[0]]
            kept, counted, before = kept[earlier], counted[earlier], before[before < steps[rows[0]]]
        kept, counted = np.append(kept, rows), np.append(counted, offset + steps[rows])
        before = np.append(before, steps[rows])
    return Ordered(kept, counted, tuple(sorted(assumed)))


def begins_again(earlier: np.ndarray, step: float) -> bool:
    """Returns whether a counter that has shown the `earlier` steps is back at its start, and not at a checkpoint."""
    return bool(step <= earlier[0] or step < earlier[-1] / 10)


def was_sorted(counter: np.ndarray, *others: np.ndarray) -> bool:
    """Returns whether a counter falls too often for restarts, as it does once a table is sorted by another column."""
    falls = int((np.diff(counter) < 0).sum())
    if not falls or len(np.unique(counter)) < len(counter):
        return False
    is_ranked = any(np.ptp(each) and (min(np.diff(each)) >= 0 or max(np.diff(each)) <= 0) for each in others)
    return falls == len(counter) - 1 or (falls >= 2 and (is_ranked or falls >= len(counter) / 4))
