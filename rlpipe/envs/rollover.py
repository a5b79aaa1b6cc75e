"""Recovers the true reward where a cartridge's score passes its last digit, and starts again from 0."""

import math
from typing import Any, SupportsFloat

import gymnasium

_SMALLEST_COUNTER = 10_000  # the score at which four digits roll over


def undo_rollover(reward: float, score: float) -> float:
    """Returns the points that a step earned. `score` is the sum of the episode's earlier rewards.

    The emulator's reward is the change in the score on screen. From 999,950 to 1,000,050 it is therefore -999,900.
    A rollover is a loss of nearly a whole power of ten, by a player who had that much. Real penalties are smaller,
    except in Skiing, where the score is never above 0.
    """
    loss = -reward
    if loss <= 0 or score < loss / 2:
        return reward
    counter = 10 ** math.ceil(math.log10(loss))
    if counter >= _SMALLEST_COUNTER and loss > 0.9 * counter:
        return reward + counter
    return reward


class UndoRollover(gymnasium.Wrapper):
    """Applies `undo_rollover` to a single emulator."""

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        self._score = 0.0
        return self.env.reset(seed=seed, options=options)

    def step(self, action: Any) -> tuple[Any, SupportsFloat, bool, bool, dict[str, Any]]:
        obs, reward, terminated, truncated, info = self.env.step(action)
        reward = undo_rollover(float(reward), self._score)
        self._score += reward
        return obs, reward, terminated, truncated, info
