"""Restores environments that cannot save their state, by playing their actions again."""

import numpy as np

from rlpipe.config.environment import EnvConfig
from rlpipe.envs.interface import Arrays, VectorEnv

RESEED_AFTER = 8000  # steps of one lane. A restore takes as long as playing the longest log in every lane


def reseed_interval(config: EnvConfig, threads: int) -> int:
    """Returns the steps after which a lane gets a new seed, given the run's number of threads.

    Seeding a game loads its ROM again. That takes as long as about 440 of its steps, and all threads wait for it.
    No run is faster than its emulator, so 16,000 steps for each thread keep the cost under 3% at any speed.
    """
    return 2 * RESEED_AFTER * min(threads, config.num_envs) if config.game else RESEED_AFTER


class Journal:
    """Keeps each lane's last seed and its actions since, with a checksum of the rewards that they earned.

    Args:
        entropy, lanes: A lane's k-th seed depends on `entropy`, its number in `lanes` and k alone. So runs with
            other entropy share no stream, and a lane plays the same episodes however the lanes are grouped.
        interval: The length of a lane's log after which its next episode gets a new seed. A restore brings its own.
    """

    def __init__(self, envs: VectorEnv, entropy: tuple[int, ...], lanes: range, interval: int | None = None) -> None:
        self._envs, self._entropy, self._lanes, self._interval = envs, entropy, lanes, interval or RESEED_AFTER
        self._seedings = np.zeros(len(lanes), np.int64)
        self._lengths = np.zeros(len(lanes), np.int64)
        self._checksums = np.zeros(len(lanes))
        self._actions: list[np.ndarray] = []  # the last max(lengths) steps, each [N, size]
        self._new_actions: list[np.ndarray] = []
        self._new_seedings: list[tuple[int, int, int]] = []

    def start(self) -> Arrays:
        """Begins a new episode in every lane, from a seed that it has not had."""
        return self._reseed(np.ones(len(self._lanes), bool))

    def record(self, actions: np.ndarray) -> None:
        self._actions.append(actions.copy())
        self._new_actions.append(self._actions[-1])
        self._lengths += 1

    def drain_actions(self) -> tuple[list[np.ndarray], list[tuple[int, int, int]]]:
        """Returns the actions since the last call, and for each seeding: how many came before it, the lane and the
        seed.
        """
        news, self._new_actions, self._new_seedings = (self._new_actions, self._new_seedings), [], []
        return news

    def note(self, reward: np.ndarray) -> None:
        """Adds a step's rewards to the checksums. The factor makes their order count."""
        self._checksums = self._checksums * 0.9999 + reward

    def shorten(self, obs: Arrays, first: np.ndarray) -> Arrays:
        """Reseeds the lanes that have a long log and have just begun a whole episode. Returns the observations now."""
        due = first & (self._lengths >= self._interval)
        return self._reseed(due) if due.any() else obs

    def state_dict(self) -> Arrays:
        actions = np.array(self._actions, self._envs.actions.dtype)
        counts = {"seedings": self._seedings, "log_lengths": self._lengths, "reward_checksums": self._checksums}
        return {key: value.copy() for key, value in counts.items()} | {
            "actions": actions,
            "interval": np.array(self._interval),
        }

    def replay(self, state: Arrays) -> tuple[Arrays, bool]:
        """Brings the environments to where `state` was saved. Returns what they show, and if they paid the same.

        Lanes step together, so each is seeded at the moment that makes all logs end at once.
        """
        self._seedings, self._lengths = state["seedings"].copy(), state["log_lengths"].copy()
        self._actions, self._interval = list(state["actions"]), int(state["interval"])
        seeds = self._seeds()
        obs, self._checksums = self._envs.reset(seeds), np.zeros(len(seeds))
        for done, actions in enumerate(self._actions, start=1):
            step = self._envs.step(actions)
            obs = step.obs
            self.note(step.reward)
            if (begins := self._lengths == len(self._actions) - done).any():
                obs, self._checksums[begins] = self._envs.reset(seeds, begins), 0
        return obs, np.array_equal(self._checksums, state.get("reward_checksums", self._checksums))

    def _reseed(self, mask: np.ndarray) -> Arrays:
        self._seedings += mask
        self._lengths[mask], self._checksums[mask] = 0, 0
        del self._actions[: len(self._actions) - int(self._lengths.max())]
        seeds = self._seeds()
        self._new_seedings += [(len(self._new_actions), self._lanes[i], int(seeds[i])) for i in np.flatnonzero(mask)]
        return self._envs.reset(seeds, mask)

    def _seeds(self) -> np.ndarray:
        keys = zip(self._lanes, self._seedings.tolist(), strict=True)
        words = [np.random.SeedSequence(self._entropy, spawn_key=key).generate_state(1)[0] for key in keys]
        return np.array(words, np.int64) >> 1  # the emulator takes 31 bits
