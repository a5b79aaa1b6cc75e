"""One Atari game on an emulator of its own, for what ale-py's vector environment lacks: RAM, modes and wrappers."""

from typing import Any, SupportsFloat

import gymnasium
import numpy as np
from ale_py import ALEInterface, LoggerMode
from ale_py.env import AtariEnv
from gymnasium.spaces import Box, Dict
from gymnasium.wrappers import AtariPreprocessing

from rlpipe.config.environment import EnvConfig
from rlpipe.errors import InputError


class SingleAtari(gymnasium.Wrapper):
    """Gymnasium's frame pipeline, as a dict unless it shows pixels alone. Its info has the lives."""

    def __init__(self, config: EnvConfig) -> None:
        assert config.game and config.height_width and config.observe
        game = bare_game(
            config.game,
            mode=config.mode,
            difficulty=config.difficulty,
            render_mode="rgb_array",
            frameskip=1,
            repeat_action_probability=config.sticky_actions or 0.0,
            full_action_space=bool(config.full_action_space),
            max_num_frames_per_episode=config.max_frames,
        )
        frames = AtariPreprocessing(
            _FireOnReset(game) if config.fire_reset and "FIRE" in game.get_action_meanings() else game,
            noop_max=config.noop_max or 0,
            frame_skip=config.frame_skip or 1,
            screen_size=config.height_width[::-1],
            grayscale_obs=not config.color,
            grayscale_newaxis=True,
        )
        super().__init__(frames)
        spaces = {
            "pixels": frames.observation_space,
            "ram": Box(0, 255, (128,), np.uint8),
            "lives": Box(0, 2**31 - 1, (1,), np.int32),
        }
        self._names = config.observe
        if self._names != ["pixels"]:
            self.observation_space = Dict([(name, spaces[name]) for name in self._names])
        self._ale = game.ale

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        frame, _ = self.env.reset(seed=seed, options=options)
        return self._observe(frame), {"lives": self._ale.lives()}

    def step(self, action: Any) -> tuple[Any, SupportsFloat, bool, bool, dict[str, Any]]:
        frame, reward, terminated, truncated, _ = self.env.step(action)
        return self._observe(frame), reward, terminated, truncated, {"lives": self._ale.lives()}

    def _observe(self, frame: np.ndarray) -> np.ndarray | dict[str, np.ndarray]:
        available = {"pixels": frame, "ram": self._ale.getRAM(), "lives": np.array([self._ale.lives()], np.int32)}
        return frame if self._names == ["pixels"] else {name: available[name] for name in self._names}


def bare_game(game: str, **options: Any) -> AtariEnv:
    ALEInterface.setLoggerMode(LoggerMode.Error)
    return AtariEnv(game, **options)


def check_switches(config: EnvConfig) -> None:
    """Refuses a mode or a difficulty that the cartridge lacks."""
    ale = bare_game(str(config.game)).ale
    for key, offered in (("mode", ale.getAvailableModes()), ("difficulty", ale.getAvailableDifficulties())):
        if getattr(config, key) not in (None, *offered):
            choices = ", ".join(map(str, offered))
            raise InputError(
                f"{config.game} has no {key} {getattr(config, key)}. Choose from: {choices}.", ("env", key)
            )


class _FireOnReset(gymnasium.Wrapper):
    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        self.env.reset(seed=seed, options=options)
        frame, *_, info = self.env.step(self.get_wrapper_attr("get_action_meanings")().index("FIRE"))
        return frame, info
