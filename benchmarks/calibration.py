"""Measures how often verdicts are false, and how often intervals cover the truth.

Each trial draws a small study from a population of runs whose truth is known. The populations are made-up scores,
skewed or with two peaks, and any score table that is given, which should have at least 20 runs of each variant a game.
The exit status is 1 if any figure misses its bound.
"""

import argparse
import itertools
import sys
from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

import numpy as np
from common import print_table
from made_up_study import NORMALIZED, outcome, study_of

from rlpipe.comparison.study import Study
from rlpipe.scores import statistics
from rlpipe.sources.load import read_sources
from rlpipe.verdict import judge, plan_looks
from rlpipe.verdict.change import Effects
from rlpipe.verdict.interval import Interval

GAMES = (1, 2, 5, 26)
SEEDS = (2, 3, 5, 10)
BATCH = 100  # trials whose intervals are computed at once
RESAMPLES = 300  # fewer than a report's, which makes an interval a little less reliable
FEWEST_TRIALS = 30  # that must count, for a rate to be given
LARGEST_STUDY = 8  # times the seeds of a pilot. A verdict prints no forecast beyond that


class Population(NamedTuple):
    """Human-normalised scores [games, runs] of two methods."""

    ours: np.ndarray
    theirs: np.ndarray

    def on_games(self, rng: np.random.Generator, count: int) -> "Population":
        games = rng.choice(len(self.ours), count, replace=count > len(self.ours))
        return Population(self.ours[games], self.theirs[games])


def skewed(rng: np.random.Generator) -> Population:
    """Log-normal scores, on games whose levels and spreads differ."""
    level, spread = rng.lognormal(-1, 0.8, (26, 1)), rng.uniform(0.3, 0.8, (26, 1))
    return Population(*(gain * level * rng.lognormal(0, spread, (26, 1000)) for gain in (1.25, 1)))


def two_peaked(rng: np.random.Generator) -> Population:
    """Some runs learn the game, and the others stall at a third of their score."""
    level, success = rng.lognormal(-0.5, 0.6, (26, 1)), rng.uniform(0.3, 0.7, (26, 1))

    def scores(chance: np.ndarray) -> np.ndarray:
        return level * (np.where(rng.random((26, 1000)) < chance, 1, 1 / 3) + rng.normal(0, 0.12, (26, 1000)))

    return Population(scores(success + 0.15), scores(success))


def from_table(path: str, pair: list[str] | None) -> Population:
    study = Study(read_sources([path]))
    names = pair or [study.variants[-1], study.variants[0]]
    sides = [study.normalized(name) for name in names]
    runs = min(len(game) for side in sides for game in side)
    return Population(*(np.array([game[:runs] for game in side]) for side in sides))


def draw(rng: np.random.Generator, scores: np.ndarray, seeds: int) -> np.ndarray:
    """Draws [..., seeds] from [..., runs] with replacement, so that the population's figure is the exact truth."""
    return np.take_along_axis(scores, rng.integers(scores.shape[-1], size=(*scores.shape[:-1], seeds)), -1)


def draw_equals(rng: np.random.Generator, scores: np.ndarray, *seeds: int) -> list[list[np.ndarray]]:
    """Deals one method's runs out to several. No run is dealt twice, if there are enough."""
    if sum(seeds) <= scores.shape[-1] <= 100:
        runs = rng.permuted(scores, axis=-1)
    else:
        runs = draw(rng, scores, sum(seeds))
    return [list(part) for part in np.split(runs, np.cumsum(seeds), -1)[:-1]]


# A trial gets the population on the study's games. It returns whether its event happened, or None if it cannot say.
Trial = Callable[[np.random.Generator, Population, int], bool | None]


def false_verdict(
    rng: np.random.Generator,
    population: Population,
    seeds: int,
    variants: int = 1,
    unequal: bool = False,
    rounds: bool = False,
) -> bool:
    baseline, *others = draw_equals(rng, population.theirs, 2 * seeds + 1 if unequal else seeds, *[seeds] * variants)
    looks = plan_looks(seeds) if rounds else ()
    return any(outcome(each, baseline, looks, variants)[0] in ("better", "worse") for each in others)


def covers_change(rng: np.random.Generator, population: Population, seeds: int) -> bool | None:
    ours, theirs = (draw(rng, side, seeds) for side in population)
    plan, scores = study_of(ours, theirs)
    found = judge(plan, "idea", scores, NORMALIZED)
    if found.change_low is None:
        return None
    counted = [plan.baseline.games.index(game.game) for game in found.changes]
    truth = Effects.of(population.ours[counted], population.theirs[counted], [0] * len(counted))
    return found.change_low - 1e-9 <= truth.as_change(truth.values.mean()) <= found.change_high


def finds_better(rng: np.random.Generator, population: Population, seeds: int) -> bool:
    return outcome(*(draw(rng, side, seeds) for side in population))[0] == "better"


def decides_with_seeds_needed(rng: np.random.Generator, population: Population, seeds: int) -> bool | None:
    """Goes on from an undecided study to the seeds that it asks for, and keeps the runs that it has."""
    ours, theirs = (draw(rng, side, LARGEST_STUDY * seeds) for side in population)
    plan, scores = study_of(ours[:, :seeds], theirs[:, :seeds])
    needed = judge(plan, "idea", scores, NORMALIZED).seeds_needed
    if not needed or needed > LARGEST_STUDY * seeds:
        return None
    return outcome(ours[:, :needed], theirs[:, :needed])[0] != "undecided"


def rate(trial: Trial, population: Population, games: int, seeds: int, trials: int) -> float:
    rng = np.random.default_rng([games, seeds])
    results = [trial(rng, population.on_games(rng, games), seeds) for _ in range(trials)]
    counted = [each for each in results if each is not None]
    return float(np.mean(counted)) if len(counted) >= FEWEST_TRIALS else np.nan


def by_game(scores: np.ndarray) -> list[np.ndarray]:
    """Turns [trials, games, ...] into a list with [trials, ...] for each game."""
    return list(np.moveaxis(scores, 1, 0))


def intervals(
    rng: np.random.Generator, ours: np.ndarray, theirs: np.ndarray, seeds: int
) -> Iterator[tuple[str, Interval, np.ndarray]]:
    """Yields each interval of a report with its truth, for a batch of populations [trials, games, runs]."""
    drawn = by_game(draw(rng, ours, seeds))
    for name, statistic in statistics.AGGREGATES.items():
        yield name, statistics.aggregate(name, drawn, RESAMPLES), statistic(by_game(ours))

    rival = theirs[..., :100]
    truth = statistics.improvement(by_game(ours[..., :100]), by_game(rival)).value
    studies = (by_game(draw(rng, side, seeds)) for side in (ours[..., :100], rival))
    yield "improvement", statistics.improvement(*studies), truth

    threshold = np.quantile(ours, [rng.uniform(0.05, 0.95)])
    yield "profile", statistics.profile(drawn, threshold), statistics.profile(by_game(ours), threshold).value

    # Each run keeps its own share of its score under a condition.
    pairs = np.stack([ours, ours * rng.uniform(0.4, 1, ours.shape)], -2)
    picks = rng.integers(ours.shape[-1], size=(*ours.shape[:-1], 1, seeds))
    kept = statistics.bootstrap(statistics.share_kept, by_game(np.take_along_axis(pairs, picks, -1)), RESAMPLES)
    yield "share kept", Interval(*(part[:, 1] for part in kept)), statistics.share_kept(by_game(pairs))[:, 1]


def coverages(population: Population, games: int, seeds: int, trials: int) -> dict[str, float]:
    rng = np.random.default_rng([games, seeds])
    covered: dict[str, list[bool]] = {}
    for _ in range(trials // BATCH):
        ours, theirs = np.array([population.on_games(rng, games) for _ in range(BATCH)]).swapaxes(0, 1)
        for name, (_, low, high), truth in intervals(rng, ours, theirs, seeds):
            shown = ~np.isnan(low)
            covered.setdefault(name, []).extend(((low - 1e-9 <= truth) & (truth <= high + 1e-9))[shown])
    return {name: float(np.mean(each)) for name, each in covered.items()}


def width_against_percentiles(population: Population, name: str) -> float:
    """Returns our interval's width over that of rliable's percentile bootstrap, with 10 seeds on 26 games."""
    rng, statistic, ratios = np.random.default_rng(0), statistics.AGGREGATES[name], []
    for _ in range(20):
        scores = draw(rng, population.on_games(rng, 26).ours, 10)
        redrawn = statistic(by_game(draw(rng, np.broadcast_to(scores, (2000, *scores.shape)), 10)))
        _, low, high = statistics.aggregate(name, list(scores))
        ratios.append((high - low) / np.ptp(np.percentile(redrawn, [2.5, 97.5])))
    return float(np.median(ratios))


# Each figure's trial, with the least and the most that it may be.
VERDICTS: dict[str, tuple[Trial, float, float]] = {
    "false": (false_verdict, 0, 0.06),
    "false, 4 variants": (partial(false_verdict, variants=4), 0, 0.06),
    "false, unequal seeds": (partial(false_verdict, unequal=True), 0, 0.06),
    "false, in rounds": (partial(false_verdict, rounds=True), 0, 0.06),
    "covers": (covers_change, 0.91, 1),
    "finds better": (finds_better, 0, 1),
    "seeds_needed decides": (decides_with_seeds_needed, 0, 1),
}
LEAST_COVERAGE = 0.88


def measure(name: str, population: Population, trials: int, parts: list[str]) -> int:
    """Prints the population's tables, and returns how many figures miss their bounds. Those are marked with `!`."""
    cells, tables = list(itertools.product(GAMES, SEEDS)), []

    def shown(value: float, least: float, most: float) -> str:
        return f"{value:.1%} !" if value < least or value > most else f"{value:.1%}"

    if "verdicts" in parts:
        rows = [["Games × seeds", *VERDICTS]]
        for games, seeds in cells:
            rates = (shown(rate(trial, population, games, seeds, trials), *ends) for trial, *ends in VERDICTS.values())
            rows.append([f"{games} × {seeds}", *rates])
        tables.append(("verdicts", rows))
    if "intervals" in parts:
        found = {cell: coverages(population, *cell, trials) for cell in cells}
        rows = [["Games × seeds", *found[cells[0]]]]
        for (games, seeds), rates in found.items():
            rows.append([f"{games} × {seeds}", *(shown(each, LEAST_COVERAGE, 1) for each in rates.values())])
        widths = [f"{width_against_percentiles(population, each):.2f}" for each in statistics.AGGREGATES]
        rows.append(["Width over rliable's at 26 × 10", *widths, "", "", ""])
        tables.append(("how often the other intervals cover", rows))
    for title, rows in tables:
        print(f"\n### {name}: {title}\n")
        print_table(rows)
    return sum(cell.endswith("!") for _, rows in tables for row in rows for cell in row)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", nargs="*", help="Score tables, or any other results that rlpipe report reads.")
    parser.add_argument("--pair", nargs=2, metavar=("BETTER", "WORSE"), help="Default: the last variant and the first.")
    parser.add_argument("--trials", type=int, default=2000)
    parser.add_argument("--parts", nargs="+", choices=["verdicts", "intervals"], default=["verdicts", "intervals"])
    parser.add_argument("--tables-only", action="store_true", help="Leave out the made-up scores.")
    arguments = parser.parse_args()

    populations = {path: from_table(path, arguments.pair) for path in arguments.tables}
    if not arguments.tables_only:
        rng = np.random.default_rng(0)
        populations |= {"Skewed scores": skewed(rng), "Two-peaked scores": two_peaked(rng)}
    misses = sum(measure(name, each, arguments.trials, arguments.parts) for name, each in populations.items())
    if misses:
        sys.exit(f"{misses} figures miss their bounds.")


if __name__ == "__main__":
    main()
