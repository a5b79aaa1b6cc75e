"""Defines what the rest of rlpipe knows about environments."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

import numpy as np

Arrays = dict[str, np.ndarray]

BYTES = (0, 255)


@dataclass(frozen=True)
class Observation:
    """Describes one named observation of one environment at one step, as it is stored. Images are [C, H, W].

    A categorical observation has, for each of its elements, the range of values that the element can take.
    A `hidden` one is stored for plugins, and kept from the network.
    """

    kind: Literal["image", "vector", "categorical"]
    shape: tuple[int, ...]
    dtype: np.dtype
    ranges: tuple[range, ...] = ()
    stack: int = 1
    hidden: bool = False
    bounds: tuple[int, int] = BYTES  # of a uint8 image

    @property
    def stacked_shape(self) -> tuple[int, ...]:
        return (self.shape[0] * self.stack, *self.shape[1:]) if self.shape else ()


@dataclass(frozen=True)
class Actions:
    """Describes the policy's view of the action space. An action is a vector of `size` numbers.

    With `classes` they are int64, the k-th from 0 to `classes[k]` - 1. Without, they are float32, and -1 to 1
    spans the environment's bounds.
    """

    size: int
    classes: tuple[int, ...] = ()

    @property
    def dtype(self) -> np.dtype:
        return np.dtype(np.int64 if self.classes else np.float32)

    def allows(self, actions: np.ndarray) -> bool:
        return bool((((actions >= 0) & (actions < self.classes)) if self.classes else np.isfinite(actions)).all())


class EpisodeEvents(NamedTuple):
    """Says what one step did to the real episodes, each [N]. An end without a `game_over` cuts one short."""

    points: np.ndarray
    ended: np.ndarray
    game_over: np.ndarray


@dataclass
class Step:
    """Says what one step did in each of N lanes.

    The reward is in float64. Wrappers may make it differ from the events.
    """

    obs: Arrays
    reward: np.ndarray
    terminated: np.ndarray
    truncated: np.ndarray
    life_lost: np.ndarray = field(default_factory=lambda: np.zeros((), bool))
    beneath_wrappers: EpisodeEvents | None = None

    @property
    def events(self) -> EpisodeEvents:
        return self.beneath_wrappers or EpisodeEvents(self.reward, self.terminated | self.truncated, self.terminated)


def lost_a_life(before: Any, after: Any, game_over: Any, at_start: Any) -> Any:
    """Takes numbers of lives, or arrays of them. Bank Heist counts spare lives, and so plays its last at 0."""
    return (after < before) | (game_over & (after == 0) & (at_start > 0))


class VectorEnv(ABC):
    """Steps N environments with next-step autoreset.

    The step that ends an episode returns its final observation. The step after it ignores its action and
    returns the next episode's first observation, no reward and no flags.
    """

    num_envs: int
    observations: dict[str, Observation]
    actions: Actions
    dropped: Sequence[str] = ()  # hidden observations that cannot be stored
    _pending = False

    def reset(self, seeds: np.ndarray, mask: np.ndarray | None = None) -> Arrays:
        """Restarts the lanes where `mask` [N] is true, or all, from `seeds` [N]. Returns every lane's observation."""
        if self._pending or seeds.shape != (self.num_envs,) or ((seeds < 0) | (seeds >= 2**31)).any():
            raise ValueError(f"reset needs no step under way, and {self.num_envs} seeds from 0 to 2**31 - 1")
        return self._reset(seeds, None if mask is None or mask.all() else mask)

    def send(self, actions: np.ndarray) -> None:
        """Starts a step with `actions` [N, size]. The checks matter: the emulator hangs on what they refuse."""
        shape = (self.num_envs, self.actions.size)
        if self._pending:
            raise RuntimeError("send was called twice without recv")
        if actions.shape != shape or actions.dtype != self.actions.dtype or not self.actions.allows(actions):
            raise ValueError(f"actions must be {self.actions.dtype} {list(shape)} within {self.actions}: {actions}")
        self._send(actions)
        self._pending = True

    def recv(self) -> Step:
        """Waits for the step that `send` started."""
        if not self._pending:
            raise RuntimeError("recv was called without send")
        self._pending = False
        return self._recv()

    def step(self, actions: np.ndarray) -> Step:
        self.send(actions)
        return self.recv()

    @abstractmethod
    def close(self) -> None: ...

    @abstractmethod
    def _reset(self, seeds: np.ndarray, mask: np.ndarray | None) -> Arrays: ...

    @abstractmethod
    def _send(self, actions: np.ndarray) -> None: ...

    @abstractmethod
    def _recv(self) -> Step: ...
