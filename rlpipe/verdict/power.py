"""Says how large a change a study can find, and how many seeds a change takes to find."""

from collections.abc import Mapping

import numpy as np
import scipy  # which loads a submodule when that is first used

from rlpipe.verdict.change import Effects, Reference
from rlpipe.verdict.decide import ByGame, decide
from rlpipe.verdict.interval import Level
from rlpipe.verdict.plan import Plan

POWER = 0.8
_MOST_DOUBLINGS = 12


def smallest_change(plan: Plan, baseline: ByGame, references: Mapping[str, Reference]) -> tuple[float, float] | None:
    """Estimates from the baseline's runs the loss and the gain that the last analysis finds four times in five.

    None if those runs cannot tell, since they are too few, all alike, or no better than random play.
    """
    last = plan.looks[-1]
    level = Level(last.alpha, plan.comparisons)
    decision = decide(baseline, baseline, references, plan.margin, level)
    if not decision.more_seeds_help or decision.effects is None:
        return None
    effects = decision.effects
    runs = runs_with(effects, last.seeds)
    runs[0] = last.seeds
    size = _detectable(effects, runs, level)
    return effects.as_change(-size), effects.as_change(size)


def seeds_to_decide(effects: Effects, margin: float, level: Level) -> int | None:
    """Returns the seeds on each game that would probably give a verdict, if the true change is the one seen so far.

    That change is uncertain, so the seeds are only ever doubled. None if no number of seeds would do.
    """
    size = max(abs(effects.mean), effects.of_gain(margin) - abs(effects.mean))
    for doublings in range(1, _MOST_DOUBLINGS + 1):
        seeds = int(effects.runs.min()) * 2**doublings
        if _detectable(effects, runs_with(effects, seeds), level) <= size:
            return seeds
    return None


def runs_with(effects: Effects, seeds: int) -> np.ndarray:
    """Returns each side's runs [2, games] once both have at least `seeds` on each game."""
    return np.maximum(effects.runs, seeds)


def _detectable(effects: Effects, runs: np.ndarray, level: Level) -> float:
    """Returns the smallest effect that an interim analysis at `runs` [2, games] finds with the chance `POWER`."""
    error = np.sqrt((effects.run_variances() / runs).sum()) / len(effects.values)
    return effects.reach(level, runs) + float(scipy.special.ndtri(POWER) * error)
