"""`rlpipe compare` on an experiment file. In its environment, a run's score is about 21 times `reward`."""

import json
import os
import signal
import subprocess
from pathlib import Path
from types import SimpleNamespace

import pytest

import rlpipe
from rlpipe.launch.progress import Output
from rlpipe.launch.session import train_run
from rlpipe.rundir.folder import RunFolder
from rlpipe.system.ranks import ALONE
from support import RLPIPE, TINY_CARTPOLE, cli, rows, settings, toy
from support.forked import running

KILLER = """\
import os, pathlib, signal, rlpipe
class Killer(rlpipe.Preprocessor):
    def update_obs(self, obs):
        if os.path.exists("armed") and any(pathlib.Path("results").rglob("same/*/seed-5/metrics.csv")):
            os.remove("armed")
            os.kill(os.getpid(), signal.SIGKILL)
"""


def paying(reward, **more):
    return {"env": {"kwargs": {"reward": reward, **more}}}


def write_study(variants, **changes):
    env = toy("Scripted", lengths=[20, 20, 21, 21, 21, 22, 22]) | {"num_envs": 2}
    values = settings(TINY_CARTPOLE, env=env, steps=64, learner__epochs=1, warmup_steps=8, variants=variants)
    Path("study.yaml").write_text(json.dumps(values | {"compare": {"max_seeds": 6}} | changes))
    return "study.yaml"


def seeds(variant):
    return sorted(int(path.parent.name[5:]) for path in Path("results/study", variant).glob("*/seed-*/run.json"))


def test_a_variant_stops_once_it_is_decided_and_later_commands_agree():
    study = write_study({"rich": paying(3), "baseline": {}, "same": {}})
    rich, same = found = rlpipe.compare(study, quiet=True)
    assert (rich.verdict, rich.seeds, same.verdict, same.seeds) == ("better", 3, "undecided", 6)
    assert seeds("rich") == [1, 2, 3] and seeds("same") == seeds("baseline") == [1, 2, 3, 4, 5, 6]

    assert rlpipe.compare("results/study") == [rich, same]
    assert rlpipe.compare("results/study/baseline", "results/study/rich") == [rich]
    again = cli("compare", study).stdout
    assert "Training" not in again and all(str(verdict) in again for verdict in found)
    rlpipe.report("results/study")
    assert [float(row["low"]) for row in rows(Path("results/study/report/verdicts.csv"))] == [rich.low, same.low]

    # The same scores, had they been collected at once, would have a narrower interval.
    _, at_once = rlpipe.compare("results/study/report/scores.csv")
    assert at_once.difference == pytest.approx(same.difference) and at_once.high < same.high


def test_the_verdicts_on_a_stored_study_come_in_the_order_of_its_file():
    study = write_study({"baseline": {}, "zebra": {}, "aardvark": paying(3)})
    found = rlpipe.compare(study, max_seeds=2, quiet=True)
    assert [verdict.variant for verdict in found] == ["zebra", "aardvark"]
    assert rlpipe.compare("results/study") == found


def test_run_ends_with_the_verdict_and_compare_uses_its_runs():
    study = write_study({"old": {}, "new": paying(3)}, sweep={"seed": [7, 8, 9]})
    assert "new against old: better after 3 seeds" in cli("run", study).stdout
    assert rlpipe.compare("results/study")[0].baseline == "old"
    result = cli("compare", study).stdout
    assert "Training" not in result and "new against old: better after 3 seeds" in result


def test_raising_max_seeds_goes_on_and_a_picked_variant_brings_the_baseline():
    study = write_study({"baseline": {}, "same": {}, "other": {}})
    assert "Raise it to go on" in cli("compare", study, "--variant", "same", "--max-seeds", 2).stdout
    assert (seeds("baseline"), seeds("same"), seeds("other")) == ([1, 2], [1, 2], [])
    (found,) = rlpipe.compare(study, variant="same", max_seeds=3, quiet=True)
    assert found.seeds == 3 and rlpipe.compare("results/study") == [found]


def test_a_dry_run_gives_the_least_and_the_most(monkeypatch):
    monkeypatch.setattr("rlpipe.launch.duration.time_a_step", lambda config, cores: 10)
    result = cli("compare", write_study({"baseline": {}, "mine": paying(3)}), "--dry-run").stdout
    assert "At least 6 runs to train, roughly 64 minutes" in result and "At most 12 runs" in result
    assert not Path("results").exists()


@pytest.mark.slow
def test_a_study_that_is_killed_comes_to_the_same_verdict():
    Path("killer.py").write_text(KILLER)
    study = write_study({"baseline": {}, "same": {"preprocessors": ["killer.py:Killer"]}})
    Path("armed").touch()
    with running("compare", study) as command:
        assert command.wait() == -signal.SIGKILL
    (midway,) = rlpipe.compare("results/study")
    assert (midway.verdict, midway.seeds) == ("undecided", 3)
    (resumed,), (unbroken,) = rlpipe.compare(study, quiet=True), rlpipe.compare(study, out="twin", quiet=True)
    assert (resumed.seeds, resumed.low, resumed.high) == (6, unbroken.low, unbroken.high)


def test_a_run_that_diverges_counts_against_its_variant_and_is_named():
    study = write_study({"baseline": {}, "bold": paying(3, fault="nan_obs", fault_at=25)}, compare={"max_seeds": 2})
    (found,) = rlpipe.compare(study, quiet=True)
    assert found.difference <= 0 and found.seeds == 2
    assert [note.split()[0].rpartition("/")[2] for note in found.notes if "diverged" in note] == ["seed-1", "seed-2"]


def test_a_run_that_fails_gives_no_verdict():
    result = cli("compare", write_study({"baseline": {}, "broken": paying(3, fault="raise", fault_at=25)}))
    assert result.exit_code == 1 and "the wheels came off" in result.stderr and "against" not in result.stdout


def test_the_verdict_says_what_else_differs():
    variants = {"baseline": {}, "longer": {"steps": 128}, "richer": paying(5), "same": {}}
    longer, richer, same = rlpipe.compare(write_study(variants), max_seeds=2, quiet=True)
    assert "They differ in budget: longer has 128 steps, and baseline has 64 steps." in longer.notes
    assert "reward_scale is 5 for richer and 1 for baseline" in richer.notes[0] and not same.notes


def test_with_the_score_eval_each_round_is_evaluated():
    study = write_study({"baseline": {}, "rich": paying(3)}, compare={"score": "eval", "max_seeds": 6})
    (found,) = rlpipe.compare(study, overrides={"evaluation.episodes": 2}, quiet=True)
    assert found.verdict == "better" and len(list(Path("results").rglob("eval.json"))) == 6
    assert rlpipe.compare("results/study") == [found]


def test_overwriting_leaves_no_old_seed_in_the_study():
    rlpipe.compare(write_study({"baseline": {}, "mine": {}}), quiet=True)
    study = write_study({"baseline": {}, "mine": paying(3)})
    assert "--overwrite-changed" in cli("compare", study).stderr
    (found,) = rlpipe.compare(study, overwrite="changed", quiet=True)
    assert found.verdict == "better" and seeds("mine") == [1, 2, 3] and rlpipe.compare("results/study") == [found]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"variants": {"a": {}}}, "nothing to compare"),
        ({"compare": {"baseline": "olf"}}, 'Did you mean "old"'),
        ({"compare": {"max_seeds": 1}}, "compare.max_seeds"),
        ({"compare": {"margn": 1}}, 'Did you mean "margin"'),
        ({"variants": {"a": {}, "b": {"compare": {"margin": 1}}}}, "Move it to the top level"),
    ],
)
def test_a_study_that_cannot_give_a_verdict_is_refused(changes, message):
    result = cli("compare", write_study(**{"variants": {"old": {}, "new": {}}} | changes))
    assert result.exit_code == 2 and message in result.stderr and not Path("results").exists()


@pytest.mark.slow
def test_rounds_work_with_jobs():
    (found,) = rlpipe.compare(write_study({"baseline": {}, "rich": paying(3)}), jobs=2, max_seeds=2, quiet=True)
    assert found.seeds == 2 and found.difference > 30


@pytest.mark.slow
def test_rounds_work_on_ray(on_loopback_only):
    pytest.importorskip("ray")
    prefix, environment = on_loopback_only
    command = [*prefix, *RLPIPE, "compare", write_study({"baseline": {}, "same": {}}), "--engine=ray", "--max-seeds=4"]
    result = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=240)
    assert "Round 2" in result.stdout and "same against baseline: undecided after 4 seeds" in result.stdout


@pytest.fixture
def slurm(monkeypatch):
    """A queue that lists what the file `queue` does."""
    pytest.importorskip("submitit")
    sbatch = "echo Submitted batch job 7; [ -e cancel ] || seq -f 7_%g 0 9 >queue"
    for name, script in {"sbatch": sbatch, "srun": "", "squeue": "cat queue"}.items():
        Path(name).write_text(f"#!/bin/sh\n{script}\n")
        Path(name).chmod(0o755)
    Path("queue").touch()
    monkeypatch.setenv("PATH", str(Path.cwd()), prepend=os.pathsep)


def test_on_slurm_each_round_waits_for_its_jobs(slurm, monkeypatch):
    def train_all(seconds):
        for folder in RunFolder.find_all(Path("results")):
            train_run(folder, Output(), 1, ALONE)
        Path("queue").write_text("")

    monkeypatch.setattr("rlpipe.launch.launcher.time", SimpleNamespace(sleep=train_all))
    (found,) = rlpipe.compare(write_study({"baseline": {}, "same": {}}), engine="slurm", max_seeds=4, quiet=True)
    assert found.seeds == 4


def test_on_slurm_a_cancelled_job_is_not_waited_for(slurm):
    Path("cancel").touch()
    result = cli("compare", write_study({"baseline": {}, "same": {}}), "--engine", "slurm")
    assert result.exit_code == 1 and "it is pending" in result.stderr
