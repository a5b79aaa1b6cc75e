import json
import sys
from collections import Counter
from pathlib import Path

import pytest

import rlpipe
from rlpipe.config.experiment import read_experiment
from rlpipe.rundir.folder import RunFolder
from rlpipe.scores.human import reference_scores
from rlpipe.tuning.batches import make_searches
from support import TINY_CARTPOLE, cli, rows, settings, toy

# Whatever the agent does, a game scores three times the reward that is being tuned.
STUDY = settings(
    TINY_CARTPOLE,
    env=toy("Scripted") | {"num_envs": 4},
    network={"encoder": {"type": "mlp", "hidden": [2]}},
    steps=192,
    sweep={"seed": [1, 2]},
    tune={"trials": 4, "seeds": [101], "space": {"env.kwargs.reward": {"low": 0.1, "high": 10.0, "log": True}}},
)


@pytest.fixture(autouse=True)
def unsaved_figures(monkeypatch):
    monkeypatch.setattr("matplotlib.figure.Figure.savefig", lambda *args, **options: None)


def tune(values, *flags):
    Path("study.yaml").write_text(json.dumps(values))
    return cli("tune", "study.yaml", *flags)


def test_variants_get_one_budget_the_worse_half_stops_early_and_the_best_can_be_run():
    variants = {
        "plain": {},
        "idea": {"preprocessors": ["clip_obs"], "tune": {"space": {"preprocessors.0.high": [2, 3]}}},
    }
    assert tune(settings(STUDY, variants=variants)).exit_code == 0
    trials, spent = rows(Path("results/study/trials.csv")), Counter()
    for folder in RunFolder.find_all(Path("results/study/.tune")):
        spent[folder.path.parts[3]] += folder.read_record().checkpoint_step
    assert spent == {"plain": 2 * 64 + 2 * 192, "idea": 2 * 64 + 2 * 192} and not RunFolder.find_all(Path("results"))
    own = sorted((row for row in trials if row["variant"] == "idea"), key=lambda row: float(row["env.kwargs.reward"]))
    assert [row["state"] for row in own] == ["pruned", "pruned", "complete", "complete"]
    assert float(own[-1]["value"]) == pytest.approx(3 * float(own[-1]["env.kwargs.reward"]))

    Path("study.yaml").unlink()
    folders = rlpipe.run("results/study/best.yaml", variant="idea")
    assert [folder.parts[1:] for folder in folders] == [
        ("study-tuned", "idea", "support.envs_Scripted-v0", f"seed-{n}") for n in (1, 2)
    ]
    assert rlpipe.load_results(folders[0])["score"][-1] == pytest.approx(float(own[-1]["value"]))
    assert f"high: {own[-1]['preprocessors.0.high']}" in (folders[0] / "config.yaml").read_text()


def test_an_interrupted_search_ends_as_an_unbroken_one_and_other_settings_are_refused(monkeypatch):
    from rlpipe.train.loop import Trainer

    values = settings(STUDY, tune__batch=2)
    tune(values, "--out", "twin")
    updates, update = iter(range(100)), Trainer.update

    def interrupted(trainer):
        if next(updates) in (1, 4):
            raise KeyboardInterrupt
        return update(trainer)

    monkeypatch.setattr(Trainer, "update", interrupted)
    assert [tune(values).exit_code for _ in range(3)] == [130, 130, 0]
    assert rows(Path("results/study/trials.csv")) == rows(Path("twin/study/trials.csv"))
    assert "other settings" in tune(settings(values, learner__epochs=1)).stderr
    assert tune(settings(values, learner__epochs=1, tune__trials=1), "--overwrite").exit_code == 0
    assert len(list(Path("results/.trash").rglob("run.json"))) == 4


def test_a_trial_that_diverges_or_cannot_be_built_is_bad_and_ends_nothing():
    space = {"env.kwargs.fault": [None, "nan_obs"], "learner.sequence": [2, 2, 5]}
    assert (
        tune(settings(STUDY, steps=64, tune={"trials": 8, "batch": 8, "prune": False, "space": space})).exit_code == 0
    )
    found = {
        (row["state"], row["env.kwargs.fault"] if row["state"] != "invalid" else row["learner.sequence"])
        for row in rows(Path("results/study/trials.csv"))
    }
    assert found == {("complete", ""), ("diverged", "nan_obs"), ("invalid", "5")}


def test_several_games_are_averaged_as_human_normalised_scores():
    (search,) = make_searches(
        read_experiment(
            {"sweep": {"env.game": ["pong", "qbert"]}, "tune": {"last": 1, "space": {"learner.epochs": [1]}}}
        ),
        Path(),
    )
    folders = [RunFolder(Path(game)) for game in ("pong", "qbert")]
    for level, folder in enumerate(folders):
        folder.update_record(game=folder.path.name, checkpoint_step=2)
        folder.episodes.write_text(f"step,score\n1,999\n2,{reference_scores()[folder.path.name][level]}\n")
    assert search.score(folders) == pytest.approx(0.5)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"tune__seeds": [101, 2]}, "has 2, which the study itself uses"),
        ({"variants": {"a": {}, "b": {"tune": {"trials": 9}}}}, "the same budget"),
        ({"variants": {"a": {}, "b": {"steps": 64}}}, "the same budget"),
        ({"tune": {}, "variants": {"a": {}, "b": {"tune": STUDY["tune"]}}}, "a has nothing to tune"),
        ({"tune__space": {"learner.epoks": [1, 2]}}, 'Did you mean "epochs"'),
        ({"tune__space": {"learner": {"lr": [1]}}}, "with dots"),
        ({"tune__space": {"learner.lr": {"low": 1, "high": 0.1}}}, "less than high"),
        ({"tune__space": {"seed": [1]}}, "cannot be tuned"),
    ],
)
def test_an_unfair_or_unclear_search_is_refused_before_anything_is_created(changes, message):
    assert message in tune(settings(STUDY, **changes)).stderr and not Path("results").exists()


def test_without_optuna_the_user_gets_the_line_that_installs_it(monkeypatch):
    monkeypatch.setitem(sys.modules, "optuna", None)
    assert 'pip install "rlpipe[tune]"' in tune(STUDY).stderr


def test_each_setting_of_a_grid_is_tried_once():
    space = {"env.kwargs.reward": [1, 2, 3, 3], "learner.epochs": {"low": 1, "high": 2}}
    result = tune(settings(STUDY, steps=64, tune={"trials": 8, "seeds": [101], "prune": False, "space": space}))
    tried = sorted((row["env.kwargs.reward"], row["learner.epochs"]) for row in rows(Path("results/study/trials.csv")))
    assert tried == [(reward, epochs) for reward in "123" for epochs in "12"]
    assert "only 6 different settings" in result.stdout


def test_a_search_from_other_weights_is_refused_and_an_edited_result_stays():
    values = settings(STUDY, steps=64, tune__trials=1, tune__prune=False)
    (source,) = rlpipe.run(settings(values, name="source", sweep={}))
    assert tune(values).exit_code == 0
    assert "other settings" in tune(settings(values, init_from=str(source))).stderr
    Path("results/study/best.yaml").write_text("mine")
    assert "best-2.yaml" in tune(settings(values, init_from=str(source)), "--overwrite").stdout
    assert Path("results/study/best.yaml").read_text() == "mine"
    rlpipe.run(settings(values, name="source", sweep={}, learner__lr=0.1), overwrite=True)
    assert "other weights to start from" in tune(settings(values, init_from=str(source))).stderr


def test_a_search_prints_the_warnings_of_its_runs_once():
    learner = STUDY["learner"] | {"bonus_stream": {}}
    assert tune(settings(STUDY, learner=learner)).stderr.count("learner.bonus_stream does nothing") == 1
