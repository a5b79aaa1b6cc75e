"""Makes up play, for trying a recipe without an emulator."""

import numpy as np

from rlpipe.envs.interface import Arrays, Observation, Step, VectorEnv
from rlpipe.envs.make import Spaces

_REWARDS = (0, 0, 0, 0, 0.3, 1, 1, -1, 5, -20, 400)


class MadeUpPlay(VectorEnv):
    """Gives observations that change in places, rewards of all sizes, lost lives and short episodes."""

    def __init__(self, spaces: Spaces, num_envs: int) -> None:
        self.num_envs = num_envs
        self.actions = spaces.actions
        self.observations = {
            name: each for name, each in spaces.observations.items() if not name.startswith("previous_")
        }
        self._rng = np.random.default_rng(0)
        self._background = {name: self._noise(each) for name, each in self.observations.items()}
        self._ended = np.zeros(num_envs, bool)

    def close(self) -> None:
        pass

    def _reset(self, seeds: np.ndarray, mask: np.ndarray | None) -> Arrays:
        self._ended[:] = False
        return self._observe()

    def _send(self, actions: np.ndarray) -> None:
        pass

    def _recv(self) -> Step:
        playing = ~self._ended
        terminated, truncated, life_lost = playing & (self._rng.random((3, self.num_envs)) < [[0.04], [0.02], [0.08]])
        reward = self._rng.choice(_REWARDS, self.num_envs) * playing
        self._ended = terminated | truncated
        return Step(self._observe(), reward, terminated, truncated, life_lost)

    def _observe(self) -> Arrays:
        obs = {}
        for name, background in self._background.items():
            observation = self.observations[name]
            share = 0.1 if observation.kind == "image" else 1
            obs[name] = np.where(self._rng.random(background.shape) < share, self._noise(observation), background)
        return obs

    def _noise(self, observation: Observation) -> np.ndarray:
        shape = (self.num_envs, *observation.shape)
        if observation.ranges:
            values = np.stack([self._rng.choice(each, self.num_envs) for each in observation.ranges], -1).reshape(shape)
        elif observation.dtype.kind == "f":
            values = self._rng.normal(size=shape)
        else:
            values = self._rng.integers(*observation.bounds, size=shape, endpoint=True)
        return values.astype(observation.dtype)
