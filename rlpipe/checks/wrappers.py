"""Finds a wrapper whose state outlasts an episode. Neither a checkpoint nor an evaluation would have that state."""

from contextlib import closing
from typing import Any

import gymnasium

from rlpipe import plugins
from rlpipe.config.environment import EnvConfig
from rlpipe.envs.make import make_one
from rlpipe.envs.wrapped import NOT_SAVED, Wrapped, known_statistics
from rlpipe.errors import InputError
from rlpipe.preprocess.state import digest_of
from rlpipe.system.devices import CPU
from rlpipe.system.imports import code_in_use
from rlpipe.system.seeds import Stream, seeded, seeded_libraries

_STEPS = 40  # of the episode that is played twice


def require_no_lasting_state(config: EnvConfig) -> None:
    with closing(make_one(config)) as env:
        if problem := known_statistics(env):
            raise InputError(problem, ("env", "wrappers"))
        if not isinstance(env, Wrapped):
            return
        (first, before), (second, after) = _play(env), _play(env)
        changed = [name for name in after if before.get(name) != after[name]]
    if not changed and (first == second or not _repeats(config, first)):
        return
    names = " or ".join(plugins.short_name(wrapper.type) for wrapper in config.wrappers or ())
    raise InputError(
        f"the wrapper {' and '.join(changed) or names} keeps state from one episode to the next, {NOT_SAVED}. "
        "Keep such state in a preprocessor or a bonus: standardize_obs and scale_reward are the usual statistics. "
        "For random numbers, use self.np_random.",
        ("env", "wrappers"),
    )


def _repeats(config: EnvConfig, played: list[bytes]) -> bool:
    """Returns whether a new environment gives the same episode. If not, it is random, and two episodes tell nothing."""
    with closing(make_one(config)) as env:
        assert isinstance(env, Wrapped)
        return _play(env)[0] == played


def _play(env: Wrapped) -> tuple[list[bytes], dict[str, bytes]]:
    """Returns the digests of one short episode from a fixed seed, and of what the user's wrappers then hold."""
    with seeded(Stream.WARMUP, 0, device=CPU), seeded_libraries():
        steps: list[Any] = [env.reset(seed=0)[0]]
        env.action_space.seed(0)
        for _ in range(_STEPS):
            obs, reward, terminated, truncated, _ = env.step(env.action_space.sample())
            steps.append((obs, float(reward), bool(terminated), bool(truncated)))
            if terminated or truncated:
                env.reset()
        env.end_episode()
        env.reset(seed=1)
    held = {
        f"{type(layer).__name__} (in self.{name})": digest_of(value)
        for layer in filter(_is_the_users, env.layers)
        for name, value in vars(layer).items()
        if not isinstance(value, gymnasium.Env | gymnasium.Space)
    }
    return list(map(digest_of, steps)), held


def _is_the_users(wrapper: gymnasium.Env) -> bool:
    """Returns whether the user wrote this wrapper.

    A library's wrapper is judged by what it does alone, since many count episodes for their own logs.
    """
    module = type(wrapper).__module__
    return module.startswith(("rlpipe_plugin_", plugins.UNSAVED, "__main__")) or module in code_in_use().modules
