"""`rlpipe compare` on results that exist."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from matplotlib.figure import Figure
from scipy import stats

import rlpipe
from rlpipe import InputError
from rlpipe.results.human import reference_scores
from rlpipe.results.looks import ALPHA, plan_looks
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


def test_the_command_prints_the_difference_the_cost_and_each_game():
    result = cli("compare", table(("pong", "qbert"), old=0.5 + 10 * SPREAD, new=0.58 + 10 * SPREAD))
    assert result.stdout.splitlines()[:5] == [
        "new against old: undecided after 3 seeds on 2 games",
        "  difference +0.08 human-normalised, 95% interval -0.05 to +0.21",
        "  About 16 seeds would settle a difference of this size: 52 more runs.",
        "  pong +0.08 (-0.15 to +0.31)   qbert +0.08 (-0.15 to +0.31)",
        "  This holds for these 2 games, and says little about others.",
    ]
    assert [path.name for path in Path().iterdir()] == ["scores.csv"]


def test_the_baseline_and_the_margin_can_be_chosen():
    source = table(a=0.5 + SPREAD, b=0.505 + SPREAD)
    (found,) = rlpipe.compare(source, baseline="b", margin=0.001)
    assert (found.variant, found.verdict) == ("a", "undecided")
    assert 'Did you mean "b"' in cli("compare", source, "--baseline", "bb").stderr


def test_one_environment_without_a_human_score_is_compared_in_its_own_units():
    (found,) = rlpipe.compare(table(("CartPole-v1",), a=[100, 101, 102], b=[200, 201, 202]))
    assert (found.verdict, found.difference, found.normalized) == ("better", 100, False)
    (found,) = rlpipe.compare(table(("CartPole-v1", "Acrobot-v1"), a=[100, 101, 102], b=[200, 201, 202]))
    assert found.verdict == "undecided" and "cannot be averaged" in found.notes[-1]
    (found,) = rlpipe.compare(table(("CartPole-v1", "pong"), a=SPREAD, b=1 + SPREAD))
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
    page = Path("report/index.html").read_text()
    assert page.index(found.headline) < page.index('src="differences.png"') < page.index("<h2>Summary")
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


@pytest.mark.parametrize("max_seeds", [2, 3, 4, 5, 6, 10, 20, 100])
@pytest.mark.parametrize("have", [0, 1, 3, 7])
def test_the_looks_of_a_study_share_the_five_percent(max_seeds, have):
    looks = plan_looks(max_seeds, have)
    counts = [look.seeds for look in looks]
    assert sum(look.alpha for look in looks) == pytest.approx(ALPHA, abs=1e-5)
    assert counts == sorted(set(counts)) and counts[0] >= max(2, have) and counts[-1] == max(max_seeds, have)


def test_looks_that_were_taken_stay_when_the_study_grows():
    looks = plan_looks(10)
    assert [look.seeds for look in looks] == [3, 5, 10]
    assert plan_looks(20, 10, looks) == [*looks, (20, 0.005)]
    early = plan_looks(20, 3, looks)
    assert early[0] == looks[0] and sum(look.alpha for look in early) == pytest.approx(ALPHA, abs=1e-5)
