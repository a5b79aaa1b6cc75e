"""A small seeded part of benchmarks/calibration.py. The bounds leave room for the noise of so few trials."""

from functools import partial

import numpy as np
import pytest

from rlpipe.scores import statistics
from rlpipe.verdict.interval import Interval
from support import ROOT

TRIALS = 400


@pytest.fixture
def calibration(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "benchmarks")
    import calibration

    return calibration


@pytest.fixture(params=["skewed", "two_peaked"])
def population(request, calibration):
    return getattr(calibration, request.param)(np.random.default_rng(0))


@pytest.mark.parametrize(
    ("games", "seeds", "study"),
    [(1, 3, {}), (5, 2, {}), (2, 3, {"variants": 4}), (1, 2, {"unequal": True}), (2, 10, {"rounds": True})],
)
def test_equal_agents_are_rarely_told_apart(calibration, population, games, seeds, study):
    assert calibration.rate(partial(calibration.false_verdict, **study), population, games, seeds, TRIALS) <= 0.07


def test_the_interval_covers_the_change_and_is_narrow_enough_to_find_it(calibration, population):
    assert calibration.rate(calibration.covers_change, population, 2, 3, TRIALS) >= 0.9
    assert calibration.rate(calibration.finds_better, population, 26, 10, 100) >= 0.7


def test_the_seeds_needed_decide_most_studies(calibration, population):
    assert calibration.rate(calibration.decides_with_seeds_needed, population, 5, 5, 500) >= 0.7


@pytest.mark.parametrize(
    ("row", "least", "most"),
    [
        ("The same, from 10% to 70% by game", 0.8, 1),
        ("A loss of 25% is found by 16 runs", 0.88, 1),
        ("A loss of 12% is found by 32 runs", 0.8, 1),
        ("Equal methods are called `equivalent`", 0.7, 1),
        ("Equal methods are called `better` or `worse`", 0, 0.05),
        ("The same, where the idea is twice as noisy", 0, 0.13),
        ("The same, where one run in ten collapses", 0, 0.13),
        ("A loss of the margin's size is called `equivalent`", 0, 0.05),
    ],
)
def test_the_screens_plan_on_runs_that_spread_by_18_percent(calibration, row, least, most):
    import screen_power

    runs = np.random.default_rng(0).lognormal(0, 0.18, (8, 200))
    assert least <= screen_power.rate(runs, row, 200) <= most


@pytest.mark.parametrize(("games", "seeds"), [(1, 3), (5, 2)])
def test_every_other_interval_covers_its_truth(calibration, population, games, seeds):
    assert min(calibration.coverages(population, games, seeds, TRIALS).values()) >= 0.86


def test_with_many_seeds_and_games_the_iqms_interval_is_about_rliables(calibration, population):
    assert 0.95 < calibration.width_against_percentiles(population, "iqm") < 1.15


def test_the_percentile_bootstrap_would_fail_these_tests(calibration, population, monkeypatch):
    def percentiles(statistic, scores, resamples):
        rng = np.random.default_rng(0)
        redrawn = [calibration.draw(rng, np.broadcast_to(game, (resamples, *game.shape)), 3) for game in scores]
        return Interval(statistic(scores), *np.percentile(statistic(redrawn), [2.5, 97.5], axis=0))

    monkeypatch.setattr(statistics, "bootstrap", percentiles)
    assert calibration.coverages(population, 1, 3, TRIALS)["iqm"] < 0.8
