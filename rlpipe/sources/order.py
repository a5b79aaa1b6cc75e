"""Reads a log whose counter goes back: because training began again, was resumed, or the rows were sorted."""

from typing import NamedTuple

import numpy as np

NO_COUNTER = "fall too often for a counter. If they are the episodes' lengths, replace them with their running sum."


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
            assumed.add(
                "where the step counter goes back, the run was resumed, and the rows that it went back over are dropped"
            )
            earlier = counted < offset + steps[rows[0]]
            kept, counted, before = kept[earlier], counted[earlier], before[before < steps[rows[0]]]
        kept, counted = np.append(kept, rows), np.append(counted, offset + steps[rows])
        before = np.append(before, steps[rows])
    return Ordered(kept, counted, tuple(sorted(assumed)))


def begins_again(earlier: np.ndarray, step: float) -> bool:
    """Returns whether a counter that has shown the `earlier` steps is back at its start, and not at a checkpoint."""
    return bool(step <= earlier[0] or step < earlier[-1] / 10)


def is_no_counter(steps: np.ndarray, scores: np.ndarray) -> bool:
    """Returns whether steps fall all the time, and sorting the rows does not explain that. They may then be lengths.

    A counter's least value is about one row's share of its greatest, whereas no episode is that much shorter than all.
    """
    falls = int((np.diff(steps) < 0).sum())
    if falls < max(3, len(steps) / 4) or falls == len(steps) - 1:
        return False
    if len(np.unique(steps)) < len(steps) / 2:  # evaluations, many of which are at each step
        return False
    return bool(steps.min() > 5 * steps.max() / len(steps)) and not _is_ranked(scores)


def _is_ranked(column: np.ndarray) -> bool:
    return bool(np.ptp(column) and (min(np.diff(column)) >= 0 or max(np.diff(column)) <= 0))


def was_sorted(counter: np.ndarray, *others: np.ndarray) -> bool:
    """Returns whether a counter falls too often for restarts, as it does once a table is sorted by another column."""
    falls = int((np.diff(counter) < 0).sum())
    if not falls or len(np.unique(counter)) < len(counter):
        return False
    is_ranked = any(map(_is_ranked, others))
    return falls == len(counter) - 1 or (falls >= 2 and (is_ranked or falls >= len(counter) / 4))
