"""A run's record names the stages that have changed no value."""

import json

import pytest
import torch

import rlpipe
from support import TINY_FRAMES, settings


class Shift(rlpipe.Preprocessor):
    """Changes observations only during the update that starts at the step `at`."""

    def __init__(self, at: int = -1):
        super().__init__()
        self.at = at

    def setup(self, context):
        self.clock = context.clock

    def preprocess_obs(self, obs):
        return obs + (self.clock.step == self.at).float()


class Filter(rlpipe.FrameFilter):
    def __init__(self, limit: int = 255):
        super().__init__()
        self.limit = limit

    def filter(self, frames):
        return frames.clamp(max=self.limit)


class Bonus(rlpipe.Bonus):
    def __init__(self, amount: float = 0.0):
        super().__init__()
        self.amount = amount

    def bonus(self, transitions):
        return torch.full_like(transitions.reward, self.amount)


def idle_stages(stages, **changes):
    (folder,) = rlpipe.run(settings(TINY_FRAMES, preprocessors=stages, **changes), quiet=True)
    return json.loads((folder / "run.json").read_text())["idle_stages"]


@pytest.mark.parametrize(
    ("stages", "idle"),
    [
        ([Filter, "scale_obs", Shift, "clip_obs", Bonus], [0, 2, 3, 4]),
        ([{"type": Filter, "limit": 9}, "scale_obs", {"type": Shift, "at": 64}, {"type": Bonus, "amount": 1}], []),
        (["scale_obs", "random_shift", {"type": "clip_reward", "limit": 1e6}], [2]),
    ],
)
def test_every_kind_of_stage_is_idle_until_it_changes_a_value(stages, idle):
    assert idle_stages(stages) == idle


@pytest.mark.parametrize(("at", "idle"), [(0, []), (-1, [1]), (96, [])])
def test_a_resumed_run_remembers_which_stages_were_idle(at, idle):
    stages = ["scale_obs", {"type": Shift, "at": at}]
    idle_stages(stages, steps=64)
    assert idle_stages(stages, steps=128) == idle
