"""Tiny environments whose right values are known."""

import itertools
import os
import time
from copy import deepcopy

import gymnasium
import numpy as np
from gymnasium import spaces


class Scripted(gymnasium.Env):
    """Episodes of `lengths[seed % len]` steps. It shows the step's number and pays `reward`."""

    def __init__(self, lengths=(3,), reward=1.0, truncate=False, fault=None, fault_at=0):
        self.observation_space, self.action_space = spaces.Box(0, np.inf, (1,)), spaces.Discrete(2)
        self.lengths, self.reward, self.truncate = lengths, reward, truncate
        self.fault, self.fault_at, self.total = fault, fault_at, 0

    def reset(self, *, seed=None, options=None):
        if seed is not None:
            self.length = self.lengths[seed % len(self.lengths)]
        self.time = 0
        return np.zeros(1, np.float32), {}

    def step(self, action):
        self.time += 1
        self.total += 1
        fault = self.fault if self.total > self.fault_at else None
        if fault == "crash":
            os._exit(3)
        if fault == "raise":
            raise ValueError("the wheels came off")
        obs = {"nan_obs": np.nan, "unrepeatable": time.time_ns() % 9973}.get(fault, self.time)
        done = self.time >= self.length
        reward = np.inf if fault == "inf_reward" else self.reward
        return np.array([obs], np.float32), reward, done and not self.truncate, done and self.truncate, {}


class Recall(gymnasium.Env):
    """Shows a cue, then nothing, then asks for it. Guessing earns 0.5."""

    def __init__(self, delay=3):
        self.observation_space, self.action_space, self.delay = spaces.Discrete(4), spaces.Discrete(2), delay

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.cue, self.time = int(self.np_random.integers(2)), 0
        return self.cue, {}

    def step(self, action):
        self.time += 1
        done = self.time > self.delay
        return 3 if self.time == self.delay else 2, float(done and action == self.cue), done, False, {}


OBSERVATIONS = {
    "vector": spaces.Box(-1, 1, (3,), np.float64),
    "scalar": spaces.Box(-1, 1, ()),
    "matrix": spaces.Box(0, 9, (2, 3), np.int16),
    "image_last": spaces.Box(0, 255, (20, 24, 3), np.uint8),
    "image_first": spaces.Box(0, 255, (3, 20, 24), np.uint8),
    "grey": spaces.Box(0, 255, (20, 24), np.uint8),
    "depth": spaces.Box(0, 9, (20, 24, 1), np.uint16),
    "discrete": spaces.Discrete(3, start=-1),
    "multi_discrete": spaces.MultiDiscrete([[2, 3]], start=[[5, -2]]),
    "multi_binary": spaces.MultiBinary([2, 2]),
    "text": spaces.Text(4),
}
OBSERVATIONS["mission"] = spaces.Dict(mission=OBSERVATIONS["text"], place=OBSERVATIONS["vector"])
OBSERVATIONS["nested"] = spaces.Dict(
    front=OBSERVATIONS["image_last"],
    back=OBSERVATIONS["grey"],
    arm=spaces.Tuple([OBSERVATIONS["vector"], spaces.Dict(grip=OBSERVATIONS["discrete"])]),
)
ACTIONS = {
    "discrete": spaces.Discrete(3, start=10),
    "multi_discrete": spaces.MultiDiscrete([[2, 4]], start=[[-5, 1]]),
    "multi_binary": spaces.MultiBinary(3),
    "box": spaces.Box(np.float32([100, -np.inf, 0]), np.float32([200, np.inf, np.inf])),
    "integer_box": spaces.Box(-3, 3, (2, 2), np.int32),
    "tuple": spaces.Tuple([spaces.Discrete(2)]),
}


class Spaces(gymnasium.Env):
    """Random observations of any space. It refuses an action outside its own."""

    def __init__(self, observation="vector", action="discrete"):
        self.observation_space, self.action_space = deepcopy(OBSERVATIONS[observation]), ACTIONS[action]

    def reset(self, *, seed=None, options=None):
        if seed is not None:
            self.observation_space.seed(seed)
        return self.observation_space.sample(), {}

    def step(self, action):
        assert self.action_space.contains(action), action
        return self.observation_space.sample(), float(np.sum(action) % 2), False, False, {}


class Target(gymnasium.Env):
    """One step, which pays for being near 170 in a Box from 100 to 200."""

    def __init__(self):
        self.observation_space, self.action_space = spaces.Discrete(1), spaces.Box(100, 200, (1,))

    def reset(self, *, seed=None, options=None):
        return 0, {}

    def step(self, action):
        return 0, -abs(float(action[0]) - 170), True, False, {}


class Echo(gymnasium.Env):
    """Shows the last action, and pays nothing."""

    def __init__(self):
        self.observation_space, self.action_space = spaces.Discrete(3), spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        return 2, {}

    def step(self, action):
        return action, 0.0, False, False, {}


class Corridor(gymnasium.Env):
    """Only one action of four leads onwards, and two lead back. The last cell alone pays."""

    furthest = 0  # that any instance has reached

    def __init__(self, length=20):
        self.observation_space, self.action_space = spaces.Discrete(length), spaces.Discrete(4)

    def reset(self, *, seed=None, options=None):
        self.cell = 0
        return 0, {}

    def step(self, action):
        self.cell = max(0, self.cell + (1, 0, -1, -1)[action])
        Corridor.furthest = max(Corridor.furthest, self.cell)
        done = self.cell == self.observation_space.n - 1
        return self.cell, float(done), done, False, {}


class Shaped(gymnasium.RewardWrapper):
    def __init__(self, env, extra: float = 100):
        super().__init__(env)
        self.extra = extra

    def reward(self, reward):
        return reward + self.extra


class EndsEarly(gymnasium.Wrapper):
    """Ends the episode after each `steps`. With `lives`, the game goes on beneath, as in the classic Atari wrapper."""

    def __init__(self, env, steps: int, lives: bool = False):
        super().__init__(env)
        self.steps, self.lives, self.over = steps, lives, True

    def reset(self, **arguments):
        self.time = 0
        if self.over or not self.lives:
            self.obs, _ = self.env.reset(**arguments)
        return self.obs, {}

    def step(self, action):
        self.obs, reward, self.over, truncated, info = self.env.step(action)
        self.time += 1
        return self.obs, reward, self.over or self.time == self.steps, truncated, info


class HeadStart(gymnasium.Wrapper):
    def reset(self, **arguments):
        self.env.reset(**arguments)
        return self.env.step(0)[0], {}


class Clocked(gymnasium.RewardWrapper):
    """Its rewards depend on something that no replay restores."""

    def reward(self, reward):
        return time.time_ns() % 9973


class Film(gymnasium.Env):
    """Shows the same frames and pays the same rewards, whatever the seed and the actions.

    Instances take turns at two scripts. The first episode is for the warm-up, and never ends. After it, every 14 steps
    hold two whole episodes, one of which ends at a time limit. With the steps that only reset, those are 16.
    """

    observation_space = spaces.Box(0, 255, (1, 36, 36), np.uint8)
    action_space = spaces.Discrete(2)
    scripts = itertools.cycle([(7, 7), (3, 11)])

    def __init__(self):
        self.lengths = next(Film.scripts)
        self.episode = -1

    def reset(self, *, seed=None, options=None):
        self.episode += 1
        self.time = 0
        return self._draw().integers(0, 200, (1, 36, 36), np.uint8), {"lives": 9}

    def step(self, action):
        self.time += 1
        random = self._draw()
        frame = random.integers(0, 200, (1, 36, 36), np.uint8)
        ends = self.episode > 0 and self.time == self.lengths[self.episode % 2]
        is_cut_off = ends and self.episode % 2 == 0
        return frame, float(random.integers(-3, 9)), ends and not is_cut_off, is_cut_off, {"lives": 9 - self.time // 5}

    def _draw(self):
        return np.random.default_rng([self.lengths[0], self.episode, self.time])


gymnasium.register("Scripted-v0", Scripted)
gymnasium.register("Recall-v0", Recall)
gymnasium.register("Spaces-v0", Spaces, max_episode_steps=7)
gymnasium.register("Target-v0", Target)
gymnasium.register("Echo-v0", Echo, max_episode_steps=4)
gymnasium.register("Corridor-v0", Corridor, max_episode_steps=40)
gymnasium.register("Film-v0", Film)
