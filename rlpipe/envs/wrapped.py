"""An environment under the user's wrappers, whose games are scored beneath them."""

from collections.abc import Sequence
from typing import Any, SupportsFloat

import gymnasium
import numpy as np

from rlpipe import plugins
from rlpipe.config import components
from rlpipe.config.validation import Component
from rlpipe.errors import about, blame

Info = dict[str, Any]


class Wrapped(gymnasium.Wrapper):
    """Its only info is `game`: the fields of `Tally`, and whether a life was lost, since the last info."""

    def __init__(self, env: gymnasium.Env, wrappers: Sequence[Component]) -> None:
        env = self._game = _Game(env)
        for position, wrapper in enumerate(wrappers):
            with about("env", "wrappers", position), blame(f'the wrapper "{plugins.short_name(wrapper.type)}"'):
                env = components.construct("wrapper", wrapper, env)
        super().__init__(env)

    def reset(self, *, seed: int | None = None, options: Info | None = None) -> tuple[Any, Info]:
        obs, _ = self.env.reset(seed=seed, options=options)
        # Points that wrappers earn while they reset are reported with the new game's first step.
        return obs, {"game": self._game.report() if self._game.ended else np.zeros(4)}

    def step(self, action: Any) -> tuple[Any, SupportsFloat, bool, bool, Info]:
        obs, reward, terminated, truncated, _ = self.env.step(action)
        return obs, reward, terminated, truncated, {"game": self._game.report()}


class _Game(gymnasium.Wrapper):
    """Follows the real game, however often the wrappers above step it or reset it.

    Attributes:
        ended: The last points of a game whose end has not been reported, and whether that was its game over.
    """

    def __init__(self, env: gymnasium.Env) -> None:
        super().__init__(env)
        self.ended: tuple[float, bool] | None = None
        self._points, self._life_lost, self._playing = 0.0, False, False

    def reset(self, *, seed: int | None = None, options: Info | None = None) -> tuple[Any, Info]:
        if self._playing:
            self._end(game_over=False)
        self._points, self._life_lost, self._playing = 0.0, False, True
        return self.env.reset(seed=seed, options=options)

    def step(self, action: Any) -> tuple[Any, SupportsFloat, bool, bool, Info]:
        _, reward, terminated, truncated, info = result = self.env.step(action)
        if self._playing:
            self._points += float(reward)
            self._life_lost |= bool(info.get("life_lost"))
            if terminated or truncated:
                self._end(game_over=bool(terminated))
        return result

    def report(self) -> np.ndarray:
        points, game_over = self.ended or (self._points, False)
        report = np.array([points, self.ended is not None, game_over, self._life_lost], np.float64)
        self._points = self._points if self.ended else 0.0
        self.ended, self._life_lost = None, False
        return report

    def _end(self, game_over: bool) -> None:
        self.ended = self.ended or (self._points, game_over)  # the agent had no part in a second game within one step
        self._points, self._playing = 0.0, False
