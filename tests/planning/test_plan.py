"""Which stored runs go on, which are refused, and what becomes of those that are replaced."""

import json
import os
import shutil
import signal
import threading
import weakref
from pathlib import Path

import pytest
import torch

import rlpipe
from rlpipe import InputError
from rlpipe.planning.planned_run import PlannedRun
from rlpipe.rundir.folder import RunFolder
from rlpipe.train.loop import Trainer
from support import ROOT, TINY_CARTPOLE, TINY_FRAMES, TINY_Q, cli, outcome, rows, settings
from support.crashes import PLUGIN, contents

SHORT = settings(TINY_CARTPOLE, steps=128)
IDEA, PLAIN = (Path(f"results/study/{name}/CartPole-v1/seed-1") for name in ("idea", "plain"))


@pytest.fixture
def study():
    Path("idea.py").write_text(PLUGIN)
    Path("study.yaml").write_text(str(SHORT | {"variants": {"idea": {"preprocessors": ["idea.py:Idea"]}, "plain": {}}}))
    rlpipe.run("study.yaml")
    return contents(Path("results"))


def edit(path, old, new):
    text = Path(path).read_text()
    assert old in text
    Path(path).write_text(text.replace(old, new))


def stop_after(monkeypatch, updates):
    update, count = Trainer.update, iter(range(1, 10**6))

    def counted(trainer):
        if next(count) == updates:
            signal.raise_signal(signal.SIGINT)
        return update(trainer)

    monkeypatch.setattr(Trainer, "update", counted)


def of_runs(files):
    return {path: data for path, data in files.items() if "seed-1" in path.parts}


def test_edits_that_leave_the_meaning_alone_leave_nothing_to_do(study):
    Path("idea.py").unlink()
    Path("ideas.py").write_text(f"# Renamed.\n{PLUGIN}\n\nclass Next(Idea):\n    pass\n")
    edit("study.yaml", "'idea.py:Idea'", "{type: 'ideas.py:Idea', key: state}")
    flags = "learner.type=rlpipe:PPO", "learner.lr=0.000250", "network.memory={type: none, size: 4}", "env.hide=[]"
    result = cli("run", "study.yaml", *(f"--set={flag}" for flag in flags))
    assert (
        result.exit_code == 0
        and "Already finished: 2 of 2" in result.stdout
        and of_runs(contents(Path("results"))) == of_runs(study)
    )


def test_the_advice_on_a_changed_plugin_redoes_only_its_runs_and_keeps_the_old_ones(study):
    edit("idea.py", "2", "3")
    (IDEA / "plugins/notes.txt").write_text("mine")
    old, plain = contents(IDEA), contents(PLAIN)
    refused = cli("run", "study.yaml")
    assert refused.exit_code == 2 and "only what differs (1 of 2 runs), add --overwrite-changed" in refused.stderr
    result = cli("run", "study.yaml", "--overwrite-changed")
    (moved,) = Path("results/.trash").glob("*/study/*/*/seed-1")
    assert result.stdout.count("Training") == 1 and f"Moving 1 run to {moved.parents[3]}" in result.stdout
    assert contents(moved) == {name: data for name, data in old.items() if name.name != ".lock"}
    assert contents(PLAIN) == plain and outcome(IDEA) != outcome(moved)
    assert (IDEA / "plugins/notes.txt").read_text() == "mine"
    assert cli("status", "results").stdout.count("finished") == 2
    assert len(rlpipe.load_results("results", table="metrics")["step"]) == 4
    assert rlpipe.load_agent(moved).step == 128


def test_the_advice_after_an_interrupted_overwrite_resumes(study, monkeypatch):
    prepare = PlannedRun.prepare
    with monkeypatch.context() as patch:  # the signal comes between the two runs' replacements
        patch.setattr(PlannedRun, "prepare", lambda *args: prepare(*args) or os.kill(os.getpid(), signal.SIGTERM))
        patch.setattr(signal, "raise_signal", lambda number: signal.default_int_handler(number, None))
        assert "without --overwrite" in cli("run", "study.yaml", "--overwrite").stderr
    assert cli("status", "results").stdout.count("pending") == 2
    stop_after(monkeypatch, 1)
    result = cli("run", "study.yaml", "--overwrite")
    assert result.exit_code == 130 and "without --overwrite" in result.stderr and "same command" not in result.stderr
    assert "Resuming from step 64" in cli("run", "study.yaml").stdout


@pytest.mark.parametrize("lost", [["run.json"], ["run.json", "plugins/idea.py"], ["plugins/idea.py"], ["config.yaml"]])
def test_a_lost_file_opens_no_way_to_other_code(study, lost):
    for name in lost:
        (IDEA / name).unlink()
    edit("idea.py", "2", "3")
    with pytest.raises(InputError, match=r"idea\.py"):
        rlpipe.run("study.yaml", overrides={"steps": 256})
    edit("idea.py", "3", "2")
    if len(lost) == 1:
        rlpipe.run("study.yaml", overrides={"steps": 256}, variant="idea")
        assert len(rows(IDEA / "metrics.csv")) == 4 and not Path("results/.trash").exists()


@pytest.mark.parametrize(("name", "old", "new"), [("config.yaml", "0.00025", "0.5"), ("plugins/idea.py", "2", "3")])
def test_an_edit_inside_the_folder_is_noticed(study, name, old, new):
    edit(IDEA / name, old, new)
    assert cli("run", IDEA, "--set", "steps=256").exit_code == 2
    assert "other settings than it was trained with" in cli("eval", IDEA, "--episodes", 1).stderr


def test_a_finished_run_without_its_checkpoint_is_neither_retrained_nor_reopened(study):
    for path in (*IDEA.glob("*.pt"), IDEA / "metrics.csv"):
        path.unlink()
    before = contents(IDEA)
    assert "Already finished: 2" in cli("run", "study.yaml").stdout
    assert "checkpoint.pt is missing" in cli("run", "study.yaml", "--set", "steps=256").stderr
    assert contents(IDEA) == before


def test_steps_can_come_down_again_to_what_has_been_trained(monkeypatch):
    rlpipe.run(SHORT)
    stop_after(monkeypatch, 2)
    with pytest.raises(KeyboardInterrupt):
        rlpipe.run(SHORT, overrides={"steps": "200M"})
    with pytest.raises(InputError, match="trained for 256 already"):
        rlpipe.run(SHORT, overrides={"steps": 255})
    for steps in (256, 320):
        (folder,) = rlpipe.run(SHORT, overrides={"steps": steps})
        assert rlpipe.load_agent(folder).step == steps and "finished" in cli("status", folder).stdout


def test_symbols_are_scaled_by_their_bounds_and_a_run_of_format_1_keeps_its_chain():
    Path("grid.py").write_text(
        "import gymnasium, numpy\n"
        "def make(low=0):\n"
        "    space = gymnasium.spaces.Box(low, 10, (7, 7, 3), numpy.uint8)\n"
        "    full = lambda obs: numpy.full((7, 7, 3), 10, numpy.uint8)\n"
        "    return gymnasium.wrappers.TransformObservation(gymnasium.make('CartPole-v1'), full, space)\n"
    )
    values = settings(SHORT, env__id="grid.py:make", network={"encoder": "mlp"})

    def seen(folder):
        raw = torch.tensor([2, 10], dtype=torch.uint8).view(2, 1, 1, 1).expand(2, 3, 7, 7)
        return rlpipe.load_agent(folder).learner.chain.preprocess_obs({"obs/pixels": raw})["obs/pixels"][:, 0, 0, 0]

    assert seen(rlpipe.run(values, out="new")[0]).tolist() == pytest.approx([0.2, 1])
    assert seen(rlpipe.run(settings(values, env__kwargs={"low": 2}), out="low")[0]).tolist() == [0, 1]
    (folder,) = rlpipe.run(settings(values, preprocessors=["scale_obs"]))
    record = json.loads((folder / "run.json").read_text())
    first_shape = {key: record[key] for key in ("state", "name", "variant", "game", "seed", "steps", "checkpoint_step")}
    (folder / "run.json").write_text(json.dumps(first_shape | {"format": 1}))
    edit(folder / "config.yaml", "  low: 0.0\n  high: 255.0\n", "")
    rlpipe.run(folder, overrides={"steps": 256})
    assert seen(folder).tolist() == pytest.approx([2 / 255, 10 / 255]) and rlpipe.load_agent(folder).step == 256


def test_a_comment_in_the_plugin_of_a_format_1_run_changes_nothing():
    stored = next(ROOT.glob("tests/fixtures/format-1/*/plugins/*.py"))
    shutil.copytree(stored.parents[1], "old")
    shutil.copytree("old", "edited")
    (folder,) = rlpipe.run("edited/config.yaml", overrides={"steps": 1}, quiet=True)
    shutil.rmtree(folder)
    shutil.copytree("old", folder)
    Path("edited/plugins", stored.name).write_text(f"# A comment.\n{stored.read_text()}")
    assert "Already finished" in cli("run", "edited/config.yaml").stdout


def test_a_run_that_has_ended_holds_no_buffer(monkeypatch):
    buffers, start = [], Trainer.start

    def watched(trainer, weights):
        assert not any(buffer() for buffer in buffers)
        buffers.append(weakref.ref(trainer.collector.buffer))
        start(trainer, weights)

    monkeypatch.setattr(Trainer, "start", watched)
    rlpipe.run(settings(SHORT, learner=TINY_Q, sweep={"seed": [1, 2]}))
    assert [buffer() for buffer in buffers] == [None, None]


def test_runs_in_two_threads_each_equal_their_run_alone():
    both = [settings(TINY_FRAMES, preprocessors=["scale_obs", "gaussian_noise"], seed=seed) for seed in (1, 2)]
    threads = [threading.Thread(target=rlpipe.run, args=(values,), kwargs={"quiet": True}) for values in both]
    for act in (threading.Thread.start, threading.Thread.join):
        list(map(act, threads))
    for values in both:
        (alone,) = rlpipe.run(values, out="alone")
        assert outcome(alone) == outcome(Path("results", *alone.parts[1:]))


def test_a_read_only_folder_is_called_that(study, monkeypatch):
    monkeypatch.setattr(os, "access", lambda path, mode: mode != os.W_OK)
    assert cli("run", "study.yaml").exit_code == 0
    result = cli("run", "study.yaml", "--set", "steps=256")
    assert result.exit_code == 2 and "is read-only" in result.stderr


def test_a_tilde_is_the_home_folder(monkeypatch, tmp_path):
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    (folder,) = rlpipe.run(SHORT, out="~/x")
    assert folder.is_relative_to(tmp_path / "home/x") and rlpipe.load_agent("~/x").step == 128
    assert "Already finished" in cli("run", folder / "config.yaml", "--out=~/x").stdout and not Path("~").exists()


@pytest.mark.parametrize(
    "call",
    [
        lambda: rlpipe.run(None),
        lambda: rlpipe.run([SHORT]),
        lambda: rlpipe.run(SHORT, overrides=["steps=1"]),
        lambda: rlpipe.run(SHORT, jobs="2"),
        lambda: rlpipe.run(SHORT, out=None),
        lambda: rlpipe.run(SHORT, overwrite="no"),
        lambda: rlpipe.run(SHORT, engine=None),
        lambda: rlpipe.load_results(["a", "b"]),
        lambda: rlpipe.load_agent([Path()]),
        lambda: rlpipe.load_agent(ROOT / "tests/fixtures/format-1/dqn", torch.zeros(1)),
        lambda: rlpipe.load_agent(ROOT / "tests/fixtures/format-1/dqn").evaluate("3"),
        lambda: rlpipe.check_preprocessor(len),
    ],
)
def test_an_argument_of_the_wrong_type_is_named(call):
    with pytest.raises(InputError, match="must be"):
        call()


def test_no_flag_is_dropped_in_silence(study):
    Path("many.yaml").write_text(
        json.dumps(SHORT | {"sweep": {"learner.lr": [1, 2, 3]}, "variants": dict.fromkeys("abc")})
    )
    result = cli("run", "many.yaml", "--dry-run", "--variant", "a", "--variant", "c", "--out", "x", "--out", "y")
    assert "6 runs, about" in result.stdout and "y/many/c," in result.stdout
    assert "--out takes one value" in result.stderr
    assert "only be written in the file" in cli("run", "study.yaml", "--set", "extends=fast").stderr


def test_a_slow_start_is_announced(monkeypatch):
    monkeypatch.setattr("rlpipe.planning.planner._SLOW_RECIPES", 1)
    monkeypatch.setattr("rlpipe.session.train_run._MANY_ENVIRONMENTS", 1)
    values = {"env": {"game": "pong", "num_envs": 1, "size": 12}, "network": {"encoder": "mlp"}, "steps": 4}
    Path("exp.yaml").write_text(
        str(values | {"learner": {"rollout": 4, "minibatch": 4}, "sweep": {"learner.lr": [1, 2]}})
    )
    monkeypatch.setattr("rlpipe.session.train_run.make_envs", lambda *_: signal.raise_signal(signal.SIGINT))
    shown = cli("run", "exp.yaml").stdout
    assert shown.startswith("Checking 2 runs") and "Starting 1 environments" in shown


@pytest.mark.forecast
@pytest.mark.parametrize(("learner", "steps"), [(TINY_CARTPOLE["learner"], 4), (TINY_Q, 2)])
def test_a_dry_run_counts_every_gradient_step_of_the_steps_that_are_left(learner, steps, monkeypatch):
    from rlpipe.learners.step import GradientStep

    values = settings(TINY_CARTPOLE, learner=learner, steps=64)
    rlpipe.run(values)
    clock, call = [0.0], GradientStep.__call__
    monkeypatch.setattr("time.perf_counter", lambda: clock[0])
    monkeypatch.setattr(GradientStep, "__call__", lambda *args: clock.insert(0, clock[0] + 1) or call(*args))
    Path("exp.yaml").write_text(json.dumps(settings(values, name="experiment", steps=64 * 11)))
    assert f"roughly 0:00:{10 * steps} on this machine" in cli("run", "exp.yaml", "--dry-run").stdout


def test_watching_goes_on_until_no_run_is_pending(monkeypatch):
    (folder,) = (RunFolder(path) for path in rlpipe.run(settings(TINY_CARTPOLE, steps=64)))
    folder.update_record(state="pending")
    states = iter(["pending", "pending", "finished"])
    monkeypatch.setattr("time.sleep", lambda seconds: folder.update_record(state=next(states)))
    shown = cli("status", "results", "--watch").stdout
    assert "pending" in shown.splitlines()[0] and "finished" in shown.splitlines()[-1]


def test_a_plugin_that_loads_weights_is_not_warned_of_the_build_without_storage(recwarn):
    class Loads(rlpipe.Preprocessor):
        def setup(self, context):
            torch.nn.Linear(1, 1, bias=False).load_state_dict({"weight": torch.ones(1, 1, device="cpu")})

    rlpipe.run(settings(SHORT, steps=64, preprocessors=[Loads]))
    assert not [each for each in recwarn if "meta parameter" in str(each.message)]


def test_a_command_fails_if_another_has_taken_one_of_its_queued_runs(monkeypatch):
    Path("study.yaml").write_text(str(SHORT | {"variants": {"a": {}, "b": {}}}))
    update, others = Trainer.update, [("--variant", "b", "--set", "learner.lr=0.5")]

    def meanwhile(trainer):
        while others:
            assert cli("run", "study.yaml", *others.pop()).exit_code == 0
        return update(trainer)

    monkeypatch.setattr(Trainer, "update", meanwhile)
    result = cli("run", "study.yaml")
    assert result.exit_code == 1 and "another command has put another run in its place" in result.stderr
    assert "learner.lr: 0.5 there, 0.00025 here" in result.stderr
