"""Decides how long another program's run was meant to be. Its log has no budget, and ends with its last episode."""

import statistics
from collections.abc import Sequence

import numpy as np

from rlpipe.sources.run import Run

TOLERANCE = 0.05  # lengths within this share count as equal
_RECENT = 10  # rows


def falls_short(run: Run, steps: float) -> bool:
    """Returns whether a run stopped before `steps`. A log may end up to one episode of each environment early."""
    if run.budget:
        return run.end < steps
    return steps - run.end > max(TOLERANCE * steps, _unlogged_steps(run))


def lengths_of_other_seeds(runs: Sequence[Run]) -> dict[str, float]:
    """Returns, by their names, the logs that stop well before their variant's other seeds, with the length of those.

    Games may have budgets of their own, and one seed may have gone on for longer than was planned. So a log counts as
    short only beside a longer one of its game, and only against the usual length of its game or of its variant.
    """
    logs = [run for run in runs if not run.budget and "budget" not in run.unknown]
    ends: dict[tuple[str, str | None], list[float]] = {}
    for run in logs:
        for game in (run.game, None):
            ends.setdefault((run.variant, game), []).append(run.end)
    usual = {group: statistics.median_high(values) for group, values in ends.items()}
    found = {}
    for run in logs:
        expected = min(max(ends[run.variant, run.game]), max(usual[run.variant, run.game], usual[run.variant, None]))
        if falls_short(run, (1 - TOLERANCE) * expected):
            found[run.name] = expected
    return found


def _unlogged_steps(run: Run) -> float:
    """Returns the steps that the episodes which were under way at the end may have had, going by the latest ones."""
    if "length" in run.episodes:
        return float(run.episodes["length"][-_RECENT:].max(initial=0) * run.environments)
    return float(np.diff(run.episodes["step"][-_RECENT - 1 :]).max(initial=0))
