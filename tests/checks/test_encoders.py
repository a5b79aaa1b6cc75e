from pathlib import Path

import pytest

from rlpipe import plugins
from support import cli

ENCODERS = """
import torch, rlpipe
from torch import nn

class Good(nn.Module):
    def __init__(self, shape, hidden: int = 8):
        super().__init__()
        self.inner = rlpipe.SmallCNN(shape, hidden=hidden)
    def forward(self, obs):
        return self.inner(obs)

class Unflattened(Good):
    def forward(self, obs):
        return obs

class Dropping(Good):
    def forward(self, obs):
        return nn.functional.dropout(self.inner(obs), training=self.training)

class Centring(Good):
    def forward(self, obs):
        return self.inner(obs - obs.mean(0))

class InPlace(Good):
    def forward(self, obs):
        return self.inner(obs.mul_(2))

class Dead(Good):
    def forward(self, obs):
        return self.inner(obs) * 0

class Dividing(Good):
    def forward(self, obs):
        return self.inner(obs / 255)

class Detached(Good):
    def forward(self, obs):
        return self.inner(obs).detach()

class InAList(Good):
    def __init__(self, shape):
        super().__init__(shape)
        self.more = [nn.Linear(8, 8)]
    def forward(self, obs):
        return self.more[0](self.inner(obs))

class OnTheHost(Good):
    def forward(self, obs):
        return self.inner(obs) + torch.ones(8)
"""


def check(name, *settings):
    Path("nets.py").write_text(ENCODERS)
    return cli("plugins", "check", name, *(f"--set={setting}" for setting in ("env.size=42", *settings)))


@pytest.mark.parametrize("name", ["nets.py:Good", "rlpipe:NatureCNN", *plugins.registered("encoder")])
def test_a_sound_encoder_passes_every_check(name):
    result = check(name)
    assert (result.exit_code, result.stdout.count("  pass  ")) == (0, 9), result.output


def test_an_encoder_is_checked_with_its_options():
    assert "[4, 42, 42] to 5 features" in check("nets.py:Good", "hidden=5").stdout
    assert 'Did you mean "hidden"' in check("nets.py:Good", "hiden=5").stderr


@pytest.mark.parametrize(
    ("name", "finding"),
    [
        ("Unflattened", "FAIL  returns features"),
        ("Dropping", "FAIL  acts as it learns"),
        ("Centring", "FAIL  treats each observation apart"),
        ("InPlace", "FAIL  leaves its input as it is"),
        ("Dead", "FAIL  gives finite features that depend on its input"),
        ("Dividing", "warn  gives finite features that depend on its input"),
        ("Detached", "warn  trains every parameter"),
        ("InAList", "FAIL  survives a checkpoint"),
        ("OnTheHost", "warn  follows its device"),
    ],
)
def test_each_mistake_in_an_encoder_is_found(name, finding):
    result = check(f"nets.py:{name}")
    assert finding in result.stdout and result.exit_code == finding.startswith("FAIL")
