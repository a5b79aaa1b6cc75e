import json
import signal
import subprocess
import time
from pathlib import Path

import pytest

import rlpipe
from rlpipe.config.experiment import read_experiment
from rlpipe.engines.jobs import Training
from rlpipe.planning.planner import Planner
from rlpipe.planning.prepare import prepare
from rlpipe.progress.output import Output
from rlpipe.rundir.code import CodeReader
from rlpipe.system.ranks import ALONE
from support import RLPIPE, TINY_CARTPOLE, cli, outcome, settings
from support.forked import running

# The first process to get halfway through a run sends itself the signal that `signal.txt` names.
PLUGIN = """\
import contextlib, os, pathlib, torch, rlpipe
class Idea(rlpipe.Preprocessor):
    def __init__(self, trigger: str = "", fails: bool = False):
        super().__init__()
        self.trigger, self.fails = pathlib.Path(trigger), fails
        self.register_buffer("updates", torch.zeros(()))
    def update_rew(self, reward, nonterminal, valid):
        assert not self.fails, "bad idea"
        self.updates += 1
        if self.updates == 3 and self.trigger.is_file():
            # Two runs may get here together. Only the one that removes the file goes on.
            with contextlib.suppress(FileNotFoundError):
                number = int(self.trigger.read_text())
                self.trigger.unlink()
                os.kill(os.getpid(), number)
"""


def write_study(signal_number=None, **changes):
    Path("idea.py").write_text(PLUGIN)
    if signal_number:
        Path("signal.txt").write_text(str(int(signal_number)))
    stage = {"type": "idea.py:Idea", "trigger": str(Path("signal.txt").absolute())}
    values = settings(TINY_CARTPOLE, preprocessors=[stage], checkpoint={"every_steps": 64}, sweep={"seed": [1, 2]})
    Path("study.yaml").write_text(json.dumps(values | changes))


def assert_same_as_in_turn():
    twins = rlpipe.run("study.yaml", out="twin")
    assert [outcome(Path("results", *twin.parts[1:])) for twin in twins] == list(map(outcome, twins))


@pytest.mark.slow
def test_jobs_give_the_same_runs_and_a_killed_one_stops_no_other():
    write_study(signal.SIGKILL)
    Path("study.yaml").write_text(json.dumps(json.loads(Path("study.yaml").read_text()) | {"variants": {"a": {}}}))
    result = cli("run", "study.yaml", "--jobs", 2)
    assert result.exit_code == 1 and "killed by SIGKILL" in result.stderr
    assert "failed" in (status := cli("status", "results").stdout) and "SIGKILL" in status
    assert cli("run", "study.yaml").exit_code == 0
    assert_same_as_in_turn()


def test_a_failure_stops_no_other_run_and_running_again_does_only_what_is_missing():
    write_study(variants={"bad": {"preprocessors": [{"type": "idea.py:Idea", "fails": True}]}, "good": {}})
    result = cli("run", "study.yaml")
    assert result.exit_code == 1 and "2 of 4 runs failed" in result.stderr
    status = cli("status", "results/study").stdout
    assert status.count(" finished ") == 2 and status.count(" failed ") == 2 and "bad idea" in status
    again = cli("run", "study.yaml", "--variant", "good", "--set", "sweep.seed=[1,2,3]")
    assert "Already finished: 2 of 3" in again.stdout and again.stdout.count("Training") == 1
    listing = cli("run", "study.yaml", "--dry-run").stdout.partition("\n\n")[2].splitlines()
    assert [line.split()[0] for line in listing[1:5]] == ["start", "start", "skip", "skip"] and " MB " in listing[1]


def test_every_run_is_validated_before_the_first_starts():
    write_study(variants={"good": {}, "bad": {"preprocessors": ["crop"]}})
    result = cli("run", "study.yaml")
    assert result.exit_code == 2 and "needs an image" in result.stderr and not Path("results").exists()


@pytest.mark.slow
def test_a_signal_to_the_command_saves_every_running_job():
    write_study(steps="10M", checkpoint={})
    with running("run", "study.yaml", "--jobs", "2") as process:
        while sum(path.stat().st_size > 1000 for path in Path().rglob("metrics.csv")) < 2:
            assert process.is_alive()
            time.sleep(0.05)
        process.terminate()
        assert process.wait() == 143
    assert len(list(Path().rglob("checkpoint.pt"))) == 2 and cli("status", "results").stdout.count("interrupted") == 2


@pytest.mark.slow
def test_on_ray_a_killed_workers_run_resumes_and_ends_the_same(on_loopback_only):
    pytest.importorskip("ray")
    write_study(signal.SIGKILL)
    prefix, environment = on_loopback_only
    result = subprocess.run(
        [*prefix, *RLPIPE, "run", "study.yaml", "--engine", "ray"],
        env=environment,
        capture_output=True,
        text=True,
        timeout=240,
    )
    assert result.returncode == 0, result.stderr
    assert not Path("signal.txt").exists()
    assert_same_as_in_turn()


@pytest.mark.slow
def test_through_submitit_a_job_that_is_warned_saves_requeues_and_ends_the_same():
    pytest.importorskip("submitit")
    from rlpipe.engines.slurm import Slurm

    write_study(signal.SIGUSR2, sweep={"seed": [1]}, checkpoint={})
    jobs = Planner(CodeReader(), 0, ALONE).plan(read_experiment(Path("study.yaml")), Path("results"))
    (run,) = prepare(jobs, Path(), Output())
    (task,) = Slurm(Output(), None, ALONE).submit([Training(run.folder, run.config)], cluster="local")
    task.result()
    assert "Resuming from step 192" in task.stdout()
    assert_same_as_in_turn()
