"""Runs any Gymnasium environment, in this process or in one subprocess each."""

import multiprocessing
import os
import signal
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from multiprocessing import resource_tracker

import gymnasium
import numpy as np
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv

from rlpipe.config.environment import EnvConfig
from rlpipe.envs.interface import Arrays, EpisodeEvents, Step, VectorEnv
from rlpipe.envs.spaces import ActionCodec, ObservationCodec
from rlpipe.errors import RunError, blame
from rlpipe.system import signals
from rlpipe.system.imports import UserCode, code_in_use

_UNTIL_EXIT = ExitStack()


class GymEnvs(VectorEnv):
    def __init__(self, make: Callable[[], gymnasium.Env], num_envs: int, config: EnvConfig) -> None:
        self.num_envs, self._wrapped = num_envs, bool(config.wrappers)
        self._envs: AsyncVectorEnv | SyncVectorEnv
        with self._watched():
            if config.subprocesses:
                self._spawn(make)
            else:
                self._envs = SyncVectorEnv([make] * num_envs)
        size = None if config.game else config.height_width  # a game's frames come in their size
        self._encode = ObservationCodec(self._envs.single_observation_space, size, config.hide or ())
        self.decode = ActionCodec(self._envs.single_action_space)
        self.observations, self.actions = self._encode.observations, self.decode.actions
        self.dropped = self._encode.dropped

    def render(self) -> np.ndarray | None:
        """Returns the first lane's picture, if the environment was made with a render mode."""
        with self._watched():
            return self._envs.call("render")[0]

    def close(self) -> None:
        if isinstance(self._envs, SyncVectorEnv):
            self._envs.close()
            return
        pipes = list(filter(None, self._envs.parent_pipes))
        for pipe in pipes:
            with suppress(OSError):
                pipe.send(("close", None))
        for process in self._envs.processes:  # they ignore SIGTERM, and one that is stuck must not hold us up
            process.join(timeout=1)
            process.kill()
        for pipe in pipes:  # only now, or the workers would end with a traceback
            pipe.close()
        self._envs.closed = True

    def _spawn(self, make: Callable[[], gymnasium.Env]) -> None:
        """Starts a fresh process for each environment.

        A forked child would hang on the emulator's and torch's threads.
        """
        try:
            with signals.sparing_children():
                if os.name == "posix":
                    resource_tracker.ensure_running()  # or it would start among the workers, and unblock signals
                    signals.block()
                worker = partial(_make_in_worker, make, code_in_use())
                self._envs = AsyncVectorEnv([worker] * self.num_envs, context="spawn")
        except KeyboardInterrupt:
            if hasattr(self, "_envs"):
                self.close()
            raise

    def _reset(self, seeds: np.ndarray, mask: np.ndarray | None) -> Arrays:
        with self._watched():
            obs, _ = self._envs.reset(seed=seeds.tolist(), options=None if mask is None else {"reset_mask": mask})
        return self._encode(obs)

    def _send(self, actions: np.ndarray) -> None:
        self._sent = self.decode(actions)
        if isinstance(self._envs, AsyncVectorEnv):
            with self._watched():
                self._envs.step_async(self._sent)

    def _recv(self) -> Step:
        with self._watched():
            result = self._envs.step_wait() if isinstance(self._envs, AsyncVectorEnv) else self._envs.step(self._sent)
        obs, reward, terminated, truncated, info = result
        life_lost, events = np.asarray(info.get("life_lost", False), bool), None
        if self._wrapped:
            ended, game_over, life_lost = info["game"].T[1:].astype(bool)
            events = EpisodeEvents(info["game"][:, 0], ended, game_over)
        return Step(self._encode(obs), reward.astype(np.float64), terminated, truncated, life_lost, events)

    @contextmanager
    def _watched(self) -> Iterator[None]:
        with blame("the environment"):
            try:
                yield
            except (EOFError, ConnectionError) as error:
                if not isinstance(getattr(self, "_envs", None), AsyncVectorEnv):
                    raise
                raise RunError(
                    "an environment subprocess died. Set env.subprocesses: false to see its error in this process."
                ) from error


def _make_in_worker(make: Callable[[], gymnasium.Env], code: UserCode) -> gymnasium.Env:
    """Makes an environment in a worker, which then ignores signals.

    A signal for the whole process group must not end the workers before the run has saved its checkpoint.

    They end when their pipe closes, which it also does when the run is killed.
    """
    if multiprocessing.current_process().name.startswith(f"Worker<{AsyncVectorEnv.__name__}>"):
        for number in signals.SIGNALS:
            signal.signal(number, signal.SIG_IGN)
        _UNTIL_EXIT.enter_context(code.in_use())
    return make()
