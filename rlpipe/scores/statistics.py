"""Computes aggregates over games and seeds, as Agarwal et al. (2021) define them, with intervals that hold for few
seeds.

Scores are a list with an array for each game, whose last axis is its seeds. Games may differ in their number of
seeds. Any axes before the last are carried along, which is how all resamples are computed at once.
"""

from collections.abc import Callable

import numpy as np
from scipy.special import ndtri, stdtrit

from rlpipe.verdict.interval import Interval, Level, Scores, degrees_of_freedom

RESAMPLES = 2000
ATARI_5 = {"battle_zone": 0.3820, "double_dunk": 0.0679, "name_this_game": 0.3108, "phoenix": 0.1241, "qbert": 0.0805}

_RESAMPLES_AT_ONCE = 50  # all resamples of a large study's curves would take gigabytes


def iqm(scores: Scores) -> np.ndarray:
    """Returns the mean of all runs, less the lowest and the highest quarter (rounded down)."""
    runs = np.sort(np.concatenate(scores, -1))
    cut = runs.shape[-1] // 4
    return runs[..., cut : runs.shape[-1] - cut].mean(-1)


def median(scores: Scores) -> np.ndarray:
    """Returns the median of the games' means."""
    return np.median([game.mean(-1) for game in scores], axis=0)


def mean(scores: Scores) -> np.ndarray:
    """Returns the mean of the games' means."""
    return np.mean([game.mean(-1) for game in scores], axis=0)


def iqm_of_means(scores: Scores) -> np.ndarray:
    """Returns the IQM of the games' means, which can be set beside a table that gives only those."""
    return iqm([game.mean(-1, keepdims=True) for game in scores])


def optimality_gap(scores: Scores) -> np.ndarray:
    """Returns how far a run falls short of 1, on average."""
    return mean([np.maximum(1 - game, 0) for game in scores])


AGGREGATES = {"iqm": iqm, "median": median, "mean": mean, "optimality_gap": optimality_gap}


def share_kept(scores: Scores) -> np.ndarray:
    """Turns each game's [..., conditions, seeds] into each condition's IQM as a share of the first condition's."""
    levels = iqm(scores)
    return levels / np.where(levels[..., :1] > 0, levels[..., :1], np.nan)


def improvement(scores: Scores, baseline: Scores) -> Interval:
    """Estimates the chance that a run beats a run of the baseline on a random game. A tie counts half."""
    shares, sizes = [], []
    for own, other in zip(scores, baseline, strict=True):
        shares.append((np.sign(own[..., :, None] - other[..., None, :]).mean((-2, -1)) + 1) / 2)
        ours, theirs = own.shape[-1], other.shape[-1]
        # As many independent pairs as would have the variance of Mann and Whitney's U.
        sizes.append(3 * ours * theirs / (ours + theirs + 1) if min(ours, theirs) > 1 else 1)
    return _mean_of_shares(np.stack(shares, -1), np.array(sizes))


def profile(scores: Scores, thresholds: np.ndarray) -> Interval:
    """Estimates the share of runs above each threshold [..., thresholds], with every game counting equally."""
    shares = [(game[..., None] > thresholds).mean(-2) for game in scores]
    return _mean_of_shares(np.stack(shares, -1), np.array([game.shape[-1] for game in scores]))


def atari_5(scores: Scores) -> np.ndarray:
    """Returns the median over 57 games, estimated from those of ATARI_5 in its order (Aitchison et al. 2023)."""
    logs = [np.log10(1 + np.maximum(0, 100 * game.mean(-1))) for game in scores]
    return (10 ** np.tensordot(list(ATARI_5.values()), logs, 1) - 1) / 100


def bootstrap(statistic: Callable[[Scores], np.ndarray], scores: Scores, resamples: int = RESAMPLES) -> Interval:
    """Returns the statistic and its 95% interval, which has no width if a game has a single seed. It is repeatable."""
    value = statistic(scores)
    if min(game.shape[-1] for game in scores) < 2:
        return Interval(value, value, value)
    error, freedom = _standard_error(statistic, scores, resamples)
    return Interval(value, value - critical_value(freedom) * error, value + critical_value(freedom) * error)


def aggregate(name: str, scores: Scores, resamples: int = RESAMPLES) -> Interval:
    """Returns one of the `AGGREGATES` with its interval. Two of them need more room than the bootstrap gives."""
    statistic, seeds = AGGREGATES[name], min(game.shape[-1] for game in scores)
    value, low, high = bootstrap(statistic, scores, resamples)
    if seeds < 2 or statistic not in (median, optimality_gap):
        return Interval(value, low, high)
    # Noise in the games' means biases their median, and runs that all beat the human show no spread in their gap.
    # So the interval also holds what the statistic would be if all games moved by some standard errors at once.
    reach = 1.5 if statistic is median else critical_value(np.array(seeds - 1)) / len(scores)
    errors = [game.std(-1, ddof=1, keepdims=True) / np.sqrt(game.shape[-1]) for game in scores]
    for sign in (-1, 1):
        moved = statistic([game + sign * reach * error for game, error in zip(scores, errors, strict=True)])
        low, high = np.minimum(low, moved), np.maximum(high, moved)
    return Interval(value, np.maximum(low, 0) if statistic is optimality_gap else low, high)


def told_apart(statistic: Callable[[Scores], np.ndarray], one: Scores, other: Scores, level: Level) -> bool:
    """Returns whether the statistic differs between two methods by more than chance allows."""

    def difference(both: Scores) -> np.ndarray:
        return statistic(both[: len(one)]) - statistic(both[len(one) :])

    both = [*one, *other]
    if min(game.shape[-1] for game in both) < 2:
        return False
    error, freedom = _standard_error(difference, both, RESAMPLES)
    return bool(abs(difference(both)) > level.critical_value(freedom) * error + 1e-9)


def critical_value(freedom: np.ndarray) -> np.ndarray:
    """Returns the standard errors that a 95% interval around one method's score reaches to either side.

    Scores are often skewed or have two peaks, so a few seeds say less of their spread than normal ones would. Student's
    quantile therefore gets about half the degrees of freedom.
    """
    return stdtrit((np.maximum(freedom, 1) + 1) / 2, 0.975)


def _standard_error(
    statistic: Callable[[Scores], np.ndarray], scores: Scores, resamples: int
) -> tuple[np.ndarray, np.ndarray]:
    """Redraws the seeds within each game. Also returns the degrees of freedom, by each game's share of the variance."""
    rng, seeds = np.random.default_rng(0), np.array([game.shape[-1] for game in scores])
    picks = [rng.integers(count, size=(resamples, count)) for count in seeds]
    values = []
    for start in range(0, resamples, _RESAMPLES_AT_ONCE):
        part = slice(start, start + _RESAMPLES_AT_ONCE)
        values.append(statistic([_picked(game, own[part]) for game, own in zip(scores, picks, strict=True)]))
    variance = np.concatenate(values).var(0, ddof=1)

    shares = []  # by the jackknife
    for position, count in enumerate(seeds):
        all_but_one = np.nonzero(~np.eye(count, dtype=bool))[1].reshape(count, -1)
        games = [np.broadcast_to(game, (count, *game.shape)) for game in scores]
        games[position] = _picked(scores[position], all_but_one)
        shares.append((count - 1) * statistic(games).var(0))
    parts = np.stack(shares, -1) + 1e-30
    # Redrawing n seeds gives only (n - 1) / n of the variance.
    variance = variance * parts.sum(-1) / (parts * (seeds - 1) / seeds).sum(-1)
    return np.sqrt(variance), degrees_of_freedom(parts, seeds - 1)


def _picked(game: np.ndarray, picks: np.ndarray) -> np.ndarray:
    """Turns [..., seeds] and `picks` [draws, n] into [draws, ..., n]."""
    return np.moveaxis(game[..., picks], -2, 0)


def _mean_of_shares(shares: np.ndarray, sizes: np.ndarray) -> Interval:
    """Returns the mean of `shares` [..., games], from `sizes` trials each, with an interval after Agresti and Coull.

    A few made-up trials, half of them successes, keep the interval wide where every real one went the same way.
    """
    value, games = shares.mean(-1), len(sizes)
    if sizes.min() <= 1:
        return Interval(value, value, value)
    normal = ndtri(0.975)
    trials = sizes + normal**2 / games
    adjusted = (shares * sizes + normal**2 / games / 2) / trials
    half_width = normal * np.sqrt((adjusted * (1 - adjusted) / (trials - 1)).sum(-1)) / games
    low, high = adjusted.mean(-1) - half_width, adjusted.mean(-1) + half_width
    return Interval(value, np.clip(low, 0, value), np.clip(high, value, 1))
