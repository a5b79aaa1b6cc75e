import re
from pathlib import Path

import numpy as np
import pytest
from matplotlib.figure import Figure
from scipy import stats

import rlpipe
from rlpipe import InputError
from rlpipe.comparison.study import Study
from rlpipe.reports.caveats import caveats
from rlpipe.reports.methods import Methods
from rlpipe.reports.page import Contents, render_page
from rlpipe.reports.summaries import estimate, game_table, overview
from rlpipe.scores import statistics
from rlpipe.scores.human import reference_scores
from rlpipe.sources.run import Run
from support import cli, rows

SCORES = [np.array([0.0, 0.2, 0.4]), np.array([0.5, 1.5, 1.0]), np.array([9.0, 0.6, 3.0])]


def test_aggregates_have_the_values_worked_from_their_definitions():
    found = {name: statistic(SCORES) for name, statistic in statistics.AGGREGATES.items()}
    assert found == pytest.approx({"iqm": 4.0 / 5, "median": 1.0, "mean": 1.8, "optimality_gap": 3.3 / 9})
    assert found["iqm"] == pytest.approx(stats.trim_mean(np.concatenate(SCORES), 0.25))
    assert statistics.profile(SCORES, np.array([0, 1])).value == pytest.approx([8 / 9, 3 / 9])


def test_aggregates_are_rliables():
    """The expected values are what rliable 1.2.0 makes of this table of 7 seeds on 5 games."""
    positions = np.arange(35.0).reshape(7, 5)
    ours = list((np.sin(positions) ** 2 * [0.3, 1, 2, 0.6, 5]).round(2).T)
    theirs = list((np.cos(positions) ** 2 * [0.3, 1, 1, 0.6, 2]).round(2).T)
    found = [statistics.aggregate(name, ours).value for name in ("iqm", "median", "mean", "optimality_gap")]
    assert found == pytest.approx([0.4831579, 0.4728571, 0.8654286, 0.5002857])
    assert statistics.improvement(ours, theirs).value == pytest.approx(0.5775510)


def test_improvement_is_the_mean_of_mann_whitneys_u():
    baseline = [np.array([0.2, 0.1]), np.array([2.0]), np.array([0.6, 0.6, 5])]
    expected = np.mean(
        [stats.mannwhitneyu(x, y).statistic / len(x) / len(y) for x, y in zip(SCORES, baseline, strict=True)]
    )
    assert statistics.improvement(SCORES, baseline).value == pytest.approx(expected)


def test_atari_5_follows_its_formula():
    scores = [np.array([score]) for score in (0.09, -3, 0.99, 0, 9.99)]
    assert statistics.atari_5(scores) == pytest.approx((10 ** (0.3820 + 2 * 0.3108 + 3 * 0.0805) - 1) / 100)


def test_the_bootstrap_redraws_seeds_within_games_and_has_the_textbook_width():
    assert statistics.bootstrap(statistics.mean, [np.zeros(3), np.full(2, 8.0)]) == (4, 4, 4)
    games = list(np.random.default_rng(0).normal(size=(4, 100)))
    _, low, high = statistics.bootstrap(statistics.mean, games)
    assert high - low == pytest.approx(2 * 1.96 * np.sqrt(np.var(games, axis=1).mean() / 400), rel=0.08)


def run(variant="a", game="pong", seed=1, end=1000, budget=1000, protocol="classic"):
    steps = np.arange(10, end + 1, 10.0)
    return Run(variant, game, seed, {"step": steps, "score": steps}, end, Path(), "", budget, protocol)


@pytest.mark.parametrize(
    ("runs", "expected"),
    [
        ([], []),
        ([run(seed=3), run("b"), run("b", seed=3)], ["Missing seeds: b on pong has 2 of 3 (no seed 2)."]),
        ([run("b")], ["One seed for each game, so the aggregates have no intervals for: b."]),
        ([run(seed=3, end=500)], ["Left out as unfinished: a/pong/seed-3 (500 of 1k steps)"]),
        (
            [run(seed=3, end=2000, budget=2000)],
            ["Unequal budgets (pass --steps to compare at one): a: 1k steps; a/pong/seed-3: 2k steps"],
        ),
        ([run(seed=3, protocol="sticky")], ["Mixed protocols: a: classic; a/pong/seed-3: sticky"]),
        ([run(game="tetris", seed=seed) for seed in (1, 2)], ["No human score, so left out of the aggregates: tetris"]),
        (
            [run("b", "qbert", seed) for seed in (1, 2)],
            ["Games are left out of the aggregates, for want of runs of: b on pong; a on qbert"],
        ),
    ],
)
def test_nothing_is_dropped_or_mixed_silently(runs, expected):
    found = caveats(Study([run(), run(seed=2), *runs]))
    assert len(found) == len(expected) and all(map(str.startswith, found, expected))


def test_games_that_lack_the_same_seeds_are_named_together():
    seeds = {"a": (1, 2, 3), "b": (1, 2)}
    runs = [run(variant, game, seed) for variant in seeds for game in ("pong", "qbert") for seed in seeds[variant]]
    assert caveats(Study(runs)) == ["Missing seeds: b on pong, qbert has 2 of 3 (no seed 3)."]


def test_the_final_score_is_the_mean_of_the_last_games_within_the_budget():
    assert Study([run()], last=3).raw("a", "pong") == [990]
    assert Study([run(end=600)], steps=505, last=3).raw("a", "pong") == [490]
    with pytest.raises(InputError, match="pass --steps"):
        Study([run(end=600)])


def test_a_report_has_every_part_and_labels_stay_text():
    label, lines = "=A_1 $5 & 9% <b>", ["variant,game,seed,step,score"]
    for variant, level in ((label, 1), ("base", 0)):
        for game in statistics.ATARI_5:
            lines += [
                f"{variant},{game},{seed},{step},{reference_scores()[game][level]}"
                for seed in (1, 2)
                for step in (5, 10)
            ]
    Path("scores.csv").write_text("\n".join(lines))
    assert (
        'Did you mean "base"' in cli("report", "scores.csv", "--baseline", "bas").stderr and not Path("report").exists()
    )
    assert cli("report", "scores.csv", "--baseline", "base", "--last", 2).stderr == ""

    out = Path("report")
    assert (out / "summary.csv").read_text().startswith("variant,metric,value,low,high\n")
    summary = {
        (row["variant"], row["metric"]): float(row["value"])
        for row in rows(out / "summary.csv") + rows(out / "comparisons.csv")
    }
    assert [summary[f"'{label}", metric] for metric in ("iqm", "median", "mean", "optimality_gap", "improvement")] == [
        1,
        1,
        1,
        0,
        1,
    ]
    assert (summary["base", "iqm"], summary["base", "optimality_gap"], summary["base", "atari_5"]) == (0, 1, 0)
    assert r"Game & =A\_1 \$5 \& 9\% \textless{}b\textgreater{} & base & Random" in (out / "games.tex").read_text()
    assert r"| Game | =A\_1 \$5 \& 9% \<b\> | base |" in " ".join((out / "games.md").read_text().split())
    page = (out / "index.html").read_text()
    assert "mean of the last 2 whole" in page and "9% <b>" not in page
    for name in ("differences", "aggregates", "improvement", "profiles", "iqm", "curves"):
        assert f'src="{name}.png"' in page and (out / f"{name}.png").exists() and (out / f"{name}.pdf").exists()
    assert set(rlpipe.load_results(out / "scores.csv")["variant"]) == {label, "base"}


def test_a_papers_final_scores_stand_beside_logs_of_games(monkeypatch):
    legends, save = {}, Figure.savefig
    monkeypatch.setattr(Figure, "savefig", lambda *a, **k: legends.update(dict.fromkeys(a[0].legends)) or save(*a, **k))
    logged = "".join(f"ours,pong,{seed},{step},{step / 100}\n" for seed in (1, 2) for step in range(100, 1001, 100))
    Path("scores.csv").write_text(f"variant,game,seed,step,score\n{logged}paper,pong,1,1000,-3\n")
    result = cli("report", "scores.csv", "--last", "2", "-o", "tables")
    assert "taken as it is: paper." in result.stderr and "Fewer than" not in result.stderr
    assert [row["score"] for row in rows(Path("tables/scores.csv"))] == ["9.5", "9.5", "-3.0"]
    keys = [legend.legend_handles for legend in legends]
    # In the profiles both are lines. Against steps, the paper's score is a dot, and so is its key.
    styles = sorted([key.get_linestyle() for key in each[:2]] for each in keys)
    assert styles == [["-", "-"], ["-", "None"], ["-", "None"]]


def test_a_games_scores_have_the_same_decimals_and_stand_beside_random_and_human_play():
    study = Study([run(), run("b", end=500, budget=500), run("b", "qbert", end=500, budget=500)], last=1)
    assert game_table(study) == [
        ["Game", "a", "b", "Random", "Human"],
        ["Pong", "1000.0 (1)", "500.0 (1)", "-20.7", "14.6"],
        ["Qbert", "-", "500.00 (1)", "163.9", "13455.0"],
    ]


def test_one_seed_is_shown_without_an_interval():
    study = Study([run(), run(seed=2, end=2000, budget=2000), run("b")])
    _, (_, *repeated), (_, *single) = overview(study, estimate(study)[0])
    assert "[" in repeated[0] and not any("[" in cell for cell in single)


def test_each_figure_states_its_games_and_covers_those():
    cells = [(variant, game) for variant in "abc" for game in ("pong", "qbert", "tetris") if variant + game != "cqbert"]
    runs = [
        run(variant, game, end=1100 if variant + game == "btetris" else 1000, budget=None) for variant, game in cells
    ]
    study = Study(runs, baseline="a")
    assert estimate(study)[1]["improvement"]["b"].value == (0.5 + 1) / 2
    page = render_page(
        study, Methods(study), Contents([], [["Variant"]], [["Game"]], ["aggregates", "improvement", "curves"], [])
    )
    assert re.findall(r"Covers (.*?)\.", page) == [
        "1 game: Pong",
        "2 games: Pong, Tetris",
        "3 games: Pong, Qbert, Tetris",
    ]
