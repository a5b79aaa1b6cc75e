"""A run that has finished in one experiment is copied into another, and not trained again."""

import json
import shutil
from pathlib import Path
from unittest import mock

import pytest

import rlpipe
from rlpipe.rundir.folder import RunFolder
from rlpipe.session import train_run as session
from support import TINY_CARTPOLE, TINY_Q, cli, outcome, rows, settings, trains

FIRST = settings(TINY_CARTPOLE, name="first", steps=128, preprocessors=["idea.py:Idea"])
SECOND = settings(FIRST, name="second", variant="baseline")
IDEA = "import rlpipe\nclass Idea(rlpipe.Preprocessor):\n    def preprocess_obs(self, obs):\n        return obs * 2\n"


@pytest.fixture(autouse=True)
def idea():
    Path("idea.py").write_text(IDEA)


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.curve
@pytest.mark.parametrize("learner", [FIRST["learner"], TINY_Q], ids=["ppo", "replay"])
def test_a_copy_is_whole_says_so_and_goes_its_own_way(learner, capsys):
    first, second = (settings(values, learner=learner | {"anneal_steps": 256}) for values in (FIRST, SECOND))
    (original,) = rlpipe.run(first)
    before = contents(original)
    assert trains(second) == 0 and "Reused 1 finished run" in capsys.readouterr().out
    (copy,) = rlpipe.run(second)
    record = RunFolder(copy).read_record()
    assert outcome(copy) == outcome(original) and (copy / "curve.png").exists()
    assert (record.name, record.variant, record.state) == ("second", "baseline", "finished")
    assert record.copied_from == str(original) and record.id != RunFolder(original).read_record().id

    rlpipe.run(settings(second, steps=192))
    assert contents(original) == before
    shutil.rmtree("results/first")
    rlpipe.run(settings(second, steps=256))
    assert outcome(copy) == outcome(rlpipe.run(settings(second, steps=256), out="twin")[0])
    assert len(rlpipe.load_agent(copy).evaluate(1)) == 1


@pytest.mark.parametrize(
    "changes",
    [
        {"seed": 2},
        {"steps": 64},
        {"steps": 192},
        {"learner__lr": 1e-3},
        {"precision": "bf16"},
        {"evaluation": {"every_steps": 64, "episodes": 1}},
        {"checkpoint": {"keep_every_steps": 64}},
        {"loggers": ["tensorboard"]},
    ],
    ids=lambda changes: next(iter(changes)),
)
def test_other_settings_train_anew(changes):
    rlpipe.run(FIRST)
    assert trains(settings(SECOND, **changes)) == 1


def edit_record(folder, **changes):
    RunFolder(folder).update_record(**changes)


def with_version(name):
    return lambda folder: edit_record(folder, versions=RunFolder(folder).read_record().versions | {name: "other"})


def truncate(path):
    path.write_bytes(path.read_bytes()[:-100])


@pytest.mark.parametrize(
    "spoil",
    [
        lambda folder: Path("idea.py").write_text(IDEA.replace("* 2", "* 3")),
        with_version("torch"),
        with_version("rlpipe's source"),
        lambda folder: edit_record(folder, state="interrupted"),
        lambda folder: edit_record(folder, code={}),
        lambda folder: (folder / "checkpoint.pt").unlink(),
        lambda folder: truncate(folder / "checkpoint.pt"),
        lambda folder: truncate(folder / "actions.bin"),
        lambda folder: (folder / "episodes.csv").write_text("step,score,length,truncated,env,seconds\n"),
        lambda folder: (folder / "run.json").write_text("{"),
        lambda folder: shutil.move("results/first", "elsewhere"),
    ],
    ids=["code", "torch", "rlpipe", "unfinished", "untold", "checkpoint", "cut", "actions", "log", "record", "out"],
)
def test_a_run_that_may_not_be_the_same_or_whole_is_not_reused(spoil):
    spoil(*rlpipe.run(FIRST))
    assert trains(SECOND) == 1


def test_an_extended_run_is_not_a_straight_one_and_other_first_weights_are_another_run():
    rlpipe.run(settings(FIRST, steps=64))
    rlpipe.run(FIRST)
    assert trains(SECOND) == 1
    assert trains(settings(FIRST, name="a", init_from="results/first")) == 1
    assert trains(settings(FIRST, name="b", init_from="results/second")) == 1
    assert trains(settings(FIRST, name="c", init_from="results/second")) == 0


def test_overwrite_always_trains_and_a_dry_run_says_what_would_be_reused():
    rlpipe.run(FIRST)
    Path("second.yaml").write_text(json.dumps(SECOND))
    assert "\nreuse " in cli("run", "second.yaml", "--dry-run").stdout and not Path("results/second").exists()
    assert trains(SECOND, overwrite=True) == 1 and trains(SECOND, overwrite=True) == 1


def test_after_overwrite_further_seeds_are_trained_too():
    rlpipe.run(settings(FIRST, sweep={"seed": [1, 2]}))
    assert trains(SECOND, overwrite=True) == 1
    assert trains(settings(SECOND, sweep={"seed": [1, 2]})) == 1


def test_a_second_idea_trains_none_of_the_baseline():
    for name, stage in (("first", "clip_obs"), ("second", "symlog_obs")):
        variants = {"baseline": {}, name: {"preprocessors": [stage]}}
        with mock.patch.object(session, "train_run", wraps=session.train_run) as train_run:
            rlpipe.compare(settings(TINY_CARTPOLE, name=name, variants=variants), max_seeds=2)
    assert [call.args[0].path.parts[2] for call in train_run.call_args_list] == ["second"] * 2


@pytest.mark.parametrize("file", ["metrics.csv", "actions.bin", "checkpoint.pt"])
def test_a_copy_that_was_cut_short_ends_as_the_original(file):
    from rlpipe.planning import reuse

    def write(path, data, real=reuse.write_atomically):
        real(path, data)
        if path.name == file:
            raise KeyboardInterrupt

    (original,) = rlpipe.run(FIRST)
    with mock.patch.object(reuse, "write_atomically", write), pytest.raises(KeyboardInterrupt):
        rlpipe.run(SECOND)
    (copy,) = rlpipe.run(SECOND)
    assert outcome(copy) == outcome(original) and len(rows(copy / "metrics.csv")) == 2
