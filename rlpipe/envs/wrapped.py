"""Wraps an environment under the user's wrappers, whose episodes are scored beneath them."""

from collections.abc import Iterator, Sequence
from typing import Any, SupportsFloat

import gymnasium
import numpy as np
from gymnasium.wrappers import NormalizeObservation, NormalizeReward

from rlpipe import plugins
from rlpipe.config import components
from rlpipe.config.validation import Component
from rlpipe.envs.interface import lost_a_life
from rlpipe.errors import RunError, about, blame

Info = dict[str, Any]

NOT_SAVED = "which would reach neither an evaluation nor a resumed run"
_REPLACEMENTS = {NormalizeObservation: "standardize_obs", NormalizeReward: "scale_reward"}


class Lives(gymnasium.Wrapper):
    """Adds `life_lost` to the info of an environment that counts its `lives` there, as Atari games do."""

    def reset(self, *, seed: int | None = None, options: Info | None = None) -> tuple[Any, Info]:
        obs, info = self.env.reset(seed=seed, options=options)
        self._lives = self._at_start = info.get("lives", 0)
        return obs, info

    def step(self, action: Any) -> tuple[Any, SupportsFloat, bool, bool, Info]:
        obs, reward, terminated, truncated, info = self.env.step(action)
        if "lives" in info:
            info = {"life_lost": bool(lost_a_life(self._lives, info["lives"], terminated, self._at_start))} | info
            self._lives = info["lives"]
        return obs, reward, terminated, truncated, info


class Wrapped(gymnasium.Wrapper):
    """Puts the user's wrappers on an environment.

    Its only info is `game`: the fields of `EpisodeEvents`, and whether a life was lost, since the last info.

    Attributes:
        layers: The user's wrappers, innermost first.
    """

    def __init__(self, env: gymnasium.Env, wrappers: Sequence[Component]) -> None:
        env = self._game = _Game(env)
        self.layers = []
        for position, wrapper in enumerate(wrappers):
            with about("env", "wrappers", position), blame(f'the wrapper "{plugins.short_name(wrapper.type)}"'):
                env = components.construct("wrapper", wrapper, env)
            self.layers.append(env)
        super().__init__(env)

    def reset(self, *, seed: int | None = None, options: Info | None = None) -> tuple[Any, Info]:
        """Begins an episode. A seed always starts the real episode anew, since resuming and replaying rely on that."""
        self._game.seed = seed
        obs, _ = self.env.reset(seed=seed, options=options)
        if self._game.seed is not None:  # a wrapper has played on, as EpisodicLifeEnv does until the game is over
            self.end_episode()
            obs, _ = self.env.reset(seed=seed, options=options)
        if self._game.seed is not None:
            raise RunError("the wrappers do not reset the environment even after its game is over.")
        # Points that wrappers earn while they reset are reported with the new episode's first step.
        return obs, {"game": self._game.report() if self._game.ended else np.zeros(4)}

    def step(self, action: Any) -> tuple[Any, SupportsFloat, bool, bool, Info]:
        obs, reward, terminated, truncated, _ = self.env.step(action)
        return obs, reward, terminated, truncated, {"game": self._game.report()}

    def end_episode(self) -> None:
        """Takes one more step, in which the wrappers are told that the real game is over."""
        self.action_space.seed(0)
        self._game.must_end = True
        self.env.step(self.action_space.sample())
        self._game.must_end = False


class _Game(gymnasium.Wrapper):
    """Follows the real episode, however often the wrappers above step it or reset it.

    Attributes:
        ended: The last points of an episode whose end has not been reported, and whether that was its game over.
        seed: That of a reset which has yet to come down through the wrappers.
        must_end: While it is true, a step is a game over.
    """

    def __init__(self, env: gymnasium.Env) -> None:
        super().__init__(env)
        self.ended: tuple[float, bool] | None = None
        self.seed: int | None = None
        self.must_end = False
        self._points, self._life_lost, self._playing = 0.0, False, False

    def reset(self, *, seed: int | None = None, options: Info | None = None) -> tuple[Any, Info]:
        if self._playing:
            self._end(game_over=False)
        self._points, self._life_lost, self._playing = 0.0, False, True
        seed, self.seed = self.seed if seed is None else seed, None  # a wrapper may not pass it on
        return self.env.reset(seed=seed, options=options)

    def step(self, action: Any) -> tuple[Any, SupportsFloat, bool, bool, Info]:
        obs, reward, terminated, truncated, info = self.env.step(action)
        terminated = terminated or self.must_end
        if self._playing:
            self._points += float(reward)
            self._life_lost |= bool(info.get("life_lost"))
            if terminated or truncated:
                self._end(game_over=bool(terminated))
        return obs, reward, terminated, truncated, info

    def report(self) -> np.ndarray:
        points, game_over = self.ended or (self._points, False)
        report = np.array([points, self.ended is not None, game_over, self._life_lost], np.float64)
        self._points = self._points if self.ended else 0.0
        self.ended, self._life_lost = None, False
        return report

    def _end(self, game_over: bool) -> None:
        self.ended = self.ended or (self._points, game_over)  # the agent has no part in a second episode in one step
        self._points, self._playing = 0.0, False


def known_statistics(env: gymnasium.Env) -> str | None:
    """Describes one of Gymnasium's normalising wrappers, also where the function that makes `env` has put it on."""
    for layer in _layers(env):
        for kind, stage in _REPLACEMENTS.items():
            if isinstance(layer, kind):
                advice = f"Use the preprocessor {stage} in its place."
                return f"the wrapper {type(layer).__name__} keeps running statistics, {NOT_SAVED}. {advice}"
    return None


def _layers(env: gymnasium.Env) -> Iterator[gymnasium.Wrapper]:
    while isinstance(env, gymnasium.Wrapper):
        yield env
        env = env.env
