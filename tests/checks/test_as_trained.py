"""The checks try a plugin as training will use it, and what changes late in training survives a checkpoint."""

from pathlib import Path

import pytest

import rlpipe
from rlpipe import InputError
from support import TINY_CARTPOLE, TINY_FRAMES, cli, outcome, rows, settings

SHORT = settings(TINY_FRAMES, steps=32)
PLUGINS = """\
import collections, torch, rlpipe
from torch import nn

class Drops(rlpipe.Preprocessor):
    def __init__(self, p: float = 0, gain: float = 2):
        super().__init__()
        self.dropout, self.gain = nn.Dropout(p), gain
    def preprocess_obs(self, obs):
        return self.dropout(obs) * self.gain

class Normaliser(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("mean", torch.zeros(()))
    def forward(self, values):
        if self.training:
            self.mean.lerp_(values.mean(), 0.1)
        return (values - self.mean) / 255

class Borrows(rlpipe.Preprocessor):
    def setup(self, context):
        self.inner = Normaliser()
    def preprocess_obs(self, obs):
        return self.inner(obs)

class Updates(Borrows):
    def update_obs(self, obs):
        self.inner(obs)
    def metrics(self):
        return {"mean": self.inner.mean}

class Timed(rlpipe.Preprocessor):
    def setup(self, context):
        self.clock = context.clock
    def preprocess_obs(self, obs):
        return obs / 255

class NoisyLater(Timed):
    def preprocess_obs(self, obs):
        return obs + torch.rand_like(obs) if self.clock.step > 0 else obs / 255

SCALE = 1.0
class Leaks(Timed):
    def update_obs(self, obs):
        global SCALE
        if self.clock.step > 0:
            SCALE = 2.0
    def preprocess_obs(self, obs):
        return obs / 255 * SCALE

class Freezes(rlpipe.Preprocessor):
    def setup(self, context):
        self.layer = nn.Linear(4, 4)
    def update_obs(self, obs):
        pass
    def after_warmup(self):
        self.layer.requires_grad_(False)
    def preprocess_obs(self, obs):
        return self.layer(obs)

class Bends(Timed):
    def setup(self, context):
        super().setup(context)
        self.bend = nn.LeakyReLU(0.9)
    def update_obs(self, obs):
        if self.clock.step > 0:
            self.bend.negative_slope *= 0.8
    def preprocess_obs(self, obs):
        return self.bend(obs)

Draw = collections.namedtuple("Draw", "shape dtype")
class Notes(rlpipe.Augmentation):
    def augment(self, obs):
        self.last = Draw(obs.shape, obs.dtype)
        return obs + torch.rand_like(obs)

class Sampler(nn.Module):
    def _apply(self, move, *arguments, **options):
        self.uniform = torch.distributions.Uniform(*move(torch.tensor([0.5, 1.5], device="cpu")))
        return self

class Rebuilds(rlpipe.Augmentation):
    def __init__(self):
        super().__init__()
        self.sampler = Sampler()
    def augment(self, obs):
        return obs * self.sampler.uniform.sample(obs.shape)

class Clamps(rlpipe.Augmentation):
    def augment(self, obs):
        return (obs + 0.02 * torch.randn_like(obs)).clamp(0, 1)
"""


@pytest.fixture(autouse=True)
def plugins():
    Path("mine.py").write_text(PLUGINS)


def test_the_last_setting_of_a_long_sweep_is_checked_too():
    stages = [{"gain": gain} for gain in range(2, 10)] + [{"p": 0.5}]
    variants = {f"v{i}": {"preprocessors": [{"type": "mine.py:Drops"} | stage]} for i, stage in enumerate(stages)}
    with pytest.raises(InputError, match="would draw random numbers in training mode only"):
        rlpipe.run(settings(SHORT, variants=variants))
    assert not Path("results").exists()


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("Borrows", "would update .*inner.mean.* in training mode only"),
        ("NoisyLater", "at 1% of training"),
        ("Leaks", "later in training it changes SCALE"),
    ],
)
def test_a_run_and_the_check_command_refuse_the_same_plugins(name, cause):
    with pytest.raises(InputError, match=cause):
        rlpipe.run(settings(SHORT, preprocessors=[f"mine.py:{name}"]))
    Path("mine.py").write_text(PLUGINS + "# loaded afresh\n")
    assert "FAIL" in cli("plugins", "check", f"mine.py:{name}").stdout


def test_a_borrowed_normaliser_that_is_also_called_from_the_update_learns():
    (folder,) = rlpipe.run(settings(SHORT, preprocessors=["mine.py:Updates"]))
    assert float(rows(folder / "metrics.csv")[-1]["Updates/mean"]) > 1


@pytest.mark.parametrize("name", ["Freezes", "Bends", "Notes", "Rebuilds"])
def test_a_resumed_run_ends_as_an_unbroken_one(name):
    values = settings(TINY_CARTPOLE, preprocessors=[f"mine.py:{name}"], learner__anneal_steps=256)
    rlpipe.run(settings(values, steps=128))
    (resumed,) = rlpipe.run(values)
    (unbroken,) = rlpipe.run(values, out="twin")
    assert outcome(resumed) == outcome(unbroken)


def test_an_augmentation_for_0_to_1_is_named_with_both_ranges_only_where_it_cuts_values_off(capsys):
    rlpipe.run(settings(SHORT, preprocessors=["scale_obs", "mine.py:Clamps"]), out="scaled")
    assert "0 to 1" not in capsys.readouterr().err
    rlpipe.run(settings(SHORT, preprocessors=["standardize_obs", "mine.py:Clamps"]))
    printed = capsys.readouterr().err
    assert "Clamps gets values from -" in printed and "and gives 0 to 1" in printed
