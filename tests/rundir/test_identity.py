"""Runs are one method if all that decides their result is the same, and not otherwise."""

from pathlib import Path

import pytest

import rlpipe
from rlpipe import plugins
from rlpipe.checks import behaviour
from rlpipe.rundir.folder import RunFolder
from rlpipe.rundir.provenance import SOURCE, library_versions
from support import TINY_CARTPOLE, settings, trains

RUN = settings(TINY_CARTPOLE, name="first", steps=128, preprocessors=["symlog_obs"])
LEARNERS = """\
import rlpipe

class Plain(rlpipe.PPO):
    pass

class Fading(rlpipe.PPO):
    def learn(self, rollout, step, generator):
        self.options.entropy_weight = 1 - step / self.task.steps
        return super().learn(rollout, step, generator)
"""

pytestmark = [pytest.mark.behaviour, pytest.mark.filterwarnings("ignore:The runs of default differ")]


def methods():
    return len(set(rlpipe.load_results("results/first")["variant"]))


@pytest.fixture
def next_release(monkeypatch):
    def install():
        versions = library_versions() | {SOURCE: "another", "rlpipe": "99"}
        for module in ("rundir.provenance", "checks.behaviour", "planning.recipes", "planning.reuse"):
            monkeypatch.setattr(f"rlpipe.{module}.library_versions", lambda: versions)
        behaviour._measure.cache_clear()

    yield install
    behaviour._measure.cache_clear()


def test_a_release_that_behaves_alike_reuses_and_pools_runs(next_release):
    rlpipe.run(RUN)
    next_release()
    assert trains(settings(RUN, name="second")) == 0
    assert trains(settings(RUN, sweep={"seed": [1, 2]})) == 1 and methods() == 1


@pytest.mark.parametrize("part", ["stage", "learner"])
def test_runs_from_before_and_after_an_edit_of_a_built_in_are_kept_apart(part, next_release, monkeypatch):
    rlpipe.run(RUN)
    next_release()
    if part == "stage":
        monkeypatch.setattr(plugins.find("preprocessor", "symlog_obs"), "preprocess_obs", lambda self, obs: obs.tanh())
    else:
        monkeypatch.setattr("rlpipe.learners.ppo.scheduled", lambda value, *_: value / 2)
    assert trains(settings(RUN, name="second")) == 1
    assert trains(settings(RUN, seed=2)) == 1 and methods() == 2


@pytest.mark.parametrize(("learner", "count"), [("Plain", 1), ("Fading", 2)])
def test_an_extended_run_is_pooled_with_a_straight_one_unless_its_learner_read_the_budget(learner, count):
    Path("mine.py").write_text(LEARNERS)
    values = settings(RUN, learner=RUN["learner"] | {"type": f"mine.py:{learner}", "lr_schedule": "constant"})
    rlpipe.run(settings(values, steps=64))
    rlpipe.run(settings(values, sweep={"seed": [1, 2]}))
    assert methods() == count


@pytest.mark.parametrize(("weight", "trained"), [({}, 0), ({"entropy_weight": 0.3}, 1)])
def test_an_option_that_a_record_lacks_has_its_default(weight, trained):
    folder = RunFolder(*rlpipe.run(RUN))
    stored = folder.read_record().settings
    del stored["learner"]["entropy_weight"]
    folder.update_record(settings=stored)
    assert trains(settings(RUN, name="second", learner=RUN["learner"] | weight)) == trained
