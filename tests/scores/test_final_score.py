"""Each number is that of the runs that it is said to be of."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import rlpipe
from rlpipe import InputError, RunError
from rlpipe.errors import ResultWarning
from rlpipe.rundir.folder import RunFolder
from rlpipe.scores.final_score import final_score, mean_height
from support import ROOT, TINY_CARTPOLE, cli, rows, settings, toy

SHORT = settings(TINY_CARTPOLE, steps=128)
THREE_A_GAME = settings(SHORT, env=toy("Scripted") | {"num_envs": 4})


@pytest.fixture(autouse=True)
def unsaved_figures(monkeypatch):
    monkeypatch.setattr("matplotlib.figure.Figure.savefig", lambda *args, **options: None)


def reported(*flags):
    result = cli("report", "results", *flags)
    assert result.exit_code == 0, result.stderr
    return rows(Path("results/report/scores.csv")), result.stderr


def test_the_final_score_is_of_the_last_tenth_or_else_of_the_last_episode():
    steps, scores = np.array([100, 850, 900, 901, 1000]), np.array([1.0, 2, 4, 8, 16])
    assert [final_score(steps, scores, end) for end in (1000, 900, 500)] == [12, 3, 1]
    assert final_score(steps, scores, 1000, last=3) == pytest.approx(28 / 3) and np.isnan(
        final_score(steps, scores, 99)
    )


def test_the_area_under_the_curve_weighs_steps_and_not_episodes():
    steps = np.array([*range(1, 501), 510, 1000])
    assert mean_height(steps, np.array([0] * 500 + [10, 10]), 1000) == pytest.approx(5, abs=0.05)
    assert mean_height(ramp := np.arange(1001.0), ramp, 1000) == pytest.approx(500, abs=0.1)


def test_the_ten_published_seeds_of_pong_have_the_score_that_they_end_at():
    cli("report", ROOT / "results/published/pong", "-o", "report")
    scores = {row["seed"]: float(row["score"]) for row in rows(Path("report/scores.csv"))}
    assert scores["77"] == pytest.approx(17.77, abs=0.01)  # its last 100 episodes average only 14.05
    assert np.mean(list(scores.values())) == pytest.approx(17.11, abs=0.01)


def test_every_command_prints_the_same_final_score_and_the_curve_ends_at_it():
    Path("exp.yaml").write_text(json.dumps(settings(TINY_CARTPOLE, steps=1000)))
    printed = cli("run", "exp.yaml").stdout
    games = rlpipe.load_results("results")
    expected = games["score"][games["step"] > 0.9 * 1024].mean()
    assert expected != games["score"][-20:].mean() and f"score {expected:.1f}\n" in printed
    for table in (printed, cli("status", "results").stdout):
        assert next(line for line in table.splitlines() if "finished" in line).split()[3] == f"{expected:.1f}"
    assert float(reported()[0][0]["score"]) == pytest.approx(expected)
    cli("plot", "results", "-o", "curve.csv")
    assert float(rows(Path("curve.csv"))[-1]["mean"]) == pytest.approx(expected)
    area = mean_height(games["step"], games["score"], 1024)
    assert float(reported("--score", "auc")[0][0]["score"]) == pytest.approx(area) != expected


def test_runs_that_differ_in_more_than_the_seed_are_not_pooled():
    rlpipe.run(settings(SHORT, sweep={"seed": [1, 2, 3]}))
    rlpipe.run(settings(SHORT, sweep={"seed": [1, 2]}, learner__lr=0.01), overwrite="changed")
    scores, warned = reported()
    assert [row["variant"] for row in scores] == ["default (learner.lr=0.01)"] * 2 + ["default (learner.lr=0.00025)"]
    assert "differ in more than their seeds" in warned
    with pytest.warns(ResultWarning):
        labels = [text.get_text() for text in rlpipe.plot("results").legends[0].get_texts()]
    assert labels == ["default (learner.lr=0.01) (2 seeds)", "default (learner.lr=0.00025) (1 seed)"]


@pytest.mark.parametrize(
    ("learner", "variants"), [({}, 2), ({"anneal_steps": 256}, 1), ({"lr_schedule": "constant"}, 1)]
)
def test_an_extended_run_keeps_its_budgets_and_agent_and_is_pooled_only_if_its_schedules_are_the_same(
    learner, variants
):
    values = settings(SHORT, learner=SHORT["learner"] | learner)
    (folder,) = rlpipe.run(values)
    first = rlpipe.load_agent(folder).weights
    cli("eval", folder, "--episodes", 2)
    rlpipe.run(settings(values, steps=256, sweep={"seed": [1, 2]}))
    assert json.loads((folder / "run.json").read_text())["budgets"] == [
        {"start": 0, "steps": 128},
        {"start": 128, "steps": 256},
    ]
    assert rlpipe.load_agent(folder / "checkpoints/step-128.pt").weights == first
    assert len({row["variant"] for row in reported()[0]}) == variants
    (earlier,), _ = reported("--score", "eval", "--steps", 128)
    assert float(earlier["score"]) == json.loads((folder / "eval.json").read_text())[0]["mean"]


def test_a_diverged_run_is_named_and_counts_with_the_worst_score():
    variants = {"sound": {}, "poisoned": {"env": {"kwargs": {"fault": "nan_obs", "fault_at": 20, "reward": 5}}}}
    with pytest.raises(RunError):
        rlpipe.run(settings(THREE_A_GAME, variants=variants))
    assert "diverged" in cli("status", "results").stdout
    scores, warned = reported()
    assert {row["variant"]: float(row["score"]) for row in scores} == {"sound": 3, "poisoned": 3}
    assert "Diverged, and counted" in warned and "unfinished" not in warned
    assert {row["variant"]: float(row["score"]) for row in reported("--steps", 64)[0]} == {"sound": 3, "poisoned": 15}


def test_a_game_on_which_a_variant_diverged_stays_in_every_aggregate():
    for variant in ("a", "b"):
        for game in ("breakout", "frostbite"):
            run = ROOT / "tests/fixtures/evaluated/plain" / game / "seed-61"
            shutil.copytree(run, Path("results/x", variant, game, run.name))
    RunFolder(Path("results/x/b/breakout/seed-61")).update_record(state="failed", diverged=True)
    for flags in ((), ("--score", "eval")):
        scores = {(row["variant"], row["game"]): float(row["human_normalized"]) for row in reported(*flags)[0]}
        means = {
            row["variant"]: float(row["value"])
            for row in rows(Path("results/report/summary.csv"))
            if row["metric"] == "mean"
        }
        assert (
            scores["b", "breakout"] == 0
            and means["b"] == pytest.approx(scores["b", "frostbite"] / 2)
            and means["a"] > means["b"]
        )


def test_each_set_of_weights_has_its_own_scores_and_a_report_uses_only_the_runs():
    one, other = rlpipe.run(settings(SHORT, sweep={"seed": [1, 2]}, learner__lr=0.1))
    cli("eval", "results", "--episodes", 3)
    before = reported("--score", "eval")[0]
    shutil.copy(other / "checkpoint.pt", one / "other.pt")
    shown = cli("eval", one / "other.pt", "--episodes", 3).stdout
    assert "played before" not in shown and "no report counts these episodes" in shown
    cli("eval", one / "other.pt", "--episodes", 5)
    shutil.copy(other / "checkpoint.pt", one / "checkpoint.pt")
    cli("eval", one, "--episodes", 6)
    assert reported("--score", "eval")[0] == before
    assert "played before" in cli("eval", one / "other.pt", "--episodes", 3).stdout


def test_one_extra_evaluation_hides_no_variant_from_the_robustness_table():
    shutil.copytree(ROOT / "tests/fixtures/evaluated", "results/kinds")
    reported("--score", "eval")
    before, file = rows(Path("results/report/robustness.csv")), Path("results/kinds/plain/breakout/seed-61/eval.json")
    entries = json.loads(file.read_text())
    file.write_text(json.dumps([*entries, entries[0] | {"condition": "protocol=sticky"}]))
    assert 'Played under "protocol=sticky" are only: plain/breakout/seed-61' in reported("--score", "eval")[1]
    assert rows(Path("results/report/robustness.csv")) == before and len({row["variant"] for row in before}) == 3


def test_the_legend_lists_only_what_is_drawn(monkeypatch):
    rlpipe.run(settings(SHORT, variant="a"))
    monkeypatch.setattr("rlpipe.engines.local.Local.run", lambda *arguments: (each for each in ()))
    rlpipe.run(settings(SHORT, variants={"a": {}, "b": {"learner": {"lr": 1e-2}}}, sweep={"seed": [1, 2]}))
    assert [text.get_text() for text in rlpipe.plot("results").legends[0].get_texts()] == ["a (1 seed)"]


def test_a_report_replaces_and_deletes_only_its_own_files():
    rlpipe.run(SHORT)
    Path("paper").mkdir()
    for name in ("robustness.tex", "index.html"):
        Path("paper", name).write_text("mine")
    with pytest.raises(InputError, match=r"holds index\.html, which rlpipe did not write"):
        rlpipe.report("results", out="paper")
    assert sorted(path.name for path in Path("paper").iterdir()) == ["index.html", "robustness.tex"]
    Path("paper/index.html").unlink()
    assert [cli("report", "results", "-o", "paper").exit_code for _ in range(2)] == [0, 0]
    Path("paper/games.tex").write_text("edited")
    assert "holds games.tex" in cli("report", "results", "-o", "paper").stderr
    assert [Path("paper", name).read_text() for name in ("robustness.tex", "games.tex")] == ["mine", "edited"]


def test_a_plot_replaces_a_file_of_the_users_only_if_that_is_named():
    rlpipe.run(SHORT)
    Path("results/curves.png").write_text("mine")
    assert ["Wrote results/curves-2.png" in cli("plot", "results").stdout for _ in range(2)] == [True, True]
    assert Path("results/curves.png").read_text() == "mine"
    cli("plot", "results", "-o", "results/curves.png")
    assert Path("results/curves.png").read_text() != "mine"


def test_a_run_whose_curve_cannot_be_drawn_is_finished(monkeypatch, capsys):
    monkeypatch.setattr("rlpipe.session.train_run.draw_curve", lambda folder: 1 / 0)
    (folder,) = rlpipe.run(SHORT)
    assert RunFolder(folder).state() == "finished" and "could not be drawn: division by zero" in capsys.readouterr().err


@pytest.mark.parametrize("has_ledger", [True, False])
def test_a_report_never_replaces_an_edited_table(has_ledger):
    rlpipe.run(SHORT)
    rlpipe.report("results", out="paper")
    if not has_ledger:  # as after cp report/* paper/
        Path("paper/.rlpipe-files.json").unlink()
    Path("paper/games.tex").write_text("my edit")
    with pytest.raises(InputError, match=r"games\.tex.* you have edited"):
        rlpipe.report("results", out="paper")
    assert Path("paper/games.tex").read_text() == "my edit"
