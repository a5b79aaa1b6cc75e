"""`rlpipe compare` on an experiment file."""

import json
import os
import re
import signal
import subprocess
from pathlib import Path
from types import SimpleNamespace

import pytest

import rlpipe
from rlpipe.progress.output import Output
from rlpipe.rundir.folder import RunFolder
from rlpipe.session.train_run import train_run
from rlpipe.system.ranks import ALONE
from support import RLPIPE, TINY_PONG, cli, rows, settings
from support.forked import running
from support.studies import ALIKE, folder, paying, seeds, write_study

KILLER = """\
import os, pathlib, signal, rlpipe
class Killer(rlpipe.Preprocessor):
    def update_obs(self, obs):
        if os.path.exists("armed") and any(pathlib.Path("results").rglob("same/*/seed-5/metrics.csv")):
            os.remove("armed")
            os.kill(os.getpid(), signal.SIGKILL)
"""


def test_a_variant_stops_once_it_is_decided_and_later_commands_agree():
    study = write_study({"rich": paying(3), "baseline": {}, "same": ALIKE})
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
    study = write_study({"baseline": {}, "zebra": ALIKE, "aardvark": paying(3)})
    found = rlpipe.compare(study, max_seeds=2, quiet=True)
    assert [verdict.variant for verdict in found] == ["zebra", "aardvark"]
    assert rlpipe.compare("results/study") == found


def test_run_ends_with_the_verdict_and_compare_uses_its_runs():
    study = write_study({"old": {}, "new": paying(3)}, sweep={"seed": [7, 8, 9]})
    assert "new against old: better after 3 runs" in cli("run", study).stdout
    assert rlpipe.compare("results/study")[0].baseline == "old"
    result = cli("compare", study).stdout
    assert "Training" not in result and "new against old: better after 3 runs" in result


def test_raising_max_seeds_goes_on_and_a_picked_variant_brings_the_baseline():
    study = write_study({"baseline": {}, "same": ALIKE, "other": ALIKE})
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
    study = write_study({"baseline": {}, "same": {"preprocessors": ["killer.py:Killer"], **ALIKE}})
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
    variants = {"baseline": {}, "longer": {"steps": 128}, "richer": paying(5), "same": ALIKE}
    longer, richer, same = rlpipe.compare(write_study(variants), max_seeds=2, quiet=True)
    assert "They differ in budget: longer has 128 steps, and baseline has 64 steps." in longer.notes
    assert f"most on {richer.games[0].game}: reward_scale is 5 for richer and 1 for baseline" in richer.notes[0]
    assert not same.notes


def test_with_the_score_eval_each_round_is_evaluated():
    study = write_study({"baseline": {}, "rich": paying(3)}, compare={"score": "eval", "max_seeds": 6})
    (found,) = rlpipe.compare(study, overrides={"evaluation.episodes": 2}, quiet=True)
    assert found.verdict == "better" and len(list(Path("results").rglob("eval.json"))) == 6
    assert rlpipe.compare("results/study") == [found]


def test_overwriting_leaves_no_old_seed_in_the_study():
    rlpipe.compare(write_study({"baseline": {}, "mine": ALIKE}), quiet=True)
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
        ({"compare": {"margin": 0.05}}, "write a percentage below 100, such as 10%, and not 0.05"),
        ({"compare": {"max_seeds": 1000}, "sweep": {"learner.lr": [1, 2, 3, 4, 5, 6]}}, "up to 12,000 runs"),
        ({"compare": {"margn": 1}}, 'Did you mean "margin"'),
        ({"variants": {"a": {}, "b": {"compare": {"margin": "1%"}}}}, "Move it to the top level"),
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
    command = [
        *prefix,
        *RLPIPE,
        "compare",
        write_study({"baseline": {}, "same": ALIKE}),
        "--engine=ray",
        "--max-seeds=4",
    ]
    result = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=240)
    assert "Round 2" in result.stdout and "same against baseline: undecided after 4 runs" in result.stdout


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
        for run in RunFolder.find_all(Path("results")):
            train_run(run, Output(), 1, ALONE)
        Path("queue").write_text("")

    monkeypatch.setattr("rlpipe.launch.driver.time", SimpleNamespace(sleep=train_all))
    (found,) = rlpipe.compare(write_study({"baseline": {}, "same": ALIKE}), engine="slurm", max_seeds=4, quiet=True)
    assert found.seeds == 4


def test_on_slurm_a_cancelled_job_is_not_waited_for(slurm):
    Path("cancel").touch()
    result = cli("compare", write_study({"baseline": {}, "same": ALIKE}), "--engine", "slurm")
    assert result.exit_code == 1 and "it is pending" in result.stderr


IDEAS = """\
import rlpipe, torch
class Divide(rlpipe.Preprocessor):
    def __init__(self, by: float = 1.0, late: bool = False):
        super().__init__()
        self.by, self.late = by, late
    def setup(self, context):
        self.clock = context.clock
    def preprocess_rew(self, reward):
        return reward / torch.where(self.clock.step > 0, self.by, 1.0 if self.late else self.by)
"""


def test_a_stage_that_changes_no_value_is_named_and_gets_no_more_seeds():
    Path("ideas.py").write_text(IDEAS)
    variants = {
        "baseline": {},
        "idle": {"preprocessors": ["...", "ideas.py:Divide"]},
        "late": {"preprocessors": ["...", {"type": "ideas.py:Divide", "by": 2, "late": True}]},
    }
    idle, late = rlpipe.compare(write_study(variants), max_seeds=4, quiet=True)
    assert idle.notes == ("The idea did nothing: the stage Divide changed no value in any run.",)
    assert (idle.verdict, idle.seeds_needed, seeds("idle")) == ("undecided", None, [1, 2])
    assert not late.notes and seeds("late") == [1, 2, 3, 4]


def test_an_option_that_changes_nothing_is_found_by_its_equal_runs():
    study = write_study({"baseline": {}, "mine": {"learner": {"target_kl": 1000}}, "twin": {}})
    result = cli("compare", study, "--max-seeds", 4)
    assert result.stdout.count("The idea did nothing") == 2 and seeds("mine") == [1, 2]
    assert "twin has the same settings as baseline" in result.stderr and "Raise it" not in result.stdout


def test_the_record_keeps_a_runs_warning_and_the_verdict_and_the_report_repeat_it(monkeypatch):
    warning = "ratio_error is 0.5, so learning sees other inputs than acting saw."

    def ratio_errors(parts, update):
        return [("ratio_error", warning)] if parts.config.variant == "mine" else []

    monkeypatch.setattr("rlpipe.checks.monitor._ratio_errors", ratio_errors)
    (found,) = rlpipe.compare(write_study({"baseline": {}, "mine": ALIKE}), max_seeds=2, quiet=True)
    assert json.loads((folder("mine", 1) / "run.json").read_text())["warnings"] == [warning]
    assert found.notes == (f"A warning from 2 runs of mine: {warning}",)
    assert found.notes[0] in cli("report", "results/study/mine").stderr


def test_a_dry_run_says_how_small_a_change_the_baselines_finished_runs_can_show():
    rlpipe.run(write_study({"baseline": {}}, "earlier", sweep={"seed": [1, 2, 3, 4]}), quiet=True)
    study = write_study({"baseline": {}, "mine": ALIKE})
    printed = cli("compare", study, "--dry-run").stdout
    assert re.search(r"finds a loss of \d% or a gain of \d% four times in five", printed)
    assert "too few finished runs" in cli("compare", study, "--dry-run", "--out", "elsewhere").stdout


def test_a_dry_run_warns_of_other_emulators_and_of_a_budget_in_which_no_episode_ends(monkeypatch):
    monkeypatch.setattr("rlpipe.launch.duration.time_a_step", lambda config, cores: 1)
    variants = {"baseline": {}, "ram": {"env": {"observe": ["pixels", "ram"]}}}
    Path("pong.yaml").write_text(json.dumps(settings(TINY_PONG, env__max_frames=10_000, variants=variants)))
    warnings = cli("compare", "pong.yaml", "--dry-run").stderr
    assert "ram has single emulators, and baseline has the vector emulator" in warnings
    assert "no episode of pong may end" in warnings
    assert "no episode" not in cli("compare", "pong.yaml", "--dry-run", "--set", "env.max_frames=160").stderr
