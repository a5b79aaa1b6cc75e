"""Says how large a change a study can find, and how many seeds a change takes to find."""

import math
from collections.abc import Mapping

import numpy as np
import scipy  # which loads a submodule when that is first used

from rlpipe.verdict.change import Effects, Reference
from rlpipe.verdict.decide import ByGame, decide
from rlpipe.verdict.interval import Level
from rlpipe.verdict.plan import Plan

POWER = 0.8
_PROBABLE = 2 / 3
_MOST_DOUBLINGS = 12
_PRIOR_STD = 0.2  # of the true effect, around 0. Only forecasts assume it, and no verdict does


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
    """Returns the seeds on each game at which going on gives a verdict at least two times in three.

    The forecast is rough, so the seeds are only ever doubled. None if no number of seeds would do.
    """
    for doublings in range(1, _MOST_DOUBLINGS + 1):
        seeds = int(effects.runs.min()) * 2**doublings
        if _predictive_power(effects, runs_with(effects, seeds), margin, level) >= _PROBABLE:
            return seeds
    return None


def runs_with(effects: Effects, seeds: int) -> np.ndarray:
    """Returns each side's runs [2, games] once both have at least `seeds` on each game."""
    return np.maximum(effects.runs, seeds)


def _detectable(effects: Effects, runs: np.ndarray, level: Level) -> float:
    """Returns the smallest effect that an interim analysis at `runs` [2, games] finds with the chance `POWER`."""
    return effects.reach(level, runs) + float(scipy.special.ndtri(POWER) * _standard_error(effects, runs))


def _predictive_power(effects: Effects, runs: np.ndarray, margin: float, level: Level) -> float:
    """Returns the chance of any verdict once there are `runs` [2, games], which include the present ones."""
    centre, spread = _later_estimate(effects, runs)
    if spread == 0:  # only a side whose runs are all alike has gained runs
        return 0.0

    def chance_between(low: float, high: float) -> float:
        below_low, below_high = scipy.special.ndtr((np.array([low, high]) - centre) / spread)
        return max(0.0, float(below_high - below_low))

    reach = effects.reach(level, runs)
    chance = 1 - chance_between(-reach, reach)
    if _games_agree(effects, margin):
        lowest = max(-reach, effects.as_value(-margin) + reach)
        highest = min(reach, effects.as_value(margin) - reach)
        chance += chance_between(lowest, highest)
    return chance


def _later_estimate(effects: Effects, runs: np.ndarray) -> tuple[float, float]:
    """Returns the mean and the standard deviation of what `effects.mean` will be once there are `runs` [2, games].

    The added runs vary around the true effect, which is itself uncertain. A prior keeps a few noisy runs from promising
    a large one.
    """
    variance = _standard_error(effects, effects.runs) ** 2
    shrinkage = _PRIOR_STD**2 / (_PRIOR_STD**2 + variance)
    posterior_mean = shrinkage * effects.mean
    posterior_variance = shrinkage * variance

    old_weight = _standard_error(effects, runs) ** 2 / variance
    new_weight = max(0.0, 1 - old_weight)
    centre = old_weight * effects.mean + new_weight * posterior_mean
    return centre, math.sqrt(new_weight**2 * posterior_variance + old_weight * new_weight * variance)


def _games_agree(effects: Effects, margin: float) -> bool:
    """Returns whether the games agree well enough for `equivalent`, once noise is taken out of their differences."""
    deviations = effects.values - effects.values.mean()
    if len(deviations) < 2:
        return True
    noise = effects.game_variances().mean()
    spread = max(deviations.var(ddof=1), noise)
    shrunk = deviations * (1 - noise / spread)
    return all(abs(effects.as_change(value)) <= margin for value in shrunk)


def _standard_error(effects: Effects, runs: np.ndarray) -> float:
    return math.sqrt((effects.run_variances() / runs).sum()) / len(effects.values)
