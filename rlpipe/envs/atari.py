"""Plays Atari on ale-py's C++ vector environment, or on single emulators for RAM, modes and wrappers."""

from collections.abc import Sequence
from typing import Any, SupportsFloat

import gymnasium
import numpy as np
from ale_py import Action, ALEInterface, LoggerMode
from ale_py.env import AtariEnv
from ale_py.vector_env import AtariVectorEnv
from gymnasium.spaces import Box, Dict
from gymnasium.wrappers import AtariPreprocessing

from rlpipe.config.environment import EnvConfig
from rlpipe.envs.action_counts import count_actions
from rlpipe.envs.interface import Actions, Arrays, Observation, Step, VectorEnv, lost_a_life
from rlpipe.envs.rollover import undo_rollover
from rlpipe.errors import InputError, RunError


class AtariEnvs(VectorEnv):
    """Gives single frames, raw rewards and whole episodes. Stacking, clipping and lives are handled on our side.

    ale-py can press FIRE only before the no-ops, and cannot step one lane alone. So FIRE after the no-ops takes the
    place of an episode's first action.
    """

    def __init__(self, config: EnvConfig, num_envs: int, threads: int) -> None:
        assert config.game and config.height_width and config.max_frames and config.observe and num_envs > 0
        height, width = config.height_width
        self._ale = AtariVectorEnv(
            config.game,
            num_envs,
            num_threads=min(threads, num_envs),
            img_height=height,
            img_width=width,
            grayscale=not config.color,
            frameskip=config.frame_skip or 1,
            maxpool=bool(config.max_pool) and config.frame_skip != 1,
            stack_num=1,
            reward_clipping=False,
            # ale-py's own life options restart the whole episode at a lost life.
            episodic_life=False,
            life_loss_info=False,
            repeat_action_probability=config.sticky_actions or 0.0,
            noop_max=config.noop_max or 0,
            use_fire_reset=bool(config.fire_reset and not config.noops_first),
            full_action_space=bool(config.full_action_space),
            max_num_frames_per_episode=config.max_frames,
        )
        self.num_envs = num_envs
        self.observations, self.actions = describe_game(config)
        if self.actions.classes != (len(self._ale.ale.get_action_set()),):
            raise RunError(f"this version of ale-py gives {config.game} other actions than rlpipe expects.")
        self._lives = self._most_lives = np.zeros(num_envs, np.int32)
        self._fire = _first_action(config, self._ale.ale.get_action_set())
        self._starting = np.ones(num_envs, bool)  # the lanes whose next action is their episode's first
        self._ended = np.zeros(num_envs, bool)
        self._scores = np.zeros(num_envs)

    def close(self) -> None:
        if self._pending:
            self.recv()
        vars(self).pop("_ale", None)  # its threads end only when it is deleted

    def _reset(self, seeds: np.ndarray, mask: np.ndarray | None) -> Arrays:
        lanes = slice(None) if mask is None else mask
        self._starting[lanes] = True
        self._ended[lanes] = False
        self._scores[lanes] = 0
        if mask is None:
            return self._observe(*self._ale.reset(seed=seeds))
        return self._observe(*self._ale.reset(seed=seeds[mask], options={"reset_mask": mask}))

    def _send(self, actions: np.ndarray) -> None:
        played = actions[:, 0].copy()
        if self._fire is not None:
            played[self._starting] = self._fire
        self._ale.send(played)

    def _recv(self) -> Step:
        frames, reward, terminated, truncated, info = self._ale.recv()
        life_lost = lost_a_life(self._lives, info["lives"], terminated, self._most_lives)
        reward = reward.astype(np.float64)
        for lane in np.flatnonzero(reward < 0):
            reward[lane] = undo_rollover(reward[lane], self._scores[lane])
        self._starting = self._ended
        self._ended = terminated | truncated
        self._scores = np.where(self._ended, 0, self._scores + reward)
        return Step(self._observe(frames, info), reward, terminated, truncated, life_lost)

    def _observe(self, frames: np.ndarray, info: Arrays) -> Arrays:
        """Returns the observations by name. `frames` is [N, 1, H, W], or [N, 1, H, W, 3] in colour."""
        self._lives, self._most_lives = info["lives"], np.maximum(self._most_lives, info["lives"])
        pixels = frames if frames.ndim == 4 else frames[:, 0].transpose(0, 3, 1, 2)
        available = {"pixels": pixels, "lives": self._lives[:, None]}
        return {name: available[name] for name in self.observations}


class SingleAtari(gymnasium.Wrapper):
    """Gives the output of Gymnasium's frame pipeline, as a dict unless it shows pixels alone.

    Its info has the lives. Its episodes start as those of `AtariEnvs` do.
    """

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
        fires_first = config.fire_reset and not config.noops_first and "FIRE" in game.get_action_meanings()
        frames = AtariPreprocessing(
            _FireOnReset(game) if fires_first else game,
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
        actions = game.ale.getLegalActionSet() if config.full_action_space else game.ale.getMinimalActionSet()
        self._fire = _first_action(config, actions)
        self._starting = True

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        frame, _ = self.env.reset(seed=seed, options=options)
        self._starting = True
        return self._observe(frame), {"lives": self._ale.lives()}

    def step(self, action: Any) -> tuple[Any, SupportsFloat, bool, bool, dict[str, Any]]:
        if self._starting and self._fire is not None:
            action = self._fire
        self._starting = False
        frame, reward, terminated, truncated, _ = self.env.step(action)
        return self._observe(frame), reward, terminated, truncated, {"lives": self._ale.lives()}

    def _observe(self, frame: np.ndarray) -> np.ndarray | dict[str, np.ndarray]:
        available = {"pixels": frame, "ram": self._ale.getRAM(), "lives": np.array([self._ale.lives()], np.int32)}
        return frame if self._names == ["pixels"] else {name: available[name] for name in self._names}


def describe_game(config: EnvConfig) -> tuple[dict[str, Observation], Actions]:
    """Returns the observations and the actions of `AtariEnvs`."""
    assert config.game and config.height_width and config.observe
    available = {
        "pixels": Observation("image", (3 if config.color else 1, *config.height_width), np.dtype(np.uint8)),
        "lives": Observation("vector", (1,), np.dtype(np.int32)),
    }
    actions = Actions(1, (count_actions(config.game, bool(config.full_action_space)),))
    return {name: available[name] for name in config.observe}, actions


def _first_action(config: EnvConfig, actions: Sequence[Action]) -> int | None:
    """Returns the index of FIRE, if it is to be played in place of each episode's first action."""
    if config.fire_reset and config.noops_first and Action.FIRE in actions:
        return actions.index(Action.FIRE)
    return None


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
