"""Hands Stable-Baselines3's rollouts to the chain, and the chain's rewards back."""

from typing import Any

import numpy as np
from stable_baselines3.common.callbacks import BaseCallback

from rlpipe.preprocess.chain import Chain
from rlpipe.sb3.policy import shaped_as


class ChainRewards(BaseCallback):
    """Notes what the rollout buffer does not keep, and replaces the buffer's rewards when a rollout is complete.

    It must come before any other callback, so that those see the rewards and advantages that are learned from.

    Attributes:
        played: The last rollout, as the keywords of `chain.rewards` and `chain.update`.
    """

    def __init__(self, chain: Chain) -> None:
        super().__init__()
        self.chain = chain
        self.played: dict[str, Any] = {}
        self._steps: list[dict[str, np.ndarray]] = []
        self._final_obs: list[Any] = []
        self._lives = np.zeros(chain.num_envs, dtype=int)

    def _on_rollout_start(self) -> None:
        self._steps = []
        self._final_obs = []

    def _on_step(self) -> bool:
        infos = self.locals["infos"]
        done = np.array(self.locals["dones"], dtype=bool)
        truncated = np.array([info.get("TimeLimit.truncated", False) for info in infos], dtype=bool)
        step = {
            "action": self.locals["clipped_actions"].astype(self.model.action_space.dtype),
            "reward": np.array(self.locals["rewards"], dtype=np.float32),  # before time limits add their values
            "done": done,
            "terminated": done & ~truncated,
        }
        if all("lives" in info for info in infos):
            lives = np.array([info["lives"] for info in infos])
            step["life_lost"] = lives < self._lives
            self._lives = lives
        self._steps.append(step)
        self._final_obs += [infos[lane].get("terminal_observation") for lane in np.flatnonzero(done)]
        return True

    def _on_rollout_end(self) -> None:
        buffer = self.locals["rollout_buffer"]
        played: dict[str, Any] = {name: np.stack([step[name] for step in self._steps]) for name in self._steps[0]}
        played["first"] = np.concatenate([buffer.episode_starts, played["done"][-1:]])
        stored = shaped_as(self.model.observation_space, buffer.observations, 2)
        played["obs"] = self._filtered_rollout(_with_last_row(stored, self.locals["new_obs"]))
        if self._final_obs and all(obs is not None for obs in self._final_obs):
            played["final_obs"] = self.chain.filter(self._final_obs)
        self.played = played

        value_after_time_limit = buffer.rewards - played["reward"]
        buffer.rewards = self.chain.rewards(**played).cpu().numpy() + value_after_time_limit
        buffer.compute_returns_and_advantage(self.locals["values"], played["done"][-1])

    def _filtered_rollout(self, obs: Any) -> Any:
        """Filters observations [T + 1, N, ...], one step at a time."""
        if not self.chain.filters:
            return obs
        if isinstance(obs, dict):
            return [self.chain.filter(dict(zip(obs, step, strict=True))) for step in zip(*obs.values(), strict=True)]
        return [self.chain.filter(step) for step in obs]


def _with_last_row(stored: Any, last: Any) -> Any:
    """Joins observations [T, N, ...] and [N, ...], or dicts of them."""
    if isinstance(stored, dict):
        return {name: _with_last_row(rows, last[name]) for name, rows in stored.items()}
    return np.concatenate([stored, last[None]])
