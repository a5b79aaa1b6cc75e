"""State in plain attributes reaches a resumed run and a loaded agent, or the plugin is refused by name."""

import io
from collections import Counter, OrderedDict, defaultdict, deque
from pathlib import Path

import numpy as np
import pytest
import torch

import rlpipe
from rlpipe import InputError, RunError
from rlpipe.preprocess.state import AttributeState, move_attributes
from support import TINY_CARTPOLE, outcome, rows, settings

CPU = torch.device("cpu")
PLUGINS = """\
import collections, random, types
import numpy as np
import torch
import rlpipe

class Scale(rlpipe.Preprocessor):
    std = 1.0
    def update_obs(self, obs):
        self.std = obs.std(0) + 0.01
    def preprocess_obs(self, obs):
        return obs / self.std

class Counts(rlpipe.Bonus):
    def setup(self, context):
        self.counts = collections.Counter()
    def bonus(self, transitions):
        cells = [tuple(row) for row in (10 * transitions.next_obs.flatten(0, 1)).long().tolist()]
        self.counts.update(cell for cell, valid in zip(cells, transitions.valid.flatten()) if valid)
        return torch.tensor([max(1, self.counts[cell]) ** -0.5 for cell in cells]).view_as(transitions.reward)

class Annealed(rlpipe.PPO):
    def __init__(self, task, **options):
        super().__init__(task, **options)
        self.calls = 0
    def auxiliary_loss(self, batch, features):
        return features.square().mean(-1) * np.random.rand() / (1 + self.calls)
    def after_step(self):
        self.calls += 1
        self.options.value_weight *= 0.9

class Boxed(Annealed):
    def setup(self, buffer):
        super().setup(buffer)
        self.box = types.SimpleNamespace(calls=0)
    def after_step(self):
        self.box.calls += 1

class OnTheClass(rlpipe.Preprocessor):
    means = []
    def update_obs(self, obs):
        self.means.append(obs.mean().item())
    def preprocess_obs(self, obs):
        return obs - (self.means[-1] if self.means else 0)

MEAN = 0
class InTheModule(rlpipe.Preprocessor):
    def update_obs(self, obs):
        global MEAN
        MEAN = obs.mean(0)
    def preprocess_obs(self, obs):
        return obs - MEAN

class Late(rlpipe.Preprocessor):
    def setup(self, context):
        self.updates, self.dice = 0, random.Random(0)
    def update_obs(self, obs):
        self.updates += 1
        self.shift = self.dice.random() if self.updates > 4 else 0
"""


@pytest.fixture(autouse=True)
def plugin_file():
    Path("mine.py").write_text(PLUGINS)


@pytest.mark.parametrize(
    "changes",
    [
        {"preprocessors": ["mine.py:Scale"]},
        {"preprocessors": ["mine.py:Counts"]},
        {"learner__type": "mine.py:Annealed"},
    ],
)
def test_a_resumed_run_equals_an_unbroken_one(changes):
    values = settings(TINY_CARTPOLE, learner__anneal_steps=256, **changes)
    rlpipe.run(settings(values, steps=128))
    assert outcome(rlpipe.run(values)[0]) == outcome(rlpipe.run(values, out="unbroken")[0])


def test_an_agent_a_milestone_and_a_warm_start_have_the_trained_value():
    values = settings(TINY_CARTPOLE, preprocessors=["mine.py:Scale"], checkpoint={"keep_every_steps": 256})
    (folder,) = rlpipe.run(values)
    trained = torch.load(folder / "checkpoint.pt", weights_only=True)["chain"]["attributes"]["plugins.0.std"]
    assert trained.shape == (4,)
    for path in (folder, folder / "checkpoints/step-256.pt"):
        assert rlpipe.load_agent(path).learner.chain.plugins[0].std.equal(trained)
    (warm,), (cold,) = (
        rlpipe.run(settings(values, name=str(bool(path)), init_from=path)) for path in (str(folder), None)
    )
    assert torch.load(warm / "initial.pt")["(attributes)"]["chain.plugins.0.std"].equal(trained)
    assert rows(warm / "metrics.csv")[0]["obs_std"] != rows(cold / "metrics.csv")[0]["obs_std"]


@pytest.mark.parametrize(
    ("changes", "named"),
    [
        ({"preprocessors": ["support.plugins:KeepsAnObject"]}, "self.box of KeepsAnObject"),
        ({"learner__type": "mine.py:Boxed"}, "self.box of Boxed"),
        ({"preprocessors": ["mine.py:OnTheClass"]}, r"OnTheClass\.means"),
        ({"preprocessors": ["mine.py:InTheModule"]}, "through MEAN"),
    ],
)
def test_other_state_that_changes_is_refused_by_name_before_training(changes, named):
    with pytest.raises(InputError, match=named):
        rlpipe.run(settings(TINY_CARTPOLE, **changes))
    assert not Path("results").exists()


def test_state_that_first_changes_late_reaches_no_checkpoint():
    with pytest.raises(RunError, match=r"self\.dice of Late changes during training"):
        rlpipe.run(settings(TINY_CARTPOLE, preprocessors=["mine.py:Late"]))


class Holder(torch.nn.Module):
    pass


@pytest.mark.parametrize(
    "value",
    [
        *[3, 2**70, 0.1, 2j, "text", b"bytes", None, np.float32(0.5), np.int64(3), torch.Size([2, 3])],
        np.arange(6, dtype=np.uint16).reshape(2, 3),
        torch.ones(2, dtype=torch.bfloat16),
        [(1, [torch.zeros(())]), {"a": {1, 2}}, frozenset([b"x"]), []],
        Counter({(1, np.int64(2)): 3, b"frame": 1}),
        OrderedDict(b=1, a=2),
        defaultdict(list, a=[1]),
        deque([1.0, 2.0], maxlen=2),
    ],
    ids=lambda value: type(value).__name__,
)
def test_each_plain_value_comes_back_with_its_type(value):
    one, other = Holder(), Holder()
    state = AttributeState(one, CPU)
    one.held = value
    torch.save(state.state_dict(), file := io.BytesIO())
    AttributeState(other, CPU).load_state_dict(torch.load(io.BytesIO(file.getvalue()), weights_only=True))
    assert type(other.held) is type(value) and repr(other.held) == repr(value)


def test_a_defaultdict_keeps_a_factory_of_the_users():
    one, other = Holder(), Holder()
    one.held, other.held = (defaultdict(lambda: 5) for _ in range(2))
    state = AttributeState(one, CPU)
    one.held["a"] += 1
    AttributeState(other, CPU).load_state_dict(state.state_dict())
    assert (other.held["a"], other.held["b"]) == (6, 5)


def test_tensors_in_plain_attributes_move_to_the_device():
    holder = Holder()
    holder.mask, holder.nested = torch.ones(2), {"a": [torch.ones(1), 3]}
    move_attributes(holder, torch.device("meta"))
    assert holder.mask.is_meta and holder.nested["a"][0].is_meta and holder.nested["a"][1] == 3
