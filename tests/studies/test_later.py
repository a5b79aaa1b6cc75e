"""A study can be found, handed over and cleaned, long after it was run."""

import json
import shutil
from pathlib import Path
from unittest import mock

import pytest

import rlpipe
from rlpipe.progress import overview
from rlpipe.rundir.folder import RunFolder
from support import ROOT, TINY_CARTPOLE, cli, outcome, settings

IDEA = """
import pathlib, rlpipe
from helper import FACTOR

class Gain(rlpipe.Preprocessor):
    def __init__(self, gain: float = 1.0):
        super().__init__()
        self.gain = gain * FACTOR * float((pathlib.Path(__file__).parent / "gain.txt").read_text())

    def preprocess_obs(self, obs):
        return obs * self.gain

class Mine(rlpipe.PPO):
    def normalize_advantages(self, advantage, valid):
        return advantage.sign()
"""
STUDY = settings(
    TINY_CARTPOLE,
    description="Is a gain of 100% [too] much?",
    variants={"baseline": {}, "mine": {"preprocessors": ["idea.py:Gain"], "learner": "idea.py:Mine"}},
    sweep={"preprocessors.Gain.gain": [2, 3]},
    compare={"max_seeds": 2},
)


def write_project(values=STUDY):
    Path("project").mkdir()
    Path("project/idea.py").write_text(IDEA)
    Path("project/helper.py").write_text("FACTOR = 0.5")
    Path("project/gain.txt").write_text("3")
    Path("project/study.yaml").write_text(json.dumps(values))
    return "project/study.yaml"


def files_of(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def test_a_renamed_folder_gets_more_seeds_without_the_users_files_as_the_file_would_have():
    file = write_project()
    rlpipe.compare(file, quiet=True)
    shutil.copytree("results/study", "elsewhere/gift")
    expected = rlpipe.compare(file, max_seeds=3, quiet=True)
    shutil.rmtree("project")

    found = rlpipe.compare("elsewhere/gift", max_seeds=3, quiet=True)
    assert [(verdict.variant, verdict.runs) for verdict in found] == [("mine,gain=2", 3), ("mine,gain=3", 3)]
    assert [verdict.change for verdict in found] == [verdict.change for verdict in expected]
    run = "mine,gain=3/CartPole-v1/seed-3"
    assert RunFolder(Path("elsewhere/gift", run)).read_record().copied_from is None
    assert outcome(Path("elsewhere/gift", run)) == outcome(Path("results/study", run))
    assert set(rlpipe.load_results("elsewhere/gift")["variant"]) == {"baseline", "mine,gain=2", "mine,gain=3"}


def test_a_moved_folder_finishes_its_runs_from_within(monkeypatch):
    file = write_project(STUDY | {"sweep": {"seed": [4, 5]}})
    with mock.patch("rlpipe.engines.local.Local.run", side_effect=KeyboardInterrupt):
        assert cli("run", file).exit_code == 130
    shutil.move("results/study", "moved")
    shutil.rmtree("project")
    monkeypatch.chdir("moved")
    assert cli("run", ".").exit_code == 0
    assert [run.state() for run in RunFolder.find_all(Path())] == ["finished"] * 4
    assert "Already finished: 4 of 4" in cli("run", ".").stdout
    assert len(rlpipe.run(".", overrides={"sweep.seed": [4, 5, 6]}, quiet=True)) == 6


def test_variants_that_were_run_one_at_a_time_are_all_kept():
    file = write_project(STUDY | {"sweep": {}})
    rlpipe.run(file, variant="mine", quiet=True)
    rlpipe.run(file, variant="baseline", quiet=True)
    shutil.rmtree("project")
    assert "Already finished: 2 of 2" in cli("run", "results/study").stdout


def test_the_folder_of_one_run_knows_that_it_was_extended():
    (run,) = rlpipe.run(TINY_CARTPOLE, quiet=True)
    rlpipe.run(run, overrides={"steps": 512}, quiet=True)
    assert "Already finished" in cli("run", "results/experiment").stdout


def test_a_file_of_the_users_in_the_experiments_folder_stays():
    Path("results/experiment").mkdir(parents=True)
    Path("results/experiment/experiment.yaml").write_text("mine")
    Path("experiment.yaml").write_text(json.dumps(TINY_CARTPOLE))
    assert "is not as rlpipe wrote it" in cli("run", "experiment.yaml").stderr
    assert Path("results/experiment/experiment.yaml").read_text() == "mine"


def test_another_description_trains_nothing_and_a_list_is_no_description():
    Path("a.yaml").write_text(json.dumps(TINY_CARTPOLE))
    cli("run", "a.yaml")
    assert "Already finished" in cli("run", "a.yaml", "--set", "description=1.10").stdout
    assert " 1.10" in cli("status", "results").stdout
    assert "description is free text" in cli("run", "a.yaml", "--set", "description=[a]").stderr


@pytest.fixture
def three_experiments():
    verdicts = rlpipe.compare(write_project(), quiet=True)
    shutil.copytree("results/study", "results/copy")
    shutil.copytree(ROOT / "tests/fixtures/format-2/study", "results/old")
    return verdicts


def lines_of_status():
    result = cli("status", "results")
    assert result.exit_code == 0
    return {line.split()[0]: line for line in result.stdout.splitlines() if line}


def test_status_gives_each_experiment_a_line_with_the_verdict_that_compare_gave(three_experiments, monkeypatch):
    before = files_of("results")
    assert "undecided" in lines_of_status()["old"]
    monkeypatch.setattr(overview, "_MOST_JUDGED", 0)
    lines = lines_of_status()
    assert lines.keys() == {"experiment", "copy", "old", "study"}
    for text in ("6/6 runs", STUDY["description"], *(f"{v.variant}: {v.summary}" for v in three_experiments)):
        assert text in lines["study"] and text in lines["copy"]
    assert "see rlpipe compare" in lines["old"]
    assert files_of("results") == before
    assert cli("status", "results/study").stdout.count("finished") == 6


def test_status_never_shows_a_verdict_that_the_runs_no_longer_give(three_experiments):
    shutil.rmtree("results/copy/mine,gain=2/CartPole-v1/seed-2")
    assert f"mine,gain=2: {three_experiments[0].summary}" not in lines_of_status()["copy"]


@pytest.mark.parametrize("file", ["experiment.json", "compare.json", "baseline/CartPole-v1/seed-1/run.json"])
def test_a_damaged_experiment_hides_no_other(file, three_experiments):
    Path("results/copy", file).write_text("[")
    lines = lines_of_status()
    assert "damaged" in lines["copy"] and "6/6 runs" in lines["study"]


@pytest.mark.filterwarnings("ignore::rlpipe.errors.ResultWarning")
def test_clean_asks_first_and_leaves_verdicts_and_reports_as_they_were():
    file = write_project()
    rlpipe.compare(file, quiet=True)
    verdicts = rlpipe.compare(file, overwrite=True, quiet=True)
    rlpipe.report("results/study", out="before")
    everything = files_of("results")

    assert "6 finished runs" in cli("clean", "results", "--dry-run").stdout
    assert cli("clean", "results").exit_code == 1  # nobody is there to say yes
    assert files_of("results") == everything

    assert "Freed" in cli("clean", "results", "--yes").stdout
    assert not list(Path("results").rglob("*.pt")) and not list(Path("results/.trash").iterdir())
    assert rlpipe.compare("results/study") == verdicts
    rlpipe.report("results/study", out="after")
    for name in ("index.html", "verdicts.csv", "scores.csv", "curves.png", "settings.tex"):
        assert Path("after", name).read_bytes() == Path("before", name).read_bytes()
    assert "nothing to clean" in cli("clean", "results").stdout
    assert [verdict.runs for verdict in rlpipe.compare("results/study", max_seeds=3, quiet=True)] == [3, 3]


def test_a_cleaned_run_says_so_when_it_is_asked_to_play_or_to_go_on():
    first, _ = rlpipe.run(settings(TINY_CARTPOLE, sweep={"seed": [1, 2]}), quiet=True)
    cli("clean", "results", "--yes")
    for command in (["eval", first], ["eval", "results"], ["export", first, "-o", "a.pt2"]):
        assert "rlpipe clean has deleted" in cli(*command).stderr
    assert "deleted by rlpipe clean" in cli("run", first, "--set", "steps=512").stderr
    assert cli("run", first, "--overwrite").exit_code == cli("eval", first).exit_code == 0


def test_clean_leaves_what_is_unfinished_busy_or_behind_a_link():
    values = settings(TINY_CARTPOLE, sweep={"seed": [1, 2, 3]}, checkpoint={"keep_every_steps": 128})
    unfinished, busy, with_links = map(RunFolder, rlpipe.run(values, quiet=True))
    rlpipe.run(TINY_CARTPOLE | {"seed": 9}, out="outside", quiet=True)
    unfinished.update_record(state="interrupted")
    shutil.move(with_links.milestones, "outside/milestones")
    with_links.milestones.symlink_to(Path("outside/milestones").absolute())
    Path("results/linked").symlink_to(Path("outside/experiment").absolute())
    Path("results/.trash").symlink_to(Path("outside").absolute())
    outside = files_of("outside")
    with busy.locked():
        assert cli("clean", "results", "--yes").exit_code == 0
    assert unfinished.checkpoint.exists() and busy.checkpoint.exists() and not with_links.checkpoint.exists()
    assert files_of("outside") == outside


def test_clean_leaves_runs_that_their_study_has_yet_to_evaluate():
    rlpipe.run(write_project(STUDY | {"sweep": {}, "compare": {"score": "eval"}}), quiet=True)
    assert "yet to evaluate them: 2 runs" in cli("clean", "results", "--yes").stdout
    assert len(list(Path("results").rglob("checkpoint.pt"))) == 2
