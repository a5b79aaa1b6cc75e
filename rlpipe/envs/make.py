"""Environments as the `env` section describes them."""

from dataclasses import dataclass, replace
from functools import cache, partial
from typing import Any

import gymnasium
import numpy as np

from rlpipe.config.environment import EnvConfig
from rlpipe.envs.atari import AtariEnvs
from rlpipe.envs.atari_ram import AtariWithRAM
from rlpipe.envs.gym import GymEnvs
from rlpipe.envs.interface import Actions, Observation, VectorEnv
from rlpipe.envs.spaces import ActionCodec
from rlpipe.errors import InputError, describe_exception


@dataclass(frozen=True)
class Spaces:
    """All that a policy sees and does. `decode` gives a Gymnasium environment's own actions; Atari needs none."""

    observations: dict[str, Observation]
    actions: Actions
    decode: ActionCodec | None = None


def make_envs(config: EnvConfig, num_envs: int, threads: int, time_limit: int | None = None) -> VectorEnv:
    """`time_limit`, in steps, is for a Gymnasium environment that has none of its own."""
    if config.game is None:
        make = partial(_make_gym, str(config.id), config.kwargs or {}, time_limit)
        return GymEnvs(make, num_envs, size=config.height_width, subprocesses=config.subprocesses)
    if "ram" in (config.observe or ()):
        return GymEnvs(partial(AtariWithRAM, config), num_envs, size=None, subprocesses=config.subprocesses)
    return AtariEnvs(config, num_envs, threads)


def probe_spaces(config: EnvConfig) -> Spaces:
    """Makes one environment to see its spaces, so that any fault in the `env` section shows before a run starts."""
    return _probe_game(config.model_dump_json()) if config.game else _probe(config)


@cache
def _probe_game(settings: str) -> Spaces:
    """A ROM is slow to load and never changes, whereas a Gymnasium id may be registered anew."""
    return _probe(EnvConfig.model_validate_json(settings))


def _probe(config: EnvConfig) -> Spaces:
    key = ("env", "game" if config.game else "id")
    try:
        envs = make_envs(config.model_copy(update={"subprocesses": False}), num_envs=1, threads=1)
    except InputError as error:
        raise InputError(f"{config.label}: {error}", key) from None
    except Exception as error:
        cause = describe_exception(error.__cause__ or error)
        raise InputError(f"cannot make the environment {config.label}:\n{cause}", key) from None
    envs.close()
    observations = _stacked(envs.observations, config.stack or 1)
    for name, observation in _previous(config, envs.actions).items():
        if name in observations:
            raise InputError(f'the environment has an observation "{name}" of its own.', ("env", name))
        observations[name] = observation
    return Spaces(observations, envs.actions, envs.decode if isinstance(envs, GymEnvs) else None)


def _make_gym(name: str, kwargs: dict[str, Any], time_limit: int | None) -> gymnasium.Env:
    env = gymnasium.make(name, **{"disable_env_checker": True} | kwargs)
    unlimited = env.spec is None or env.spec.max_episode_steps is None
    return gymnasium.wrappers.TimeLimit(env, time_limit) if time_limit and unlimited else env


def _stacked(observations: dict[str, Observation], stack: int) -> dict[str, Observation]:
    """`env.stack` applies to the images, or where there are none, to the vectors."""
    kind = "image" if any(observation.kind == "image" for observation in observations.values()) else "vector"
    return {name: replace(each, stack=stack) if each.kind == kind else each for name, each in observations.items()}


def _previous(config: EnvConfig, actions: Actions) -> dict[str, Observation]:
    added = {}
    if config.previous_action:
        kind: Any = "categorical" if actions.classes else "vector"
        added["previous_action"] = Observation(kind, (actions.size,), actions.dtype, tuple(map(range, actions.classes)))
    if config.previous_reward:
        added["previous_reward"] = Observation("vector", (1,), np.dtype(np.float32))
    return added
