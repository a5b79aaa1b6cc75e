import json
import os
import subprocess
import sys
import threading
from pathlib import Path
from statistics import fmean

import pytest

import rlpipe
from rlpipe import InputError
from support import TINY_CARTPOLE, cli, outcome, rows, settings
from support.isolated import isolated

CALLS, RELEASE = [], threading.Event()


class Diary(rlpipe.Logger):
    def __init__(self, fault: str | None = None):
        self.fault = fault

    def start(self, config, folder, step):
        CALLS.append(("start", config["seed"], folder.name, step, threading.current_thread()))
        if self.fault == "exit":
            sys.exit("no key")

    def log(self, step, metrics):
        CALLS.append((step, metrics))
        if self.fault == "raise":
            raise ConnectionError("the server is down")
        if self.fault == "hang":
            RELEASE.wait()

    def close(self):
        CALLS.append(("close", threading.current_thread()))


def test_a_logger_gets_what_the_folder_gets_and_goes_on_after_a_resume():
    CALLS.clear()
    values = settings(TINY_CARTPOLE, loggers=[Diary], evaluation={"every_steps": 256, "episodes": 1})
    rlpipe.run(settings(values, steps=128))
    (folder,) = rlpipe.run(values)
    starts, closes = ([call for call in CALLS if call[0] == name] for name in ("start", "close"))
    assert [call[1:4] for call in starts] == [(1, "seed-1", 0), (1, "seed-1", 128)]
    assert [call[-1] for call in starts] == [call[-1] for call in closes] and starts[0][
        -1
    ] is not threading.main_thread()
    for name, log, column in (
        ("score", "episodes", "score"),
        ("entropy", "metrics", "entropy"),
        ("eval_score", "evaluations", "score"),
    ):
        logged = [(call[0], call[1][name]) for call in CALLS if isinstance(call[0], int) and name in call[1]]
        assert logged and logged == [(int(row["step"]), float(row[column])) for row in rows(folder / f"{log}.csv")]
    assert "Already finished" in cli("run", folder, "--set", "loggers=[]").stdout


@pytest.mark.parametrize(
    ("fault", "cause"), [("raise", "the server is down"), ("exit", "no key"), ("hang", "not caught up")]
)
def test_a_logger_that_fails_or_hangs_costs_one_warning_and_no_other_its_numbers(fault, cause, capsys, monkeypatch):
    monkeypatch.setattr("rlpipe.train.loggers.base.PATIENCE", 1 if fault == "hang" else 600)
    CALLS.clear()
    RELEASE.clear()
    try:
        (folder,) = rlpipe.run(settings(TINY_CARTPOLE, loggers=[{"type": Diary, "fault": fault}, Diary]))
    finally:
        RELEASE.set()
    warned = capsys.readouterr().err
    assert warned.count("Warning") == 1 and cause in warned and any(call[0] == 256 for call in CALLS)
    assert outcome(folder) == outcome(rlpipe.run(TINY_CARTPOLE, out="plain")[0])


@pytest.mark.parametrize("name", ["tensorboard", "wandb", "mlflow"])
def test_a_missing_library_gives_the_line_that_installs_it(name, monkeypatch):
    monkeypatch.setitem(sys.modules, name, None)
    with pytest.raises(InputError, match=rf'pip install "rlpipe\[{name}\]"'):
        rlpipe.run(settings(TINY_CARTPOLE, loggers=[name]))
    assert not Path("results").exists()


TRACKED = """
import json, sys, rlpipe, rlpipe.session.train_run, rlpipe.train.loggers.base
rlpipe.session.train_run.draw_curve, rlpipe.train.loggers.base.PATIENCE = lambda folder: None, 600
for steps in (128, 256):
    rlpipe.run(json.loads(sys.argv[1]) | {"steps": steps}, quiet=True)
from mlflow import MlflowClient
client = MlflowClient("sqlite:///mlflow.db")
(run,) = client.search_runs([client.get_experiment_by_name("experiment").experiment_id])
history = {name: client.get_metric_history(run.info.run_id, name) for name in ("score", "kl")}
history = {name: sorted((each.step, each.value) for each in found) for name, found in history.items()}
print(json.dumps([run.info.status, run.data.tags, run.data.params, history]))
"""


@pytest.mark.slow
def test_a_resumed_run_is_one_run_in_wandb_and_in_mlflow():
    values = settings(TINY_CARTPOLE, loggers=[{"type": "wandb", "mode": "offline"}, "mlflow"])
    quiet = {"WANDB_ERROR_REPORTING": "false", "MLFLOW_DISABLE_TELEMETRY": "true", "HOME": str(Path.cwd())}
    done = subprocess.run(
        isolated(sys.executable, "-c", TRACKED, json.dumps(values)),
        env=os.environ | quiet,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0 and "the logger" not in done.stderr, done.stderr
    status, tags, params, history = json.loads(done.stdout.splitlines()[-1])
    (folder,) = Path("results").rglob("seed-1")
    assert (status, tags["game"], tags["steps.now"], params["learner.rollout"]) == (
        "FINISHED",
        "CartPole-v1",
        "256",
        "16",
    )
    assert history["score"] == sorted([int(row["step"]), float(row["score"])] for row in rows(folder / "episodes.csv"))
    assert [step for step, _ in history["kl"]] == [64, 128, 192, 256]

    files = list(folder.glob("wandb/offline-run-*/*.wandb"))
    assert {file.name for file in files} == {f"run-{tags['rlpipe_id']}.wandb"}
    written = b"".join(file.read_bytes() for file in files)
    assert all(
        part in written for part in (b"experiment/default", b"CartPole-v1", b"global_step", b"explained_variance")
    )


def in_isolation(program, *arguments):
    """Runs a program that has no login, no terminal and no network."""
    inherited = {key: value for key, value in os.environ.items() if not key.startswith(("WANDB", "MLFLOW", "NETRC"))}
    environment = inherited | {"WANDB_ERROR_REPORTING": "false", "HOME": str(Path.cwd())}
    command = isolated(sys.executable, "-c", program, *map(json.dumps, arguments))
    return subprocess.run(command, env=environment, capture_output=True, text=True, stdin=subprocess.DEVNULL)


@pytest.mark.slow
def test_wandb_without_a_login_is_refused_before_training():
    program = "import json, sys, rlpipe; rlpipe.run(json.loads(sys.argv[1]))"
    done = in_isolation(program, settings(TINY_CARTPOLE, loggers=["wandb"]))
    assert done.returncode == 1 and "Run: wandb login" in done.stderr and not Path("results").exists()


def test_tensorboard_gets_the_mean_of_the_episodes_that_end_at_one_step():
    pytest.importorskip("tensorboard")
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    (folder,) = rlpipe.run(settings(TINY_CARTPOLE, env__num_envs=16, steps=1024, loggers=["tensorboard"]))
    scores = {}
    for row in rows(folder / "episodes.csv"):
        scores.setdefault(int(row["step"]), []).append(float(row["score"]))
    shown = EventAccumulator(str(folder / "tensorboard")).Reload().Scalars("game/score")
    assert any(len(set(each)) > 1 for each in scores.values())
    assert [point.step for point in shown] == list(scores)
    assert [point.value for point in shown] == pytest.approx([fmean(each) for each in scores.values()])


FAILS_ONCE = """
import json, sys, rlpipe, rlpipe.session.train_run as session, rlpipe.train.loggers.base
session.draw_curve, rlpipe.train.loggers.base.PATIENCE = lambda folder: None, 600
values, log, statuses = json.loads(sys.argv[1]), session.Session._log, []

def log_and_fail(self, update):
    log(self, update)
    assert update.step < 192, "a fault after the checkpoint of step 128"

for session.Session._log in (log_and_fail, log):
    try:
        rlpipe.run(values, quiet=True)
    except rlpipe.RunError:
        pass
    from mlflow import MlflowClient
    client = MlflowClient("sqlite:///mlflow.db")
    (run,) = client.search_runs([client.get_experiment_by_name("experiment").experiment_id])
    statuses.append(run.info.status)
from mlflow.environment_variables import MLFLOW_DISABLE_TELEMETRY
history = {name: client.get_metric_history(run.info.run_id, name) for name in ("score", "kl")}
steps = {name: sorted(each.step for each in found) for name, found in history.items()}
print(json.dumps([statuses, steps, MLFLOW_DISABLE_TELEMETRY.get()]))
"""


@pytest.mark.slow
def test_mlflow_shows_a_failure_has_each_step_once_and_sends_no_telemetry():
    done = in_isolation(FAILS_ONCE, settings(TINY_CARTPOLE, loggers=["mlflow"], checkpoint={"every_steps": 128}))
    assert done.returncode == 0, done.stderr
    statuses, steps, is_silent = json.loads(done.stdout.splitlines()[-1])
    (episodes,) = Path("results").rglob("episodes.csv")
    assert statuses == ["FAILED", "FINISHED"] and is_silent
    assert steps == {"kl": [64, 128, 192, 256], "score": [int(row["step"]) for row in rows(episodes)]}
