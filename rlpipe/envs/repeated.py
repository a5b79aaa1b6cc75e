"""Stands in for many environments with a few, for timing a run without waiting for all of them to start."""

import time

import numpy as np

from rlpipe.envs.interface import Arrays, EpisodeEvents, Step, VectorEnv


class RepeatedEnvs(VectorEnv):
    """Shows what a few real environments do in `num_envs` lanes. Only the first lanes' actions count.

    Attributes:
        seconds_saved: How much longer the steps so far would have taken with a real environment in each lane.
    """

    def __init__(self, real: VectorEnv, num_envs: int) -> None:
        self.num_envs = num_envs
        self.observations = real.observations
        self.actions = real.actions
        self.seconds_saved = 0.0
        self._real = real
        self._source = np.arange(num_envs) % real.num_envs
        self._actions = np.empty(0)

    def close(self) -> None:
        self._real.close()

    def _reset(self, seeds: np.ndarray, mask: np.ndarray | None) -> Arrays:
        count = self._real.num_envs
        return self._repeated(self._real.reset(seeds[:count], None if mask is None else mask[:count]))

    def _send(self, actions: np.ndarray) -> None:
        self._actions = actions[: self._real.num_envs]

    def _recv(self) -> Step:
        began = time.perf_counter()
        step = self._real.step(self._actions)
        self.seconds_saved += (time.perf_counter() - began) * (self.num_envs / self._real.num_envs - 1)
        flags = step.reward, step.terminated, step.truncated, np.broadcast_to(step.life_lost, step.reward.shape)
        reward, terminated, truncated, life_lost = (values[self._source] for values in flags)
        events = step.beneath_wrappers and EpisodeEvents(*(values[self._source] for values in step.beneath_wrappers))
        return Step(self._repeated(step.obs), reward, terminated, truncated, life_lost, events)

    def _repeated(self, obs: Arrays) -> Arrays:
        return {name: values[self._source] for name, values in obs.items()}
