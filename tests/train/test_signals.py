"""Real processes and real signals. benchmarks/faults.py is the long version."""

import os
import random
import signal
import time
from contextlib import ExitStack
from pathlib import Path

import psutil
import pytest

import rlpipe
from rlpipe.rundir.folder import RunFolder
from rlpipe.train.collector import Collector
from support import TINY_CARTPOLE, TINY_Q, cli, outcome, rows, settings
from support.forked import running

FOLDER = Path("results/exp/default/CartPole-v1/seed-1")
LONG = settings(TINY_CARTPOLE, steps=64 * 30, preprocessors=["standardize_obs"])


def wait_for(condition, process):
    deadline = time.monotonic() + 90
    while not condition():
        assert process.is_alive() and time.monotonic() < deadline
        time.sleep(0.002)


@pytest.fixture
def start():
    def start_run(values):
        """Returns once the run has logged a few more updates."""
        Path("exp.yaml").write_text(str(values))
        before, log = RunFolder(FOLDER).read_record().checkpoint_step, FOLDER / "metrics.csv"
        process = started.enter_context(running("run", "exp.yaml"))
        wait_for(lambda: log.exists() and len(rows(log)) > before / 64 + 3, process)
        return process

    with ExitStack() as started:
        yield start_run


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
@pytest.mark.slow
def test_a_signal_checkpoints_at_the_next_update_and_exits(number, start):
    process = start(LONG)
    process.send_signal(number)
    assert process.wait() == 128 + number and "again to resume" in process.stderr.read_text()
    assert rlpipe.load_agent(FOLDER).step == int(rows(FOLDER / "metrics.csv")[-1]["step"]) < LONG["steps"]
    assert "interrupted" in cli("status", "results").stdout
    assert outcome(rlpipe.run("exp.yaml")[0]) == outcome(rlpipe.run("exp.yaml", out="twin")[0])


def test_a_second_ctrl_c_exits_at_once_and_a_second_process_stays_out(start):
    Path("stuck.py").write_text(
        "import pathlib, time, rlpipe\n"
        "class Stuck(rlpipe.Preprocessor):\n"
        "    def update_rew(self, reward, nonterminal, valid):\n"
        "        if pathlib.Path('hang').exists():\n"
        "            pathlib.Path('hanging').touch()\n"
        "            time.sleep(600)\n"
    )
    process = start(settings(LONG, steps="1M", preprocessors=["stuck.py:Stuck"]))
    Path("hang").touch()
    wait_for(Path("hanging").exists, process)
    assert "running" in cli("status", "results").stdout
    for flags in ([], ["--overwrite"]):
        second = cli("run", "exp.yaml", *flags)
        assert second.exit_code == 1 and "another process is already training" in second.stderr
    process.send_signal(signal.SIGINT)
    assert process.wait(0.5) is None
    process.send_signal(signal.SIGINT)
    assert process.wait() == 130 and rows(FOLDER / "metrics.csv")


@pytest.mark.parametrize(
    "changes", [{"network": {"memory": {"type": "lstm", "size": 8}}}, {"learner": TINY_Q}], ids=["lstm", "replay"]
)
@pytest.mark.slow
def test_after_kill_9_at_any_moment_the_run_ends_as_its_twin_does(changes, start):
    values = settings(LONG, steps=64 * 24, checkpoint={"every_steps": 64}, **changes)
    process = start(values)
    time.sleep(random.Random(0).uniform(0, 0.1))
    process.kill()
    process.wait()
    assert "interrupted" in cli("status", "results").stdout
    process = start(values)
    while not (FOLDER / ".checkpoint.pt.partial").exists():  # this time in the middle of a save
        assert process.is_alive()
    process.kill()
    process.wait()
    assert outcome(rlpipe.run("exp.yaml")[0]) == outcome(rlpipe.run("exp.yaml", out="twin")[0])


def test_a_signal_cuts_an_evaluation_short_and_resuming_makes_up_for_it(monkeypatch):
    values, collect = settings(TINY_CARTPOLE, evaluation={"every_steps": 256}), Collector.collect
    twin, played = outcome(rlpipe.run(values, out="twin")[0]), []

    def signalled(collector, *args, **kwargs):
        if collector.length == 1:
            played.append(signal.raise_signal(signal.SIGTERM))
        return collect(collector, *args, **kwargs)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Collector, "collect", signalled)
        rlpipe.run(values)
    assert len(played) == 1 and rlpipe.load_agent("results").step == 256
    assert "interrupted" in cli("status", "results").stdout and outcome(rlpipe.run(values)[0]) == twin


@pytest.mark.slow
def test_a_hang_up_of_the_whole_group_saves_a_run_with_subprocesses(start):
    process = start(settings(LONG, steps="1M", env__num_envs=1, env__subprocesses=True, learner__rollout=64))
    os.killpg(process.pid, signal.SIGHUP)
    assert process.wait() == 129 and process.stderr.read_text().startswith("Interrupted.")
    assert "interrupted" in cli("status", "results").stdout and rlpipe.load_agent(FOLDER).step


@pytest.mark.parametrize("flags", [("--jobs", "2"), ("--set", "env.subprocesses=true")])
@pytest.mark.slow
def test_ctrl_c_while_processes_start_is_no_failure(flags):
    Path("exp.yaml").write_text(str(settings(LONG, steps="1M", env__num_envs=2, sweep={"seed": [1, 2]})))
    with running("run", "exp.yaml", *flags) as process:
        wait_for(lambda: FOLDER.exists() and len(psutil.Process(process.pid).children()) > 1, process)
        os.killpg(process.pid, signal.SIGINT)
        assert process.wait() == 130 and process.stderr.read_text().startswith("Interrupted.")
    status = cli("status", "results").stdout
    assert "interrupted" in status and "failed" not in status
