"""Makes environments as the `env` section describes them."""

import inspect
from collections.abc import Collection
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import Any

import gymnasium
import numpy as np
from ale_py.env import AtariEnv

from rlpipe import plugins
from rlpipe.config.environment import EnvConfig
from rlpipe.envs.atari import AtariEnvs, SingleAtari, bare_game, check_switches, describe_game
from rlpipe.envs.gym import GymEnvs
from rlpipe.envs.interface import Actions, Observation, VectorEnv
from rlpipe.envs.rollover import UndoRollover
from rlpipe.envs.spaces import ActionCodec, with_hidden
from rlpipe.envs.wrapped import Lives, Wrapped
from rlpipe.errors import InputError, describe_exception
from rlpipe.system import secrets


@dataclass(frozen=True)
class Spaces:
    """Describes all that a policy sees and does.

    `decode` gives a Gymnasium environment's own actions; Atari needs none.
    """

    observations: dict[str, Observation]
    actions: Actions
    decode: ActionCodec | None = None


def make_envs(config: EnvConfig, num_envs: int, threads: int, time_limit: int | None = None) -> VectorEnv:
    """Makes a vector of environments.

    `time_limit`, in steps, is for a Gymnasium environment that has none of its own.
    """
    if config.game and not config.needs_single_emulators:
        return AtariEnvs(config, num_envs, threads)
    return GymEnvs(partial(make_one, config, time_limit), num_envs, config)


def probe_spaces(config: EnvConfig) -> Spaces:
    """Returns the spaces. Unless a game's are known, it makes one environment, so that any fault shows early."""
    if config.game and not config.needs_single_emulators:
        return _spaces(config, *describe_game(config))
    return _probe_game(config.model_dump_json()) if config.game and not config.wrappers else _probe(config)


def action_meanings(config: EnvConfig) -> tuple[str, ...]:
    """Returns the names of a game's actions.

    Two games may have as many actions, but not the same ones. Other environments do not say.
    """
    return _meanings(config.game, bool(config.full_action_space)) if config.game else ()


@cache
def _meanings(game: str, full: bool) -> tuple[str, ...]:
    return tuple(bare_game(game, full_action_space=full).get_action_meanings())


@cache
def _probe_game(settings: str) -> Spaces:
    """Returns a game's spaces, and remembers them.

    A ROM is slow to load and never changes, whereas a Gymnasium id may be registered anew, and a wrapper edited.
    """
    return _probe(EnvConfig.model_validate_json(settings))


def _probe(config: EnvConfig) -> Spaces:
    key = ("env", "game" if config.game else "id")
    if (config.mode, config.difficulty) != (None, None):
        check_switches(config)
    try:
        envs = make_envs(config.model_copy(update={"subprocesses": False}), num_envs=1, threads=1)
    except InputError as error:
        raise InputError(f"{config.label}: {error}", error.key or key) from None
    except Exception as error:
        cause = describe_exception(error.__cause__ or error)
        raise InputError(f"cannot make the environment {config.label}:\n{cause}", key) from None
    envs.close()
    spaces = _spaces(config, envs.observations, envs.actions, envs.dropped)
    return replace(spaces, decode=envs.decode) if isinstance(envs, GymEnvs) else spaces


def _spaces(config: EnvConfig, own: dict[str, Observation], actions: Actions, dropped: Collection[str] = ()) -> Spaces:
    """Adds the stacks and whatever else the settings ask for to an environment's `own` observations."""
    observations = _stacked(own, config)
    for name, observation in _previous(config, actions).items():
        if name in observations:
            raise InputError(f'the environment has an observation "{name}" of its own.', ("env", name))
        observations[name] = observation
    return Spaces(_hidden(observations, [name for name in config.hide or () if name not in dropped]), actions)


def make_one(config: EnvConfig, time_limit: int | None = None) -> gymnasium.Env:
    env: gymnasium.Env
    if config.game:
        env = SingleAtari(config)
    else:
        env = _make_by_id(str(config.id), secrets.reveal(config.kwargs or {}))
        if time_limit and (env.spec is None or env.spec.max_episode_steps is None):
            env = gymnasium.wrappers.TimeLimit(env, time_limit)
    if isinstance(env.unwrapped, AtariEnv):
        env = UndoRollover(env)
    return Wrapped(Lives(env), config.wrappers) if config.wrappers else Lives(env)


def _make_by_id(name: str, kwargs: dict[str, Any]) -> gymnasium.Env:
    """Makes the environment that `env.id` names.

    After a `module:` or a `file.py:`, a name is a registered id, or else a function that makes the environment.
    """
    source, _, name = name.rpartition(":")
    module = plugins.import_source(source) if source else None
    registered = any(
        name in (spec.id, spec.id.removesuffix(f"-v{spec.version}")) for spec in gymnasium.registry.values()
    )
    if registered or not callable(function := getattr(module, name, None)):
        return gymnasium.make(name, **{"disable_env_checker": True} | kwargs)
    parameters = inspect.signature(function).parameters
    if "render_mode" not in parameters and all(each.kind is not each.VAR_KEYWORD for each in parameters.values()):
        kwargs = {key: value for key, value in kwargs.items() if key != "render_mode"}  # it may draw all the same
    if not isinstance(env := function(**kwargs), gymnasium.Env):
        raise InputError(f"{name} must return a gymnasium.Env, not a {type(env).__name__}.")
    return env


def _stacked(observations: dict[str, Observation], config: EnvConfig) -> dict[str, Observation]:
    """Gives the observations their stack.

    `env.stack` applies to the images, and where the network sees none, to the vectors.
    """
    seen = {each.kind for name, each in observations.items() if name not in (config.hide or ())}
    kinds, stack = ["image"] if "image" in seen else ["image", "vector"], config.stack or 1
    return {name: replace(each, stack=stack) if each.kind in kinds else each for name, each in observations.items()}


def _hidden(observations: dict[str, Observation], names: list[str]) -> dict[str, Observation]:
    for name in {"ram", "lives"} & set(names) - observations.keys():
        raise InputError(f'env.hide: there is no observation "{name}". Add it to env.observe.', ("env", "hide"))
    try:
        return with_hidden(observations, names)
    except InputError as error:
        raise InputError(f"env.{error}", ("env", "hide")) from None


def _previous(config: EnvConfig, actions: Actions) -> dict[str, Observation]:
    added = {}
    if config.previous_action:
        kind: Any = "categorical" if actions.classes else "vector"
        added["previous_action"] = Observation(kind, (actions.size,), actions.dtype, tuple(map(range, actions.classes)))
    if config.previous_reward:
        added["previous_reward"] = Observation("vector", (1,), np.dtype(np.float32))
    return added
