"""Holds this code to 9de9a3e, 9a85bf6 and eb05c49, the releases that wrote fixtures/. Never regenerate those."""

import json
import shutil
import sys
from pathlib import Path

import pytest
import torch

import rlpipe
from rlpipe.rundir.folder import RunFolder
from rlpipe.rundir.snapshot import read_settings
from support import ROOT, cli, released, rows

HOME = ROOT / "tests/fixtures/format-1"
SURFACE, VALUES = (json.loads((HOME / f"{name}.json").read_text()) for name in ("surface", "values"))
LATER = ROOT / "tests/fixtures/format-1-9a85bf6"
LATER_VALUES = json.loads((LATER / "values.json").read_text())
RUNS = {name: HOME / name for name in VALUES} | {name: LATER / name for name in LATER_VALUES}
VALUES |= LATER_VALUES
SECOND = ROOT / "tests/fixtures/format-2"
VALUES |= json.loads((SECOND / "values.json").read_text())
RUNS |= {name: SECOND / name for name in ("breakout", "own_code", "stopped")}

EARLIER_START = "--set=env.noops_first=false"

# What has changed on purpose. CHANGELOG.md has each of them.
CHANGED = [
    "/agent.evaluate/episodes/default was 10 and is None",
    "/agent.evaluate/greedy/default was False and is None",
    "/run/jobs/default was None and is 'auto'",
    "/rlpipe report/--last/default was 100 and is None",
    "/rlpipe plot/--band/default was std and is ci",
    "/rlpipe eval/--episodes/default was 10 and is None",
    "/rlpipe plugins preview/-o/default was preview.png and is None",
    "/rlpipe plugins preview/--output/default was preview.png and is None",
    "/rlpipe replay/--game is gone",
    "/preprocessors/0/epsilon was 4.0 and is None",
]


@pytest.fixture(autouse=True)
def helper_module(monkeypatch):
    """Format 1 kept no copy of what a plugin imports."""
    monkeypatch.syspath_prepend(LATER / "experiments")
    monkeypatch.setattr(sys, "dont_write_bytecode", True)


def lost(then, now, where=""):
    """What `then` has and `now` lacks or has changed. Anything may be added to a map, unless it is required."""
    if isinstance(then, dict) and isinstance(now, dict):
        needed = [key for key in now.keys() - then.keys() if isinstance(now[key], dict) and is_required(now[key])]
        changes = [line for key in then for line in lost(then[key], now.get(key, "gone"), f"{where}/{key}")]
        return changes + [f"{where}/{key} is now required" for key in needed]
    if isinstance(then, list) and isinstance(now, list) and len(then) == len(now):
        return lost(dict(enumerate(then)), dict(enumerate(now)), where)
    change = f"{where} is gone" if now == "gone" else f"{where} was {then} and is {now}"
    return [] if then == now or (where.endswith("/repeats") and now is True) or change in CHANGED else [change]


def is_required(facts):
    return facts.get("default") == "required" or facts.get("required") is True


def test_a_loss_is_noticed_and_an_addition_is_not():
    then = released.signature(lambda a, b=1: 0)
    assert not lost(then, released.signature(lambda a, b=1, c=2: 0))
    changed = [lambda a: 0, lambda a, b=2: 0, lambda a, c=2, b=1: 0, lambda a, *, b=1: 0, lambda a, b=1, *, c: 0]
    assert all(lost(then, released.signature(function)) for function in changed)


def test_no_public_name_member_or_argument_is_lost():
    assert lost(SURFACE["names"], released.names(HOME / "dqn")) == []


def test_no_command_or_flag_is_lost():
    assert lost(SURFACE["commands"], released.commands()) == []


def test_no_built_in_plugin_or_option_is_lost():
    assert lost(SURFACE["plugins"], released.plugins()) == []


@pytest.mark.parametrize("name", released.EXPERIMENTS)
def test_presets_and_defaults_resolve_as_they_did_and_every_key_is_still_accepted(name):
    then = SURFACE["experiments"][name]
    assert lost(then, released.resolved(released.EXPERIMENTS[name])) == []
    assert lost(then, released.resolved(then)) == []


@pytest.mark.parametrize("name", VALUES)
def test_a_stored_learner_gives_the_outputs_that_it_gave(name):
    for now, then in zip(released.outputs(RUNS[name]), VALUES[name]["outputs"], strict=True):
        assert now == {key: pytest.approx(value, rel=1e-4, abs=1e-5) for key, value in then.items()}


@pytest.mark.parametrize("name", VALUES)
def test_a_stored_run_goes_on_with_the_losses_and_games_that_it_would_have_had(name):
    """The tolerance is for other processors, which round differently."""
    found = released.next_updates(RUNS[name])
    for log, recorded in VALUES[name]["next"].items():
        for now, then in zip(found[log], recorded, strict=True):
            if RUNS[name].parent == SECOND:  # its release counted the dead zone as clipping
                then.pop("obs_clipped", None)
            assert {key: now[key] for key in then} == pytest.approx(then, rel=2e-4, abs=2e-6)


@pytest.mark.parametrize("name", ["ppo", "recurrent_q"])
@pytest.mark.curve
def test_a_stored_run_plots_evaluates_and_keeps_its_logs(name):
    shutil.copytree(HOME / name, "run")
    logged, saved = rows(Path("run/metrics.csv")), torch.load("run/checkpoint.pt", weights_only=True)
    assert cli("plot", "run", "-o", "curve.png").exit_code == cli("eval", "run", "--episodes", 1).exit_code == 0
    loaded = rlpipe.load_agent("run", "cpu").learner.state_dict()
    torch.testing.assert_close(loaded, saved["learner"], rtol=0, atol=0)
    result = cli("run", "run", "--set", f"steps={2 * saved['step']}")
    assert (result.exit_code, result.stderr) == (0, "") and f"Resuming from step {saved['step']}" in result.stdout
    now = rows(Path("run/metrics.csv"))
    assert len(now) == 2 * len(logged)
    assert all(row.items() <= new.items() for row, new in zip(logged, now, strict=False))


@pytest.mark.parametrize("name", LATER_VALUES)
def test_a_stored_run_reports_and_plays_without_a_change_to_its_record(name):
    folder = shutil.copytree(LATER / name, Path(name))
    before = (folder / "run.json").read_bytes()
    assert (
        cli("status", folder).exit_code
        == cli("plot", folder, "-y", "entropy" if name != "bonus" else "lr").exit_code
        == 0
    )
    result = cli("eval", folder, "--episodes", 1)
    assert (result.exit_code, result.stderr) == (0, "")
    if name != "unfinished":
        assert cli("report", folder, "--score", "eval").exit_code == 0
    assert (folder / "run.json").read_bytes() == before


def under_its_experiment(name):
    shutil.copytree(LATER / "experiments", ".", dirs_exist_ok=True)
    game = json.loads((LATER / name / "run.json").read_text())["game"]
    return shutil.copytree(LATER / name, Path("results", name, "default", game, "seed-1"))


@pytest.mark.parametrize("name", sorted(LATER_VALUES.keys() - {"unfinished"}))
def test_the_experiment_of_a_stored_run_finds_it_finished_unless_a_default_that_it_uses_has_changed(name):
    folder = under_its_experiment(name)
    result = cli("run", f"{name}.yaml")
    if name in ("augmentation", "filter", "bonus"):
        assert result.exit_code == 2 and "rlpipe run FOLDER" in result.stderr
        result = cli("run", folder)
    assert (result.exit_code, result.stderr) == (0, "") and "Already finished" in result.stdout


def test_the_folder_of_an_unfinished_run_finishes_it_as_the_release_would_have():
    folder = under_its_experiment("unfinished")
    assert "preprocessors.0.when" in cli("run", "unfinished.yaml").stderr
    assert "Resuming from step 128" in cli("run", folder).stdout
    for now, then in zip(rows(folder / "metrics.csv"), LATER_VALUES["unfinished"]["finished"]["metrics"], strict=True):
        assert {key: float(now[key]) for key in then} == pytest.approx(then, rel=2e-4, abs=2e-6)
    assert json.loads((folder / "run.json").read_text())["format"] == 3
    assert "Already finished" in cli("run", folder).stdout
    assert "Moving 1 run" in cli("run", "unfinished.yaml", "--overwrite-changed").stdout


@pytest.mark.parametrize(("name", "variants"), [("representation", 1), ("helper", 1), ("bonus", 2)])
def test_a_new_seed_joins_a_stored_one_only_if_no_default_that_they_use_has_changed(name, variants):
    under_its_experiment(name)
    rlpipe.run(f"{name}.yaml", overrides={"seed": 2})
    assert len(set(rlpipe.load_results("results", table="metrics")["variant"])) == variants


def test_games_that_a_release_has_played_are_not_played_again():
    assert "played before" in cli("eval", under_its_experiment("helper")).stdout


def test_a_stored_run_with_the_key_tensorboard_keeps_that_logger():
    folder = RunFolder(Path(shutil.copytree(RUNS["ppo"], "run")))
    folder.config.write_text(folder.config.read_text().replace("tensorboard: false", "tensorboard: true"))
    folder.record.write_text(folder.record.read_text().replace('"tensorboard": false', '"tensorboard": true'))
    assert [logger.type for logger in read_settings(folder).loggers] == ["tensorboard"]
    assert folder.read_record().settings["loggers"] == [{"type": "tensorboard"}]
    with pytest.raises(rlpipe.InputError, match=r"write loggers: \[tensorboard\]"):
        rlpipe.run({"env": {"game": "pong"}, "tensorboard": True})


def with_the_study_of_format_2():
    shutil.copytree(SECOND / "experiments", ".", dirs_exist_ok=True)
    return shutil.copytree(SECOND / "study", Path("results/study"))


def test_a_stored_study_is_judged_by_todays_rule_and_its_plan_stays_as_it_is():
    study = with_the_study_of_format_2()
    (found,) = rlpipe.compare(study)  # the release called these runs, which have not scored, equivalent
    assert (found.verdict, found.runs, found.look, found.margin) == ("undecided", 2, 1, 0.1)
    assert (study / "compare.json").read_bytes() == (SECOND / "study/compare.json").read_bytes()


def test_a_stored_study_goes_on_with_its_start_of_an_episode_and_with_its_looks():
    study = with_the_study_of_format_2()
    refused = cli("compare", "study.yaml", "--max-seeds", 3)
    assert refused.exit_code == 2 and "env.noops_first" in refused.stderr
    assert "after 3 runs" in cli("compare", "study.yaml", "--max-seeds", 3, EARLIER_START).stdout
    assert {run.read_record().settings["env"]["noops_first"] for run in RunFolder.find_all(study)} == {False}
    (entry,) = json.loads((study / "compare.json").read_text())["entries"]
    assert entry["plan"]["looks"] == [[2, 0.05], [3, 0.005]]


@pytest.mark.filterwarnings("ignore:The runs of default differ")
@pytest.mark.parametrize(("game", "variants"), [("breakout", 2), ("ms_pacman", 1)])
def test_runs_that_pressed_fire_first_are_pooled_with_new_ones_only_in_games_without_fire(game, variants):
    with_the_study_of_format_2()
    old = shutil.copytree(SECOND / "breakout", Path("results/breakout/default", game, "seed-1"))
    for file in (old / "run.json", old / "config.yaml"):
        file.write_text(
            file.read_text()
            .replace('"game": "breakout"', f'"game": "{game}"')
            .replace("game: breakout", f"game: {game}")
        )
    rlpipe.run("breakout.yaml", overrides={"seed": 2, "env.game": game}, quiet=True)
    assert len(set(rlpipe.load_results("results/breakout")["variant"])) == variants


def test_the_evaluation_of_a_run_that_pressed_fire_first_says_so_and_is_not_played_again():
    printed = cli("eval", shutil.copytree(SECOND / "breakout", "run")).stdout
    assert "played before" in printed and "classic with max_frames=400, noops_first=false" in printed


def under_its_experiment_of_format_2(name):
    shutil.copytree(SECOND / "experiments", ".", dirs_exist_ok=True)
    return shutil.copytree(SECOND / name, Path("results", name, "default/breakout/seed-1"))


def test_a_stored_run_with_the_users_code_reports_plays_and_goes_on_without_the_users_files():
    folder = shutil.copytree(SECOND / "own_code", Path("run"))
    step = RunFolder(folder).read_record().checkpoint_step
    assert cli("report", folder).exit_code == cli("eval", folder, "--episodes", 1).exit_code == 0
    assert f"Resuming from step {step}" in cli("run", folder, "--set", f"steps={2 * step}").stdout
    assert RunFolder(folder).read_record().checkpoint_step == 2 * step


def test_the_experiment_of_a_stored_run_with_the_users_code_knows_whether_a_helper_has_changed():
    under_its_experiment_of_format_2("own_code")
    assert "Already finished" in cli("run", "own_code.yaml", EARLIER_START).stdout
    Path("scaling.py").write_text("FACTOR = 0.25\n")
    assert "the code in scaling.py has changed" in cli("run", "own_code.yaml", EARLIER_START).stderr


def test_the_experiment_of_a_run_that_was_stopped_under_format_2_finishes_it():
    folder = RunFolder(under_its_experiment_of_format_2("stopped"))
    step = folder.read_record().checkpoint_step
    assert cli("status", folder.path).exit_code == cli("eval", folder.path, "--episodes", 1).exit_code == 0
    assert f"Resuming from step {step}" in cli("run", "stopped.yaml", EARLIER_START).stdout
    assert folder.read_record().state == "finished" and folder.read_record().checkpoint_step > step
