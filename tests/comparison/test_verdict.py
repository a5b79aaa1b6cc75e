"""`rlpipe compare` on results that exist."""

import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from matplotlib.figure import Figure
from scipy import stats

import rlpipe
from rlpipe import InputError
from rlpipe.scores.human import reference_scores
from support import cli, rows

pytestmark = pytest.mark.filterwarnings("ignore:Assumed for")

SPREAD = np.array([-0.01, 0, 0.01])


def table(games=("pong",), **variants):
    """Writes each variant's human-normalised scores, which are the same on every game."""
    lines = ["variant,game,seed,step,score"]
    for variant, scores in variants.items():
        for game in games:
            random, human = reference_scores().get(game, (0, 1))
            lines += [f"{variant},{game},{n},1000,{random + each * (human - random)}" for n, each in enumerate(scores)]
    Path("scores.csv").write_text("\n".join(lines))
    return "scores.csv"


@pytest.mark.parametrize(
    ("mine", "expected"),
    [
        (0.7 + SPREAD, "better"),
        (0.3 + SPREAD, "worse"),
        (0.505 + SPREAD, "equivalent"),
        (0.53 + SPREAD / 10, "better"),
        (0.6 + 20 * SPREAD, "undecided"),
    ],
)
def test_the_verdict_follows_from_the_interval_and_the_margin(mine, expected):
    (found,) = rlpipe.compare(table(mine=mine, baseline=0.5 + SPREAD))
    assert isinstance(found, rlpipe.Verdict)
    assert (found.variant, found.baseline, found.verdict) == ("mine", "baseline", expected)
    assert found.change_low < found.change == pytest.approx(mine.mean() / 0.5 - 1) and found.change < found.change_high
    assert found.low < found.difference == pytest.approx(mine.mean() - 0.5)
    assert (found.seeds_needed is not None) == (expected == "undecided")


def test_with_equal_spreads_the_interval_is_students_and_variants_share_the_five_percent():
    baseline = 0.5 + SPREAD
    for others, level in (
        ({}, 0.95),
        ({"paper": [0.5]}, 0.95),
        ({"b": baseline, "c": baseline, "d": baseline}, 1 - 0.05 / 4**1.75),
    ):
        found = rlpipe.compare(table(baseline=baseline, a=baseline + 0.1, **others))[0]
        expected = stats.ttest_ind(baseline + 0.1, baseline).confidence_interval(level)
        assert (found.low, found.high) == pytest.approx(tuple(expected))


def test_one_seed_is_undecided_and_has_no_interval():
    (found,) = rlpipe.compare(table(baseline=[0, 0.01], mine=[9]))
    assert (found.verdict, found.low, found.high, found.seeds_needed) == ("undecided", None, None, None)
    assert "no interval from a single seed" in str(found)


def test_the_command_prints_the_change_what_is_ruled_out_the_noise_and_the_cost():
    result = cli("compare", table(("pong", "qbert"), old=0.5 + 10 * SPREAD, new=0.58 + 10 * SPREAD))
    assert result.stdout.splitlines()[:7] == [
        "new against old: undecided after 6 runs on 2 games, at 1k steps",
        "  It scores 16% more above random play (95% interval: 11% less to 52% more), "
        "and is ahead on 2 of the 2 games.",
        "  pong +16%   qbert +16%",
        "  A gain above 52% is ruled out, and so is a loss above 11%.",
        "  Of the noise, pong supplies the most: 50%.",
        "  Going on to 24 seeds would probably settle it: 84 more runs.",
        "  This holds for these 2 games, and says little about others.",
    ]
    assert [path.name for path in Path().iterdir()] == ["scores.csv"]


def test_the_forecasts_time_is_said_to_be_of_one_run_after_another():
    (found,) = rlpipe.compare(table(("pong", "qbert"), old=0.5 + 10 * SPREAD, new=0.58 + 10 * SPREAD))
    timed = replace(found, seconds_needed=7200)
    assert "84 more runs, which take about 2 hours one at a time." in str(timed)


def test_a_table_of_means_gets_a_change_but_no_verdict():
    source = table(("pong", "qbert", "alien"), baseline=0.01 + 0.1 * SPREAD + 0.01)
    found = rlpipe.compare(source, "published:SPR")[0]
    assert (found.verdict, found.change_low, found.seeds_needed) == ("undecided", None, None) and found.change > 1


@pytest.mark.parametrize("margin", [0.05, 10, "10", "-5%", "100%", "ten%"])
def test_a_margin_that_is_no_percentage_is_refused(margin):
    with pytest.raises(InputError, match="margin: write a percentage below 100, such as 10%"):
        rlpipe.compare(table(a=SPREAD, b=SPREAD), margin=margin)


def test_the_baseline_and_the_margin_can_be_chosen():
    source = table(a=0.5 + SPREAD, b=0.505 + SPREAD)
    (found,) = rlpipe.compare(source, baseline="b", margin="0.2 %")
    assert (found.variant, found.verdict) == ("a", "undecided")
    assert 'Did you mean "b"' in cli("compare", source, "--baseline", "bb").stderr


def test_one_environment_without_a_human_score_is_compared_in_its_own_units():
    (found,) = rlpipe.compare(table(("CartPole-v1",), a=[100, 101, 102], b=[200, 201, 202]))
    assert (found.verdict, found.difference, found.normalized) == ("better", 100, False)
    (found,) = rlpipe.compare(table(("CartPole-v1", "Acrobot-v1"), a=[100, 101, 102], b=[200, 201, 202]))
    assert found.verdict == "undecided" and "cannot be averaged" in found.notes[-1]
    (found,) = rlpipe.compare(table(("CartPole-v1", "pong"), a=0.5 + SPREAD, b=1 + SPREAD))
    assert found.notes == ("It leaves out the games that have no human score: CartPole-v1.",)


def test_what_cannot_be_compared_is_refused():
    with pytest.raises(InputError, match="nothing to compare a with"):
        rlpipe.compare(table(a=SPREAD))
    assert "--jobs is for an experiment file" in cli("compare", "scores.csv", "--jobs", 2).stderr
    assert "--last is for results that exist" in cli("compare", "idea.yaml", "--last", 2).stderr
    assert "not both" in cli("compare", "idea.yaml", "scores.csv").stderr


def test_judging_loads_neither_torch_nor_matplotlib():
    program = "import rlpipe, sys; rlpipe.compare('scores.csv'); print({'torch', 'matplotlib'} & set(sys.modules))"
    table(a=SPREAD, b=SPREAD)
    assert subprocess.check_output([sys.executable, "-c", program], text=True).strip() == "set()"


def test_the_report_leads_with_the_same_verdicts_and_can_leave_out_captions(monkeypatch):
    captions = []

    def save(figure, path, **options):
        captions.extend([figure.get_supxlabel(), *(legend.get_title().get_text() for legend in figure.legends)])

    monkeypatch.setattr(Figure, "savefig", save)
    (found,) = rlpipe.compare(source := table(("pong", "qbert"), a=SPREAD, b=1 + SPREAD))
    assert cli("report", source).stdout.startswith(str(found)) and any("95%" in each for each in captions)
    (row,) = rows(Path("report/verdicts.csv"))
    assert (row["verdict"], float(row["low"]), float(row["high"])) == ("better", found.low, found.high)
    assert list(row.items())[-3:] == [
        (name, str(getattr(found, name))) for name in ("change", "change_low", "change_high")
    ]
    page = Path("report/index.html").read_text()
    assert page.index(found.headline) < page.index('src="differences.png"') < page.index("<h2>Summary")
    assert "<small>" in page and "&lt;small" not in page
    captions.clear()
    cli("report", source, "--no-captions")
    assert captions and not any("95%" in each or "games" in each for each in captions)


@pytest.mark.parametrize("flags", [["--without=pong,MsPacman"], ["--without=Pong", "--without=ms pacman,"]])
def test_a_verdict_without_some_games_is_that_of_the_other_games(flags):
    scores = {"baseline": SPREAD, "mine": 1 + 2 * SPREAD}
    expected = cli("compare", table(("boxing", "qbert"), **scores)).stdout
    result = cli("compare", table(("boxing", "ms_pacman", "pong", "qbert"), **scores), *flags)
    assert result.stdout == expected and "on 2 games" in expected
    assert "Left out by --without: ms_pacman; pong." in result.stderr


def test_a_report_names_the_games_that_it_was_told_to_leave_out():
    with pytest.warns(UserWarning, match="Left out by --without: pong"):
        page = rlpipe.report(table(("pong", "qbert"), a=SPREAD, b=1 + SPREAD), without="pong")
    assert "Left out by --without: pong" in page.read_text()
    assert {row["game"] for row in rows(page.with_name("scores.csv"))} == {"qbert"}


@pytest.mark.parametrize(
    ("without", "message"),
    [("pnog", 'Did you mean "pong"'), ("boxing", 'no run has played "boxing"'), (["pong", "qbert"], "leaves no game")],
)
def test_leaving_out_a_game_that_is_not_there_or_every_game_is_refused(without, message):
    with pytest.raises(InputError, match=message):
        rlpipe.compare(table(("pong", "qbert"), a=SPREAD, b=1 + SPREAD), without=without)
