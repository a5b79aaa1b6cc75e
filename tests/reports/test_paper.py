"""Published scores, robustness, and figures and tables that go into a paper as they are."""

import csv
import json
import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
from matplotlib.figure import Figure

import rlpipe
from rlpipe import InputError, tables
from rlpipe.comparison.study import Study
from rlpipe.config.experiment import read_experiment
from rlpipe.config.games import SUITES
from rlpipe.plots.smoothing import Curve, smooth_to_final_score
from rlpipe.reports import summaries
from rlpipe.reports.caveats import caveats
from rlpipe.reports.methods import Methods
from rlpipe.reports.robustness import measure_robustness
from rlpipe.scores.human import reference_scores
from rlpipe.scores.statistics import ATARI_5
from rlpipe.sources.load import read_sources
from support import ROOT, cli, rows

RANDOM, HUMAN = reference_scores()["pong"]
DOPAMINE = ROOT.parent / "shared/data/dopamine/final_scores.csv"


def write_run(variant, seed=1, lr=1e-3, **evaluations):
    """A finished run of Pong that scores -10 in training. Evaluations are human-normalised."""
    (folder := Path(f"study/{variant}/pong/seed-{seed}")).mkdir(parents=True)
    config = read_experiment({"env": {"game": "pong"}, "learner": {"lr": lr}})[0].config.model_dump(mode="json")
    record = {"format": 1, "state": "finished", "game": "pong", "steps": 100_000, "checkpoint_step": 100_096}
    record |= {"protocol": "classic", "settings": config, "versions": {"rlpipe": "9.9"}, "git_commit": "abc123-dirty"}
    (folder / "run.json").write_text(json.dumps(record))
    (folder / "episodes.csv").write_text("step,score\n" + "".join(f"{n}0000,-10\n" for n in range(1, 11)))
    entries = [
        {"step": 100_096, "condition": name, "protocol": "classic", "scores": [RANDOM + level * (HUMAN - RANDOM)] * 2}
        for name, level in evaluations.items()
    ]
    (folder / "eval.json").write_text(json.dumps(entries))
    return folder


@pytest.fixture
def drawn(monkeypatch):
    figures = []
    monkeypatch.setattr(Figure, "savefig", lambda self, *args, **options: figures.append(self))
    return figures


def test_the_suites_are_the_games_of_their_tables():
    assert SUITES["atari57"] == list(reference_scores()) and SUITES["atari5"] == list(ATARI_5)
    assert SUITES["atari100k"] == rlpipe.load_results("published:SPR")["game"].tolist()


@pytest.mark.parametrize(("name", "iqm"), [("PPO@1M", 0.51), ("rainbow@500000", 0.63), ("DrQ(ε)", 0.32), ("BBF", 1.13)])
def test_published_means_have_their_known_iqm_and_no_interval(name, iqm):
    study = Study(read_sources([f"published:{name}"]))
    (found,) = summaries.estimate(study)[0]["iqm"].values()
    assert found.value == pytest.approx(iqm, abs=0.005) and np.isnan([found.low, found.high]).all()
    assert "not the IQM over runs" in caveats(study)[0]


def test_a_published_preset_is_reported_as_its_runs():
    study = Study(read_sources(["published:sprint2"]))
    iqm = summaries.estimate(study)[0]["iqm"]
    (row,) = csv.DictReader(summaries.estimates_csv(study, {"iqm": iqm}).splitlines())
    assert [float(row[key]) for key in ("low", "value", "high")] == pytest.approx([0.45, 0.75, 1.05], abs=0.005)
    assert not study.means


def test_one_seed_leaves_the_ends_of_the_interval_empty():
    study = Study([run for run in read_sources(["published:sprint2"]) if run.seed == 61])
    iqm = summaries.estimate(study)[0]["iqm"]
    (row,) = csv.DictReader(summaries.estimates_csv(study, {"iqm": iqm}).splitlines())
    assert float(row["value"]) == pytest.approx(0.760, abs=0.005) and row["low"] == row["high"] == ""


@pytest.mark.parametrize(
    ("name", "message"),
    [("PPO", "published:PPO@100k, published:PPO@500k"), ("SPR@1M", "from published:SPR@100k"), ("x", "BBF, C51, DER")],
)
def test_an_unclear_name_lists_the_choices(name, message):
    with pytest.raises(InputError, match=message):
        rlpipe.load_results(f"published:{name}")


@pytest.mark.skipif(not DOPAMINE.exists(), reason="needs Dopamine's final scores")
def test_dopamines_aggregates_are_rliables():
    expected = {
        "DQN": [0.754299, 0.653457, 2.844804, 0.414188],
        "C51": [1.276498, 1.092327, 7.699198, 0.275295],
        "Rainbow": [1.692612, 1.472423, 9.119596, 0.217866],
        "IQN": [1.756614, 1.288007, 8.866326, 0.207371],
    }  # rliable 1.2's
    found = summaries.estimate(Study(read_sources([str(DOPAMINE)])))[0]
    for name, values in expected.items():
        assert [each[name].value for each in found.values()] == pytest.approx(values, abs=1e-6)


def test_a_comparison_with_published_scores_names_each_way_in_which_it_is_unlike():
    write_run("a", default=0.5)

    def warnings(source, **options):
        return " ".join(caveats(Study(read_sources(["study", f"published:{source}"]), last=5, **options)))

    assert not re.search("Unequal|Mixed|left out", warnings("SPR", condition="default"))
    assert "a: training episodes; SPR: evaluation episodes" in warnings("SPR")
    assert all(part in warnings("DQN", steps=50_000) for part in ("a: 50k steps; DQN: 50M steps", "DQN: sticky"))


def test_the_share_kept_is_of_the_score_above_random_and_pairs_each_runs_scores():
    for seed, level in enumerate((0.2, 0.4, 0.9)):
        write_run("a", seed, default=level, noisy=level / 4)
        write_run("lost", seed, default=-0.001, noisy=0)
    write_run("a", 9, default=5)
    robustness = measure_robustness(Study(read_sources(["study"]), condition="default"))
    assert robustness.kept["noisy"]["a"] == pytest.approx((0.25, 0.25, 0.25))
    assert np.isnan(robustness.kept["noisy"]["lost"].value)
    assert robustness.caveats[0] == 'Not played under "noisy": a/pong/seed-9.'
    assert robustness.caveats[1].endswith(": lost.")


def test_a_report_goes_by_the_fullest_evaluation_of_the_last_checkpoint():
    entries = [
        (100_096, "classic", [1, 3]),
        (100_096, "classic", [9]),
        (50, "classic", [7] * 5),
        (100_096, "sticky", [5] * 3),
    ]
    old = [dict(zip(("step", "protocol", "scores"), entry, strict=True)) for entry in entries]
    (write_run("a") / "eval.json").write_text(json.dumps(old), encoding="utf-8-sig")
    scores = [
        Study(read_sources(["study"]), condition=name).raw("a", "pong") for name in ("default", "protocol=sticky")
    ]
    assert scores == [2, 5]


def test_the_report_has_every_setting_of_every_variant_and_what_made_them():
    write_run("base"), write_run("fast", 1, lr=0.5), write_run("fast", 2, lr=0.5)
    methods = Methods(Study(read_sources(["study", "published:SPR"])))
    _, _, fast, spr = methods.table()
    assert fast[1:4] == ["learner.lr: 0.001 → 0.5", "1, 2", "100k"] and "Agarwal" in spr[4]
    cells = {row[0]: row[1:] for table in methods.settings for row in table}
    assert cells["learner.lr"] == ["0.001", "0.5"] and cells["runs"] == ["1", "2"]
    assert cells["protocol"] == ["classic"] * 2 and cells["rlpipe"] == ["9.9"] * 2
    assert cells["commit"] == ["abc123 with uncommitted changes"] * 2


def test_the_table_of_settings_has_all_that_sprint_does_besides_ppo():
    tables = Methods(Study(read_sources([str(ROOT / "tests/fixtures/evaluated")]))).settings
    cells = {row[0]: row[1] for table in tables for row in table}
    assert cells["learner.optimizer.type"] == "muon" and cells["learner.normalize_values"] == "true"
    assert float(cells["learner.inverse_weight"]) > 0 and cells["warm-up steps, besides those"].startswith("2048")
    assert "hours" in cells["training time, in all"] or "minutes" in cells["training time, in all"]


def latex_table(label):
    for seed, offset in enumerate((-0.01, 0, 0.01)):
        for name, level in ((label, 1), ("close", 0.995), ("low", 0.5)):
            write_run(name, seed, default=level + offset)
    study = Study(read_sources(["study"]), condition="default")
    overview = summaries.overview(study, summaries.estimate(study)[0])
    settings = [tables.as_latex_list(*part) for part in Methods(study).appendix()]
    return "\n".join([tables.as_latex(summaries.game_table(study), summaries.transposed(overview)[1:]), *settings])


def test_bold_marks_all_that_cannot_be_told_from_the_best():
    table = {line.split(" & ")[0]: line.split(" & ")[1:4] for line in latex_table("best").splitlines()}
    for row in ("Pong", "IQM", "Mean", "Optimality gap"):
        assert [cell.startswith(r"\textbf") for cell in table[row]] == [True, True, False]


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs LaTeX")
@pytest.mark.parametrize("packages", ["booktabs", "booktabs,graphicx"])
def test_the_latex_table_compiles(packages):
    table = latex_table("[a]_1 & 5% λ=$x^2~é #{")
    Path("paper.tex").write_text(
        rf"\documentclass{{article}}\usepackage{{{packages}}}\begin{{document}}{table}\end{{document}}"
    )
    assert subprocess.run(["pdflatex", "-halt-on-error", "paper.tex"], capture_output=True).returncode == 0


def test_games_that_end_in_bursts_give_a_ramp_and_no_stairs():
    steps = np.repeat([100.0, 200, 300], 3) - np.tile([2, 1, 0], 3)
    curve = smooth_to_final_score(Curve(steps, np.array([0.0, 1, 2, 9, 10, 11, 19, 20, 21]), 300), steps, 300)
    assert curve.at(np.array([100, 150, 200, 250, 300])).tolist() == [1, 5.5, 10, 15, 20]


def test_plot_takes_a_papers_wishes_and_writes_its_numbers(drawn):
    write_run("a"), write_run("b,lr=1"), write_run("c")
    flags = "--size 3x2 --font-size 7 --title T --xlim auto 200k --ylim 0 1.5"
    flags += " --normalize --style grayscale -o f.pdf -o f.csv"
    chosen = ["--variant", "b,lr=1=Ours", "--variant", "a", "--variant", "SPR"]
    assert cli("plot", "study", "published:SPR", *flags.split(), *chosen).exit_code == 0
    (axes,) = drawn[0].axes
    assert (*drawn[0].get_size_inches(), axes.get_xlim(), axes.get_ylim()) == (3, 2, (0, 200_000), (0, 1.5))
    assert axes.yaxis.label.get_fontsize() == 7 and drawn[0].get_suptitle() == "T"
    labels = [text.get_text() for text in drawn[0].legends[0].get_texts()]
    assert labels == ["Ours (1 seed)", "a (1 seed)", "SPR (published, 100k steps)", "random play", "human play"]
    numbers = {(row["variant"], round(float(row["mean"]), 3)) for row in rows(Path("f.csv"))}
    assert numbers == {("Ours", 0.303), ("a", 0.303), ("SPR", 0.433)}


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--variant z", "no variant"),
        ("--style gplot", '"ggplot"'),
        ("--size 3", "width and a height"),
        ("--size .5x.5", "no room"),
    ],
)
def test_a_wish_that_cannot_be_met_is_explained(flags, message):
    write_run("a")
    assert message in cli("plot", "study", *flags.split()).stderr


def test_a_variant_looks_the_same_whichever_are_drawn_and_unlike_the_others_in_grey(drawn):
    for name in "abcdefghijkl":
        write_run(name)
    cli("plot", "study")
    cli("plot", "study/k", "study/c")
    everyone, two = ([(key.get_color(), key.get_marker()) for key in each.legends[0].legend_handles] for each in drawn)
    assert two[:2] == [everyone[10], everyone[2]] and all(
        len(set(part)) == 12 for part in zip(*everyone[:12], strict=True)
    )


def test_a_pdf_embeds_truetype_whatever_the_style_says():
    write_run("a")
    Path("old.mplstyle").write_text("pdf.fonttype: 3\n")
    cli("plot", "study", "--style", "old.mplstyle", "-o", "a.pdf")
    assert b"/FontFile2" in Path("a.pdf").read_bytes() and b"/Type3" not in Path("a.pdf").read_bytes()
