"""The committed runs are those that the manual describes, and that today's experiment files would repeat."""

import importlib
import json
import re
from statistics import fmean

import pytest
import torch

import rlpipe
from rlpipe.config.components import settings_at_default
from rlpipe.config.experiment import read_experiment
from rlpipe.rundir.folder import RunFolder
from rlpipe.rundir.identity import Identity
from rlpipe.rundir.record import RunRecord
from rlpipe.train.build import assemble
from support import ROOT, cli, rows

PUBLISHED = ROOT / "results" / "published"
RUNS = sorted(record.parent for record in PUBLISHED.rglob("run.json"))


def final_score(run):
    """Returns the score of its evaluation as it was trained, or else that of its training."""
    if (run / "eval.json").exists():
        (played,) = (each for each in json.loads((run / "eval.json").read_text()) if each["condition"] == "default")
        return fmean(played["scores"])
    return training_score(run)


def training_score(run):
    games, end = rlpipe.load_results(run), json.loads((run / "run.json").read_text())["checkpoint_step"]
    late = games["score"][games["step"] > 0.9 * end]
    return late.mean() if len(late) else games["score"][-1]


def place_in_the_manual(run):
    """Returns the lines of the manual that are about this run: of its section, those that name its seed or game."""
    experiment, variant, game, seed = run.relative_to(PUBLISHED).parts
    page = (ROOT / "docs/evidence/scores.md").read_text().replace("\N{MINUS SIGN}", "-")
    sections = re.split(r"\n#+ ", page)
    lines = [
        line for section in sections if f"experiments/{experiment}.yaml" in section for line in section.split("\n")
    ]
    labels = {
        "pong": seed.removeprefix("seed-"),
        "fast_untuned": "`fast`",
        "kinds": f"{game} . `{variant}`",
        "squash": f"`{variant}`",
        "atari100k": ".?".join(game.replace("_", "")),
        "ablation": f"{game.replace('_', ' ')} . `{variant}`",
    }
    if experiment == "parity":
        return [line for line in lines if "final score" in line]
    label = labels.get(experiment, rf"\[{experiment}\]")
    return [line for line in lines if re.match(rf"\| {label}", line, re.IGNORECASE)]


def test_the_manual_gives_each_runs_score_in_that_runs_row():
    for run in RUNS:
        quoted = re.findall(r"-?\d+\.\d\d\b", " ".join(place_in_the_manual(run)))
        assert f"{final_score(run):.2f}" in quoted, run
        if run.is_relative_to(PUBLISHED / "kinds"):  # its table gives both scores
            assert f"{training_score(run):.2f}" in quoted, run
    assert len(RUNS) > 90


def test_the_tables_are_those_that_make_figures_builds(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "benchmarks")
    tables = importlib.import_module("score_tables")
    files = tables.rebuilt_files()
    for path, text in files.items():
        assert path.read_text(encoding="utf-8") == text
    assert set(re.findall(r"<!-- table: (\w+) -->", "".join(files.values()))) == set(tables.TABLES)


def test_the_tutorials_idea_and_verdict_are_those_of_its_committed_runs():
    page = "docs/start/first-verdict.md"
    assert cli("compare", PUBLISHED / "squash").stdout in (ROOT / page).read_text()
    trained = (PUBLISHED / "squash/squash/breakout/seed-1/plugins/squash.py").read_text()
    assert trained in (ROOT / page.replace("first-verdict", "first-preprocessor")).read_text()


def test_the_readmes_worked_example_is_the_experiment_file():
    assert (ROOT / "experiments/ablation.yaml").read_text() in (ROOT / "README.md").read_text()


@pytest.mark.parametrize("preset", ["sprint2", "sprint"])
def test_the_shipped_scores_of_a_preset_are_those_of_its_committed_evaluations(preset):
    shipped = rlpipe.load_results(f"published:{preset}")
    runs = [run for run in RUNS if run.is_relative_to(PUBLISHED / "atari100k" / preset)]
    played = {(run.parent.name, run.name): final_score(run) for run in runs}
    assert len(played) == 26 * 2
    listed = zip(shipped["game"], shipped["seed"], shipped["score"], strict=True)
    assert {(game, f"seed-{seed}"): score for game, seed, score in listed} == pytest.approx(played, abs=0.005)


def test_the_shipped_scores_stay_apart_from_a_variant_of_their_name():
    found = rlpipe.load_results(f"sprint2={PUBLISHED / 'pong'}", "published:sprint2")
    assert set(found["variant"]) == {"sprint2", "published/sprint2"}


@pytest.mark.parametrize("name", sorted({run.relative_to(PUBLISHED).parts[0] for run in RUNS}))
def test_no_experiment_or_preset_has_changed_since_its_runs(name, monkeypatch):
    monkeypatch.syspath_prepend(ROOT)
    files = [name, "atari100k_sprint"] if name == "atari100k" else [name]
    configs = [spec.config for file in files for spec in read_experiment(ROOT / f"experiments/{file}.yaml")]
    games = {(config.variant, config.env.game) for config in configs}
    variants = {
        config.variant: assemble(config, torch.device("cpu")).config
        for config in {each.variant: each for each in configs}.values()
    }
    for folder in RunFolder.find_all(PUBLISHED / name):
        then = folder.read_record()
        today = variants[then.variant]
        now = RunRecord(settings=today.model_dump(mode="json"), defaults=settings_at_default(today))
        assert (then.variant, then.settings["env"]["game"]) in games and then.steps == today.steps
        found = Identity.of(then).recipe(any_game=True).differences(Identity.of(now).recipe(any_game=True))
        found = [difference for difference in found if difference.key != "env.noops_first"]  # the manual states this
        if name == "kinds":  # the manual states this difference
            assert list(found) == [("preprocessors.0.when", "return_ends", "life_lost")]
        else:
            assert not found


def test_the_preset_sprint2_trains_with_all_its_parts():
    short = {"env": {"game": "breakout", "num_envs": 4}, "steps": 1024, "warmup_steps": 32}
    (run,) = rlpipe.run({"extends": "sprint2", **short})
    last = rows(run / "metrics.csv")[-1]
    assert float(last["inverse_loss"]) > 0 and float(last["prediction_loss"]) > 0
    assert -1 < float(last["adaptive_life_penalty/bonus"]) < 0 < float(last["adaptive_life_penalty/cost"]) <= 1


def test_the_preset_sprint_trains_with_all_its_parts():
    short = {"env": {"game": "breakout", "num_envs": 2}, "steps": 256, "warmup_steps": 32, "learner": {"minibatch": 64}}
    (run,) = rlpipe.run({"extends": "sprint", **short})
    first, last = rows(run / "metrics.csv")
    assert float(last["inverse_loss"]) > 0 > float(first["life_penalty/bonus"])
    assert float(last["entropy_weight"]) == pytest.approx(float(first["entropy_weight"]) / 2)
