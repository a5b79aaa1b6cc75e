"""Follows environments through their episodes: the masks for learning, and the scores of whole episodes."""

from typing import NamedTuple

import numpy as np

from rlpipe.config.environment import EnvConfig
from rlpipe.envs.interface import Arrays, EpisodeEvents, VectorEnv
from rlpipe.envs.journal import Journal
from rlpipe.errors import NonFiniteError

OUTCOME = ("reward", "nonterminal", "valid", "terminated", "truncated", "life_lost")


class Episode(NamedTuple):
    score: float
    length: int
    truncated: bool
    env: int


class EpisodeTracker:
    """Steps a vector of environments, and describes each step in the buffer's terms.

    Attributes:
        now: What the policy acts on next: `obs/<name>` and `first`, each [N, ...].
    """

    def __init__(
        self,
        envs: VectorEnv,
        config: EnvConfig,
        entropy: tuple[int, ...],
        lanes: range,
        reseed_after: int | None = None,
    ) -> None:
        self.envs, self.lanes = envs, lanes
        self._config = config
        self.journal = Journal(envs, entropy, lanes, reseed_after)
        self.now: Arrays = {}

    def start(self) -> None:
        """Begins a new episode in every lane."""
        count = len(self.lanes)
        self._ended, self._score, self._length = np.zeros(count, bool), np.zeros(count), np.zeros(count, np.int64)
        self._action = np.zeros((count, self.envs.actions.size), self.envs.actions.dtype)
        self._see(self.journal.start(), np.ones(count, bool), np.zeros(count, np.float32))

    def send(self, actions: np.ndarray) -> None:
        self.envs.send(actions)
        self.journal.record(actions)
        self._action = actions.copy()

    def recv(self) -> tuple[Arrays, list[Episode]]:
        """Returns the `OUTCOME` of the actions that were sent, each [N], and the episodes that they ended."""
        step = self.envs.recv()
        first, valid = self._ended, ~self._ended  # a lane that had ended only reset, whatever its action was
        with np.errstate(over="ignore"):
            reward = step.reward.astype(np.float32)
        _require_finite("reward", reward)
        terminal = step.terminated | (step.life_lost & bool(self._config.terminal_on_life_loss))
        outcome = (
            reward,
            valid & ~terminal,
            valid,
            step.terminated,
            step.truncated & ~step.terminated,
            valid & step.life_lost,
        )

        self._ended = step.terminated | step.truncated
        self.journal.note(step.reward)
        episodes = self._keep_score(step.events, valid)
        # A wrapper may report a reset in the middle of a real episode, which a new seed would cut short.
        self._see(self.journal.shorten(step.obs, first & (self._length == 0)), first, reward)
        return dict(zip(OUTCOME, outcome, strict=True)), episodes

    def state_dict(self) -> Arrays:
        own = {"ended": self._ended, "score": self._score, "length": self._length}
        return own | self.journal.state_dict() | self.now

    def restore(self, state: Arrays) -> bool:
        """Replays to the saved moment. If the environments show or pay something else, starts afresh and says False."""
        obs, same_rewards = self.journal.replay(state)
        if not same_rewards or not all(np.array_equal(value, state[f"obs/{name}"]) for name, value in obs.items()):
            self.start()
            return False
        self.now = {key: value for key, value in state.items() if key.startswith("obs/") or key == "first"}
        self._ended, self._score, self._length = (state[key].copy() for key in ("ended", "score", "length"))
        return True

    def _keep_score(self, events: EpisodeEvents, valid: np.ndarray) -> list[Episode]:
        self._score += events.points
        self._length += valid
        episodes = [
            Episode(float(self._score[i]), int(self._length[i]), not events.game_over[i], self.lanes[i])
            for i in np.flatnonzero(events.ended)
            if self._length[i]  # a wrapper may restart an episode before the agent has acted in it
        ]
        self._score[events.ended], self._length[events.ended] = 0, 0
        return episodes

    def _see(self, obs: Arrays, first: np.ndarray, reward: np.ndarray) -> None:
        for name, value in obs.items():
            _require_finite(f'observation "{name}"', value)
        if self._config.previous_action:
            # At an episode's start, -1 is in no class and so encodes as all zeros.
            nothing, action = (-1, self._action) if self.envs.actions.classes else (0, self._action.clip(-1, 1))
            obs = obs | {"previous_action": np.where(first[:, None], nothing, action)}
        if self._config.previous_reward:
            obs = obs | {"previous_reward": reward[:, None]}
        self.now = {f"obs/{name}": value for name, value in obs.items()} | {"first": first}


def _require_finite(what: str, values: np.ndarray) -> None:
    if values.dtype.kind == "f" and not np.isfinite(values).all():
        raise NonFiniteError(f"the environment returned a NaN or an infinity in its {what}.")
