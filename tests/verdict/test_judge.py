"""The verdict on plain scores. Unless a test says otherwise, random play scores 0 and a human 1,000."""

import math
import subprocess
import sys

import numpy as np
import pytest
from scipy import stats

from rlpipe.verdict import Arm, Plan, Reference, RunKey, judge, next_runs, plan_looks
from rlpipe.verdict.power import smallest_change

STEADY = np.array([98.0, 100, 102])
MANY = 100 * np.exp(0.15 * stats.norm.ppf((np.arange(32) + 0.5) / 32))
REFERENCES = {f"game{number}": Reference(0, 1000) for number in range(26)}


def verdict(ours, theirs, references=REFERENCES, **terms):
    """Takes each game's scores."""
    games = tuple(f"game{number}" for number in range(len(ours)))
    scores = {
        name: {game: dict(enumerate(runs)) for game, runs in zip(games, side, strict=True)}
        for name, side in (("mine", ours), ("baseline", theirs))
    }
    return judge(Plan(Arm("baseline", games), (Arm("mine", games),), **terms), "mine", scores, references)


@pytest.mark.parametrize("factor", [0.1, 0.6, 1.3, 4])
def test_the_change_is_that_of_the_score_above_random_play_whatever_a_games_scale(factor):
    references = {"game0": Reference(-21, 15), "game1": Reference(5000, 90_000)}
    baseline = [-21 + STEADY / 10, 5000 + STEADY * 50]
    found = verdict([-21 + factor * STEADY / 10, 5000 + factor * STEADY * 50], baseline, references)
    assert found.change == pytest.approx(factor - 1, abs=1e-3) and found.verdict == (
        "better" if factor > 1 else "worse"
    )
    assert [game.change for game in found.changes] == pytest.approx([factor - 1] * 2)


def test_on_one_game_with_equal_spreads_the_interval_is_students_on_the_floored_log_scores():
    found = verdict([STEADY], [STEADY[::-1]])
    logs = np.log(STEADY + 10)
    low = stats.ttest_ind(logs, logs).confidence_interval().low
    assert found.change_low == pytest.approx(1.1 * math.exp(low) - 0.1 - 1, rel=1e-3)


def test_a_large_gain_on_one_game_does_not_outweigh_a_loss_on_all_others():
    found = verdict([*[0.62 * STEADY] * 25, 3 * 50 * STEADY], [*[STEADY] * 25, 50 * STEADY])
    assert found.verdict == "worse" and found.difference > 0 and "behind on 25 of the 26 games" in str(found)


def test_one_game_cannot_carry_a_verdict_against_the_others():
    found = verdict([*[0.8 * STEADY] * 4, 30 * STEADY], [STEADY] * 5)
    assert found.verdict == "undecided" and "rests on game4 alone. Without it, the variant is worse" in str(found)


@pytest.mark.parametrize(("gain", "loss"), [(1.51, 0.51), (1.5, 1 / 1.5)])
def test_opposite_effects_are_never_equivalent_and_their_games_are_named(gain, loss):
    found = verdict([gain * STEADY, loss * STEADY], [STEADY] * 2)
    assert found.verdict == "undecided" and "it gains on game0, and loses on game1" in str(found)


def test_opposite_effects_that_no_single_game_shows_clearly_are_not_equivalent():
    runs = MANY[[4, 12, 19, 27]]
    found = verdict([1.25 * runs, runs / 1.25] * 4, [MANY] * 8, margin=0.15)
    assert -0.15 < found.change_low < found.change_high < 0.15
    assert found.verdict == "undecided" and "gains on game0, game2, game4, game6" in str(found)
    assert verdict([runs] * 8, [MANY] * 8, margin=0.15).verdict == "equivalent"


@pytest.mark.parametrize(("baseline", "expected"), [(480, "worse"), (180, "undecided")])
def test_a_blind_agent_is_worse_only_where_the_baseline_has_learned(baseline, expected):
    found = verdict([STEADY + 64], [STEADY + baseline - 100], {"game0": Reference(163.9, 13_455)})
    assert found.verdict == expected
    assert ("The baseline is no better than random play" in str(found)) == (expected == "undecided")


@pytest.mark.parametrize(("scores", "references"), [(0, REFERENCES), (0, {}), (-200, {}), (500, REFERENCES)])
def test_scores_that_are_all_equal_are_undecided(scores, references):
    assert verdict([np.full(3, scores)], [np.full(3, scores)], references).verdict == "undecided"


def test_two_seeds_that_happen_to_agree_on_each_side_decide_nothing():
    assert verdict([np.full(2, 100)], [np.zeros(2)]).verdict == "undecided"


def test_learning_where_the_baseline_does_not_is_better():
    found = verdict([STEADY], [np.zeros(3)])
    assert (found.verdict, found.change) == ("better", math.inf) and "It scores where the baseline does not" in str(
        found
    )


def test_a_game_that_nobody_learns_is_left_out_and_does_not_dilute_the_change():
    found = verdict([STEADY / 2, np.zeros(3)], [STEADY, np.zeros(3)])
    assert found.change == pytest.approx(-0.5) and "no run is better than random play: game1" in found.notes[0]


def test_a_baseline_that_has_not_learned_most_games_is_equivalent_to_nothing():
    scores = [STEADY, np.zeros(3), np.zeros(3)]
    assert verdict(scores, scores).verdict == "undecided"
    scores = [STEADY, STEADY, np.zeros(3)]
    assert verdict(scores, scores).verdict == "equivalent"


def test_scores_without_a_zero_change_by_a_share_of_the_baselines_mean():
    found = verdict([-STEADY - 50], [-STEADY - 100], {})
    assert (found.verdict, found.change, found.difference) == ("better", 0.25, 50)
    assert verdict([-STEADY - 102], [-STEADY - 100], {}).verdict == "equivalent"


def test_one_run_on_each_game_decides_a_large_change_but_not_two_collapses_and_never_equivalence():
    def one_each(*scores):
        return verdict([np.array([score]) for score in scores], [MANY] * 8, margin=0.5).verdict

    assert one_each(*[60] * 8) == one_each(*[35] * 4, *[100] * 4) == "worse"
    assert one_each(0, 0, *[100] * 6) == one_each(*[100] * 8) == "undecided"


def test_more_runs_of_the_baseline_narrow_the_interval_of_two_runs():
    few, many = (verdict([np.array([60.0, 64])], [baseline]) for baseline in (MANY[[7, 24]], MANY))
    assert few.change_low < many.change_low and many.change_high < few.change_high


def test_one_run_on_one_game_has_no_interval():
    found = verdict([np.array([5.0])], [MANY])
    assert (found.verdict, found.change_low) == ("undecided", None)


def test_a_forecast_that_is_far_off_gives_no_number():
    found = verdict([MANY[[1, 30]]] * 3, [MANY[[1, 30]]] * 3, margin=0.02)
    assert found.seeds_needed > 100 and "Even 8 times the seeds might not settle it." in found.details


def test_a_change_halfway_to_the_margin_is_soon_settled_one_way_or_the_other():
    def study(seeds):
        runs = 100 * np.exp(0.25 * stats.norm.ppf((np.arange(seeds) + 0.5) / seeds))
        return verdict([0.93 * runs] * 8, [100 * (MANY / 100) ** (0.25 / 0.15)] * 8, margin=0.15)

    first = study(3)
    assert first.verdict == "undecided" and first.seeds_needed <= 12
    assert study(first.seeds_needed).verdict != "undecided"


def test_the_forecast_does_not_count_on_equivalence_where_the_games_disagree():
    runs = MANY[[4, 12, 19, 27]]
    agreeing = verdict([runs] * 4, [MANY] * 4, margin=0.05)
    disagreeing = verdict([1.5 * runs, runs / 1.5] * 2, [MANY] * 4, margin=0.05)
    assert agreeing.seeds_needed < disagreeing.seeds_needed


def rounds(ours, theirs, **terms):
    """Plays a study in rounds, on functions of the seed. Returns its verdict, and the runs of each round."""
    games = tuple(terms.pop("games", ["game0"]))
    plan = Plan(Arm("baseline", games), (Arm("mine", games),), **terms)
    scores = {name: {game: {} for game in games} for name in ("mine", "baseline")}
    asked = []
    while runs := next_runs(plan, "mine", scores, {} if len(games) == 1 else REFERENCES):
        asked.append(runs)
        for variant, game, seed in runs:
            scores[variant][game][seed] = (ours if variant == "mine" else theirs)(seed)
    return judge(plan, "mine", scores, {} if len(games) == 1 else REFERENCES), asked


def test_a_large_and_noisy_effect_stops_early():
    learned = [180, 420, 290, 350, 150, 500, 260, 310, 220, 380]
    found, asked = rounds(learned.__getitem__, lambda seed: 21 + seed % 3, seeds=tuple(range(10)), looks=plan_looks(10))
    assert found.verdict == "better" and sum(map(len, asked)) <= 10


def test_every_look_takes_all_known_runs_of_the_baseline_and_trains_no_more():
    games = ["game0", "game1"]
    terms = {"seeds": (1, 2, 3, 4), "looks": plan_looks(4, from_one_seed=True), "margin": 0.01}
    known = dict.fromkeys(games, tuple(range(10, 16)))
    found, asked = rounds(lambda seed: 100, lambda seed: MANY[seed * 5 % 32], games=games, known=known, **terms)
    assert (found.verdict, found.runs, found.baseline_runs, found.look) == ("undecided", 8, 12, 3)
    assert asked[1] == [RunKey("mine", game, 2) for game in games] and len(asked[2]) == 4


def test_the_smallest_change_is_found_four_times_in_five():
    games = tuple(REFERENCES)[:8]
    plan = Plan(Arm("baseline", games), (Arm("mine", games),), looks=plan_looks(4, 4))
    loss, gain = smallest_change(plan, dict.fromkeys(games, MANY), REFERENCES)
    rng = np.random.default_rng(0)
    found = [verdict(rng.choice(MANY, (8, 4)) * (1 + loss), rng.choice(MANY, (8, 32))).verdict for _ in range(200)]
    assert loss < 0 < gain and 0.68 <= found.count("worse") / 200 <= 0.9


def test_the_package_loads_no_other_library_and_none_of_the_pipeline():
    program = "import rlpipe.verdict.history, sys; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", program], text=True).split()
    ours = {name for name in modules if name.startswith("rlpipe.") and not name.startswith("rlpipe.verdict")}
    assert ours == {"rlpipe.formatting"} and not {"pydantic", "torch", "matplotlib"} & set(modules)
