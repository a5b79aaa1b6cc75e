"""Plugins that need another observation, memory or time, and environments whose right values show whether they work."""

import gymnasium
import numpy as np
import torch
from gymnasium import spaces

import rlpipe


class Dial(gymnasium.Env):
    """Shows random pixels and a random `dial`. An episode has 3 to 7 steps."""

    def __init__(self):
        pixels, dial = spaces.Box(0, 255, (20, 20), np.uint8), spaces.Box(0, 255, (2,), np.uint8)
        self.observation_space, self.action_space = spaces.Dict(pixels=pixels, dial=dial), spaces.Discrete(4)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        if seed is not None:
            self.observation_space.seed(seed)
        self.left = self.np_random.integers(3, 8)
        return self.observation_space.sample(), {}

    def step(self, action):
        self.left -= 1
        return self.observation_space.sample(), float(action % 2), self.left == 0, False, {}


DIAL = {"id": "support.ideas:Dial", "num_envs": 4, "stack": 3, "hide": ["dial"]}


class Dimmed(rlpipe.FrameFilter):
    reads = ("dial",)

    def filter(self, frames, dial):
        return frames.minimum(dial[:, :1, None, None])


class Echoing(rlpipe.RecurrentFilter):
    """Uses all three: what it reads, its state and the clock."""

    reads = ("dial",)

    def setup(self, context):
        self.shape, self.clock = context.obs_shape, context.clock

    def initial_state(self):
        return torch.full(self.shape, 9.0)

    def filter(self, frames, dial, state):
        state = state.lerp(frames.float(), dial[:, 1:, None, None] / 255)
        return (state * (1 - self.clock.fraction / 2)).byte(), state


class Fading(rlpipe.Preprocessor):
    def setup(self, context):
        self.fraction = context.clock.fraction  # the tensor itself, which a resume must not replace
        self.clock = context.clock

    def preprocess_obs(self, obs):
        return obs * (1 - self.fraction / 2)

    def metrics(self):
        return {"fraction": self.fraction, "step": self.clock.step}


class Counting(rlpipe.RecurrentFilter):
    """Gives the frames of its episode so far, and their sum."""

    def initial_state(self):
        return torch.zeros(2, dtype=torch.int64)

    def filter(self, frames, state):
        state = state + torch.stack([torch.ones_like(state[:, 0]), frames[:, 0].long()], dim=1)
        return state.float(), state


class Smoothed(rlpipe.RecurrentFilter):
    """Leaves a vector's first element as it is."""

    def initial_state(self):
        return torch.zeros(3)

    def filter(self, frames, state):
        state = state.lerp(frames[:, 1:], 0.5)
        return torch.cat([frames[:, :1], state], dim=1), state


class KeepsCue(rlpipe.RecurrentFilter):
    def initial_state(self):
        return torch.zeros(4)

    def filter(self, frames, state):
        state = state.maximum(torch.nn.functional.one_hot(frames[:, 0], 4).float())
        return state, state


class FitsOnce(rlpipe.Preprocessor):
    def __init__(self):
        super().__init__()
        self.seen, self.fits, self.seen_at_fit = 0, 0, -1

    def update_obs(self, obs):
        self.seen += len(obs)

    def after_warmup(self):
        self.fits, self.seen_at_fit = self.fits + 1, self.seen

    def preprocess_obs(self, obs):
        return obs + 100 * self.fits

    def metrics(self):
        return {"fits": self.fits, "seen_at_fit": self.seen_at_fit}


class OnePatch(rlpipe.Preprocessor):
    """Passes on rows 2 to 5 and columns 4 to 7 alone, without a gradient."""

    def preprocess_obs(self, obs):
        return obs[:, :, 2:6, 4:8].detach().round()


class HalfDead(torch.nn.Module):
    def __init__(self, shape, constant: bool = False):
        super().__init__()
        self.linear, self.constant = torch.nn.Linear(torch.Size(shape).numel(), 32), constant

    def forward(self, obs):
        features = torch.sigmoid(self.linear(obs.flatten(1) * (not self.constant)))
        return features * (torch.arange(32) % 2)
