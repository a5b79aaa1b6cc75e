import errno
import json
import os
import shutil
from pathlib import Path

import pytest

import rlpipe
from rlpipe import InputError, RunError
from rlpipe.envs import journal
from rlpipe.train import replay_files as archive
from rlpipe.train.loop import Trainer
from support import KINDS, ROOT, TINY_CARTPOLE, TINY_FRAMES, TINY_PONG, TINY_Q, cli, outcome, rows, settings, toy

STATEFUL = ["standardize_obs", "affine_obs", "scale_reward"]
STICKY = settings(TINY_PONG, env__game="breakout", env__protocol="sticky", preprocessors=STATEFUL, steps=320)
PPO = settings(TINY_CARTPOLE, preprocessors=STATEFUL, steps=640, checkpoint={"every_steps": 128})
REPLAY = settings(PPO, learner=TINY_Q | {"sampler": "prioritized", "target_period": 3}, env__stack=3)
LSTM = {"memory": {"type": "lstm", "size": 8}}
CASES = {
    "sticky": settings(STICKY, checkpoint={"every_steps": 64}, learner__normalize_values=True),
    "double_buffered_lstm": settings(
        PPO, network=LSTM, env__double_buffer=True, evaluation={"every_steps": 192, "episodes": 2}
    ),
    "dqn": REPLAY,
    "r2d2": settings(REPLAY, network=LSTM, learner__sequence=4, learner__rollout=7),
    "kinds": settings(
        PPO,
        env=TINY_FRAMES["env"],
        preprocessors=KINDS,
        network=LSTM,
        learner__bonus_stream={},
        steps=320,
        checkpoint={"every_steps": 64},
    ),
    "replayed_kinds": settings(REPLAY, preprocessors=["gaussian_noise", "rnd", "support.kinds:Dice"]),
}


class PowerCut(BaseException):
    pass


def crash(values, updates, out="results"):
    """Runs until a crash after so many updates. Those since the last checkpoint are logged, but not saved."""
    update, count = Trainer.update, iter(range(updates))

    def limited(trainer):
        if next(count, None) is None:
            raise PowerCut
        return update(trainer)

    with pytest.MonkeyPatch.context() as patch, pytest.raises(PowerCut):
        patch.setattr(Trainer, "update", limited)
        rlpipe.run(values, out=out)
    return next(Path(out).rglob("run.json")).parent


def unbroken(values):
    return outcome(rlpipe.run(values, out="twin")[0])


@pytest.mark.parametrize("case", CASES)
def test_a_resumed_run_ends_bit_for_bit_as_an_unbroken_one(case, monkeypatch, capsys):
    monkeypatch.setattr(journal, "RESEED_AFTER", 20)
    crash(CASES[case], 5)
    folder = crash(CASES[case], 5)
    with (folder / "episodes.csv").open("a") as file:
        file.write("9,1")  # a row that was cut short
    rlpipe.run(CASES[case])
    assert capsys.readouterr().out.count("Resuming from step") == 2
    assert outcome(folder) == unbroken(CASES[case])
    seconds = [float(row["seconds"]) for row in rows(folder / "metrics.csv")]
    assert seconds == sorted(seconds) and rows(folder / "episodes.csv")


@pytest.mark.parametrize(
    "damage", [lambda data: data[:1000], lambda data: data[:9000] + b"\xff" * 600 + data[9600:], lambda data: b""]
)
def test_a_damaged_checkpoint_falls_back_to_the_one_before_with_a_warning(damage, capsys):
    folder = crash(REPLAY, 7)
    (folder / "checkpoint.pt").write_bytes(damage((folder / "checkpoint.pt").read_bytes()))
    rlpipe.run(REPLAY)
    assert "Falling back to the previous checkpoint, from step 256" in capsys.readouterr().err
    assert outcome(folder) == unbroken(REPLAY)


def test_a_run_whose_checkpoints_are_all_gone_is_not_started_over_unasked():
    folder = crash(PPO, 5)
    logged = rows(folder / "metrics.csv")
    for path in folder.glob("*.pt"):
        path.unlink()
    with pytest.raises(RunError, match=r"checkpoint\.pt is missing.*--overwrite"):
        rlpipe.run(PPO)
    assert rows(folder / "metrics.csv") == logged


def test_a_file_named_stop_interrupts_the_run(monkeypatch):
    folder, update = Path("results/experiment/default/CartPole-v1/seed-1"), Trainer.update
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Trainer, "update", lambda trainer: (folder / "stop").touch() or update(trainer))
        rlpipe.run(PPO)
    assert rlpipe.load_agent(folder).step == 64 and outcome(rlpipe.run(PPO)[0]) == unbroken(PPO)


def test_a_full_disk_is_a_clear_error_and_leaves_the_last_good_state(monkeypatch):
    folder = crash(PPO, 3)
    good, fsync = (folder / "checkpoint.pt").read_bytes(), os.fsync

    def full(descriptor):
        if os.fstat(descriptor).st_size > 50_000:
            raise OSError(errno.ENOSPC, "No space left on device")
        fsync(descriptor)

    with monkeypatch.context() as patch, pytest.raises(RunError, match=r"checkpoint\.pt: the disk is full"):
        patch.setattr(os, "fsync", full)
        rlpipe.run(PPO)
    assert (folder / "checkpoint.pt").read_bytes() == good and not list(folder.glob(".*.partial"))
    assert outcome(rlpipe.run(PPO)[0]) == unbroken(PPO)


def test_saving_the_ring_writes_each_row_once_and_drops_what_has_been_overwritten(monkeypatch):
    written, save = [], archive.save_tensors
    monkeypatch.setattr(
        archive, "save_tensors", lambda path, data: written.append(len(data["reward"])) or save(path, data)
    )
    (folder,) = rlpipe.run(settings(REPLAY, checkpoint={"every_steps": 64}))
    assert written == [16] * 10 and len(list((folder / "replay").iterdir())) == 4


def test_a_lost_ring_costs_the_replay_and_not_the_run(capsys):
    shutil.rmtree(crash(REPLAY, 5) / "replay")
    (folder,) = rlpipe.run(REPLAY)
    assert "Replay goes on without" in capsys.readouterr().err and len(rows(folder / "metrics.csv")) == 10


@pytest.mark.parametrize("base", [PPO, REPLAY])
def test_an_environment_that_does_not_replay_goes_on_with_fresh_episodes(base, capsys):
    values = settings(base, env=toy("Scripted", lengths=[20], fault="unrepeatable") | {"num_envs": 4})
    crash(values, 3)
    (folder,) = rlpipe.run(values)
    assert "fresh episodes" in capsys.readouterr().err
    assert {(row["score"], row["length"]) for row in rows(folder / "episodes.csv")} == {("20", "20")}


def test_raising_steps_extends_a_finished_run_and_stretches_its_schedule():
    fixed = settings(PPO, learner__anneal_steps=640)
    rlpipe.run(settings(fixed, steps=320))
    assert outcome(rlpipe.run(fixed)[0]) == unbroken(fixed)
    rlpipe.run(settings(PPO, steps=128), variant="stretched")
    (folder,) = rlpipe.run(settings(PPO, steps=256), variant="stretched")
    assert [float(row["lr"]) / 2.5e-4 for row in rows(folder / "metrics.csv")] == pytest.approx([1, 0.5, 0.5, 0.25])


def test_a_run_moves_to_another_folder_and_resumes_there_with_other_threads(capsys):
    crash(PPO, 5).rename("moved")
    assert rlpipe.run("moved", overrides={"threads": 2, "checkpoint.every_steps": 64}) == [Path("moved")]
    assert (
        len(rows(Path("moved/metrics.csv"))) == 10
        and "Changed since the checkpoint: threads" in capsys.readouterr().out
    )
    assert json.loads(Path("moved/run.json").read_text())["moves"][0]["step"] == 256


def test_other_settings_are_refused_by_name_and_nothing_is_touched():
    folder = crash(PPO, 3)
    before = {path: path.read_bytes() for path in folder.iterdir()}
    changes = {"learner.lr": 0.5, "preprocessors.0.clip": 3, "steps": 64, "network.memory": "gru"}
    with pytest.raises(InputError) as caught:
        rlpipe.run(PPO, overrides=changes)
    for expected in (*changes, "0.00025 there, 0.5 here", "--variant", "--overwrite"):
        assert expected in str(caught.value)
    assert before == {path: path.read_bytes() for path in folder.iterdir()}
    (folder / "notes.txt").write_text("mine")
    rlpipe.run(PPO, overrides=changes, overwrite=True)
    assert len(rows(folder / "metrics.csv")) == 1 and (folder / "notes.txt").exists()
    assert not (folder / "checkpoint.previous.pt").exists()


def test_a_changed_plugin_file_is_refused_and_the_runs_own_copy_reproduces_it():
    source = (
        "import rlpipe\nclass Idea(rlpipe.Preprocessor):\n    def preprocess_obs(self, obs):\n        return obs * 2\n"
    )
    Path("idea.py").write_text(source)
    values = settings(TINY_CARTPOLE, preprocessors=["idea.py:Idea"])
    (folder,) = rlpipe.run(values)
    Path("idea.py").write_text(source.replace("2", "3"))
    with pytest.raises(InputError, match=r"the code in idea\.py has changed"):
        rlpipe.run(values)
    Path("idea.py").unlink()
    assert outcome(rlpipe.run(folder / "config.yaml", out="again")[0]) == outcome(folder)


@pytest.mark.parametrize("command", ["run", "eval", "plot"])
def test_a_newer_format_is_refused(command):
    shutil.copytree(ROOT / "tests/fixtures/format-1/ppo", "run")
    Path("run/run.json").write_text('{"format": 4}')
    result = cli(command, "run")
    assert result.exit_code == 2 and "has format 4" in result.stderr
