"""`--jobs auto`."""

import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path
from unittest import mock

import gymnasium
import pytest
import torch

import rlpipe
from rlpipe.config.commands import LaunchOptions
from rlpipe.config.experiment import read_experiment
from rlpipe.launch.driver import Driver
from rlpipe.rundir.code import CodeReader
from rlpipe.rundir.folder import RunFolder
from rlpipe.system import machine
from support import RLPIPE, TINY_CARTPOLE, TINY_FRAMES, cli, outcome, rows, settings

STUDY = settings(TINY_CARTPOLE, steps="100k", threads="auto", sweep={"seed": [1, 2, 3, 4, 5, 6]})

# Names its process in a file, and stops it with the signal that `signal.txt` names, once.
PLUGIN = """\
import os, pathlib, rlpipe
class Idea(rlpipe.Preprocessor):
    def update_rew(self, reward, nonterminal, valid):
        if pathlib.Path("results").exists():
            pathlib.Path(f"pid-{os.getpid()}").touch()
            try:
                os.rename("signal.txt", "sent.txt")
            except FileNotFoundError:
                return
            os.kill(os.getpid(), int(pathlib.Path("sent.txt").read_text()))
"""


@pytest.fixture
def two_at_once(monkeypatch):
    monkeypatch.setattr("rlpipe.planning.parallelism.FEWEST_STEPS", 0)
    monkeypatch.setattr(machine, "usable_cores", lambda: 2)
    Path("idea.py").write_text(PLUGIN)
    return settings(TINY_CARTPOLE, preprocessors=["idea.py:Idea"], sweep={"seed": [1, 2]})


def at_once(values, cores=4, free=64e9, jobs=None):
    with mock.patch.multiple(machine, usable_cores=lambda: cores, free_memory=lambda: int(free)):
        driver = Driver(LaunchOptions(Path("results"), False, jobs, "local"), CodeReader(), Path(), 6)
        return driver.at_once(driver.plan(read_experiment(values), Path("results")))


@pytest.mark.parametrize(
    ("changes", "limits", "expected"),
    [
        ({}, {}, 4),
        ({}, {"cores": 16}, 6),
        ({}, {"free": 2e9}, 2),
        ({}, {"free": 1e8}, 1),
        ({}, {"jobs": 3}, 3),
        ({"threads": 2}, {}, 2),
        ({"env__subprocesses": True}, {}, 1),
        ({"steps": 1000}, {}, 1),
    ],
)
def test_as_many_runs_go_at_once_as_cores_and_memory_hold(changes, limits, expected):
    assert at_once(settings(STUDY, **changes), **limits) == expected


@pytest.mark.parametrize(("gpus", "bytes_", "expected"), [(1, 80e9, 4), (2, 80e9, 6), (1, 2.5e9, 2), (2, 1e9, 2)])
def test_a_gpu_is_shared_by_a_few_runs_that_fit_it_together(gpus, bytes_, expected, monkeypatch):
    monkeypatch.setattr("rlpipe.planning.parallelism.pick_device", lambda name: torch.device("cuda"))
    monkeypatch.setattr(torch.cuda, "device_count", lambda: gpus)
    monkeypatch.setattr(torch.cuda, "get_device_properties", lambda device: mock.Mock(total_memory=int(bytes_)))
    assert at_once(STUDY, cores=16) == expected


def test_what_only_this_process_knows_is_trained_in_it(capsys, monkeypatch):
    longer = gymnasium.envs.registration.EnvSpec("CartPole-v1", gymnasium.spec("CartPole-v1").entry_point)
    with mock.patch.dict(gymnasium.registry, {"CartPole-v1": longer}):
        assert at_once(STUDY) == 1 and "CartPole-v1 is registered only in this process" in capsys.readouterr().out
    Path("tabled.py").write_text(
        "import rlpipe\nTABLE = []\nclass Idea(rlpipe.Preprocessor):\n"
        + "    def preprocess_obs(self, obs): return obs * (2 + len(TABLE))\n"
    )
    monkeypatch.syspath_prepend(Path.cwd())
    assert at_once(settings(STUDY, preprocessors=["tabled:Idea"])) == 4
    __import__("tabled").TABLE.append(1)
    assert at_once(settings(STUDY, preprocessors=["tabled:Idea"])) == 1
    assert "this process has imported tabled" in capsys.readouterr().out


def test_a_run_keeps_its_threads_however_many_others_are_left(monkeypatch):
    monkeypatch.setattr(machine, "usable_cores", lambda: 2)
    values = settings(TINY_FRAMES, threads="auto", sweep={"seed": [1, 2]}, learner__anneal_steps=128)
    with (
        mock.patch("rlpipe.engines.local.Local.run", side_effect=KeyboardInterrupt),
        pytest.raises(KeyboardInterrupt),
    ):
        rlpipe.run(values, jobs=2)  # both are queued with one thread, and neither begins
    rlpipe.run(settings(values, steps=64, sweep={"seed": [1]}))
    folders = rlpipe.run(values, jobs=1)
    records = [RunFolder(folder).read_record() for folder in folders]
    assert [(record.hardware["threads"], record.moves) for record in records] == [(1, [])] * 2
    assert list(map(outcome, folders)) == list(map(outcome, rlpipe.run(settings(values, threads=1), out="twin")))
    (alone,) = rlpipe.run(settings(values, sweep={"seed": [3]}))
    assert RunFolder(alone).read_record().hardware["threads"] == 2


@pytest.mark.parametrize(
    ("base", "first", "second", "is_told"),
    [
        (TINY_FRAMES, 1, "auto", True),
        (TINY_FRAMES, 2, "auto", False),
        (TINY_FRAMES, 1, 1, False),
        (TINY_CARTPOLE, 1, "auto", False),  # so small a network gets one thread anyway
    ],
)
def test_a_resumed_run_says_that_it_leaves_cores_idle(base, first, second, is_told, monkeypatch, capsys):
    monkeypatch.setattr(machine, "usable_cores", lambda: 2)
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    rlpipe.run(settings(base, threads=first, steps=64, learner__anneal_steps=256))
    rlpipe.run(settings(base, threads=second, steps=256, learner__anneal_steps=256))
    said = capsys.readouterr().out
    assert "Resuming from step" in said
    assert ("This run keeps to" in said) == is_told
    if is_told:
        assert "1 of 2 threads" in said and "--set threads=2" in said


@pytest.mark.slow
def test_a_run_that_the_system_kills_goes_on_with_fewer_beside_it(two_at_once, capsys):
    Path("signal.txt").write_text(str(int(signal.SIGKILL)))
    folders = rlpipe.run(two_at_once)
    assert "Memory ran short, so the runs go on 1 at once" in capsys.readouterr().out
    assert list(map(outcome, folders)) == list(map(outcome, rlpipe.run(two_at_once, out="twin", jobs=1)))


@pytest.mark.slow
def test_a_worker_is_stopped_before_the_memory_runs_out(two_at_once, capsys, monkeypatch):
    monkeypatch.setattr(machine, "free_memory", lambda: 0 if list(Path().glob("pid-*")) else 10**11)
    values = settings(two_at_once, steps=12_800)
    folders = rlpipe.run(values)
    assert "Memory ran short" in capsys.readouterr().out
    assert [RunFolder(folder).state() for folder in folders] == ["finished"] * 2


@pytest.mark.slow
def test_a_workers_warnings_are_shown_also_when_quiet(two_at_once, capsys):
    rlpipe.run(settings(two_at_once, precision="tf32"), quiet=True)
    printed = capsys.readouterr()
    assert printed.err.count("tf32 needs CUDA") == 2 and not printed.out


SCRIPT = """
import json, sys, torch, rlpipe, rlpipe.system.machine
rlpipe.system.machine.usable_cores = lambda: 2
GAIN = 2
class Doubled(rlpipe.Preprocessor):
    def preprocess_obs(self, obs):
        return torch.mul(obs, GAIN)
print("the script has begun")
rlpipe.run(json.loads(sys.argv[1]) | {"preprocessors": [Doubled]})
"""


@pytest.mark.slow
def test_a_script_without_a_main_guard_runs_once_and_trains_its_class_side_by_side():
    Path("script.py").write_text(SCRIPT)
    values = settings(TINY_CARTPOLE, steps=10_240, learner={"rollout": 256, "epochs": 1}, sweep={"seed": [1, 2]})
    done = subprocess.run([sys.executable, "script.py", json.dumps(values)], capture_output=True, text=True)
    assert done.returncode == 0 and done.stdout.count("the script has begun") == 1, done.stderr
    assert "2 at once" in done.stdout and cli("status", "results").stdout.count("finished") == 2


@pytest.mark.slow
@pytest.mark.skipif(machine.usable_cores() < 2, reason="needs two cores")
def test_ctrl_c_saves_every_run_and_leaves_no_worker():
    Path("idea.py").write_text(PLUGIN)
    values = settings(STUDY, steps="10M", preprocessors=["idea.py:Idea"], sweep={"seed": [1, 2]})
    Path("study.yaml").write_text(json.dumps(values))
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    with subprocess.Popen([*RLPIPE, "run", "study.yaml"], start_new_session=True, **pipes) as process:
        while len(list(Path().glob("pid-*"))) < 2:
            assert process.poll() is None
            time.sleep(0.05)
        os.killpg(process.pid, signal.SIGINT)
        printed = process.communicate()[0]
    assert process.returncode == 130 and "Traceback" not in printed and "again to resume" in printed
    assert len(list(Path().rglob("checkpoint.pt"))) == 2
    with pytest.raises(ProcessLookupError):
        os.killpg(process.pid, 0)


@pytest.mark.slow
def test_what_a_worker_prints_goes_into_its_runs_log_without_secrets(two_at_once, capfd, monkeypatch):
    monkeypatch.setenv("MY_API_KEY", "abcdefgh12345")
    Path("chatty.py").write_text(
        "import rlpipe\nclass Chatty(rlpipe.Preprocessor):\n"
        "    def metrics(self):\n        print('my key is', 'abcdefgh' + '12345')\n        return {}\n"
        "    def preprocess_obs(self, obs):\n        return obs * 2\n"
    )
    folders = rlpipe.run(settings(two_at_once, preprocessors=["chatty.py:Chatty"]))
    printed = capfd.readouterr().out
    for folder in folders:
        assert f"what it prints is in {folder / 'worker.log'}" in printed
        lines = (folder / "worker.log").read_text().splitlines()
        assert lines == ["my key is <secret:MY_API_KEY>"] * len(rows(folder / "metrics.csv"))
