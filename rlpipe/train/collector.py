"""Plays a policy into the buffer."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import torch
from torch import Generator, Tensor

from rlpipe.buffer import batch as batches
from rlpipe.buffer.batch import Batch
from rlpipe.buffer.ring import Buffer, Rollout
from rlpipe.buffer.upload import Uploader
from rlpipe.envs.episodes import OUTCOME, Episode, EpisodeTracker
from rlpipe.envs.interface import Arrays, VectorEnv
from rlpipe.envs.make import make_envs
from rlpipe.errors import NonFiniteError, RunError, blame
from rlpipe.learners.input_cache import InputCache
from rlpipe.preprocess.filtering import Filtering
from rlpipe.train.build import Assembly
from rlpipe.train.metrics import require_finite_stages

Entropy = tuple[int, ...]  # decides the seeds of all episodes


@dataclass
class _EnvGroup:
    tracker: EpisodeTracker
    lanes: slice  # of the buffer
    upload: Uploader | None = None


class Collector:
    """Steps one or two groups of environments. With two, one is emulated while the policy acts for the other:

        policy     | act A | act B |       | act A | act B |
        group A            | step -------->|       | step ---
        group B                    | step -------->|

    The order is fixed, so the result does not depend on timing. Between rollouts no step is under way, and each
    lane's open row holds the observation and the state that it will act on next.

    Attributes:
        episodes: Each episode that has ended and not been drained, with the number of rows that its lane then had.
    """

    def __init__(
        self,
        parts: Assembly,
        envs: list[VectorEnv],
        entropy: Entropy,
        rollout: int | None = None,
        reseed_after: int | None = None,
    ) -> None:
        self.learner, self.chain, self._culprit = parts.learner, parts.chain, parts.culprit
        self.length = rollout or self.learner.rollout
        lanes, rank = sum(group.num_envs for group in envs), parts.ranks.rank
        self.buffer = Buffer(*parts.buffer_layout(rollout), lanes, parts.device)
        self.state = torch.zeros(lanes, self.learner.state_size, device=parts.device)
        self.filtering, self._perturb = Filtering(self.chain, lanes), parts.perturb(lanes)
        self.episodes: list[tuple[int, Episode]] = []
        self.input_cache: InputCache | None = None  # only training's own collector gets the learner's
        self._unpaid = [stage.bonus_field for stage in self.chain.bonuses]  # until the rollout is complete
        self.no_bonus = torch.zeros(lanes, device=parts.device)
        self._groups = []
        for index, group in enumerate(envs):
            own = slice(index * group.num_envs, (index + 1) * group.num_envs)
            numbers = range(rank * lanes, (rank + 1) * lanes)[own]
            tracker = EpisodeTracker(group, parts.config.env, entropy, numbers, reseed_after)
            self._groups.append(_EnvGroup(tracker, own))

    def start(self) -> Self:
        for group in self._groups:
            group.tracker.start()
            self.store(group.lanes, self._upload(group, {}))
        return self

    @torch.no_grad()
    def collect(self, generator: Generator, *, greedy: bool = False, at_random: bool = False) -> Rollout:
        self.learner.eval()
        if self.input_cache:
            self.input_cache.begin(int(self.buffer.cursor[0]))
        for step in range(self.length):
            for group in self._groups:
                arrived = self._receive(group) if step else {}
                if at_random:
                    action = self._act_at_random(group, arrived, generator)
                else:
                    with blame(f"act of {self._culprit}"):
                        action = self.act(group.lanes, arrived, generator, greedy)
                self._send(group, action)
        for group in self._groups:
            self.store(group.lanes, self._receive(group))
        return self.buffer.rollout(self.length)

    def drain_episodes(self) -> list[tuple[int, Episode]]:
        episodes, self.episodes = self.episodes, []
        return episodes

    def drain_actions(self) -> list[tuple[np.ndarray, list[tuple[int, int, int]]]]:
        """Returns each group's actions [T, N, size] and seedings since the last call."""
        drained = (group.tracker.journal.drain_actions() for group in self._groups)
        return [(np.array(actions), seedings) for actions, seedings in drained]

    def state_dict(self) -> dict[str, Any]:
        """Returns all but the buffer's older rows, as tensors and plain values."""
        time, stack = int(self.buffer.cursor[0]), self.buffer.stack
        trackers = [group.tracker.state_dict() for group in self._groups]
        filtered, open_row = [stage.key for stage in self.chain.filters], self.buffer.dump(time, time + 1)
        return {
            "filtered": {key: open_row[key][0] for key in filtered},
            "filter_states": self.filtering.states,
            "time": time,
            "tail_start": max(time - stack + 1, 0),
            "tail": self.buffer.dump(max(time - stack + 1, 0), time),
            "state": self.state,
            "groups": [{key: torch.tensor(value.copy()) for key, value in tracker.items()} for tracker in trackers],
        }

    def restore(self, saved: dict[str, Any], floor: int) -> bool:
        """Goes back to a `state_dict`, with the buffer's rows from `floor` on already loaded.

        Returns False if some environments did not replay to the same observation, and so begin new episodes.
        """
        time = saved["time"]
        self.buffer.load(saved["tail_start"], time, saved["tail"])
        self.state.copy_(saved["state"])
        exact = [
            group.tracker.restore({key: value.numpy() for key, value in state.items()})
            for group, state in zip(self._groups, saved["groups"], strict=True)
        ]
        self.buffer.seek(time, min(floor, saved["tail_start"]))
        for group, same in zip(self._groups, exact, strict=True):
            if not same:
                self.buffer.cut(group.lanes)
            self.store(group.lanes, self._upload(group, {}))
            if same:
                self._restore_filters(saved, group.lanes)
        return all(exact)

    def _restore_filters(self, saved: dict[str, Any], lanes: slice) -> None:
        """Undoes the second filtering of the open row's frames, which met another state and another clock."""
        self.buffer.write(batches.index(saved["filtered"], lanes), lanes)
        for name, states in saved["filter_states"].items():
            self.filtering.states[name][lanes] = states[lanes]

    def act(self, lanes: slice, arrived: Batch, generator: Generator, greedy: bool) -> Tensor:
        """Stores what has `arrived`, of which a rollout's first step has nothing, and returns the actions [N, size]."""
        self.store(lanes, arrived)
        batch = self.current(lanes)
        if self.input_cache:
            batch |= self.input_cache.preprocess(batch, int(self.buffer.cursor[lanes.start]), lanes)
        return self.keep(lanes, self.learner.act(batch, generator, greedy))

    def _act_at_random(self, group: _EnvGroup, arrived: Batch, generator: Generator) -> Tensor:
        self.store(group.lanes, arrived)
        actions, count = group.tracker.envs.actions, group.tracker.envs.num_envs
        uniform = torch.rand(count, actions.size, generator=generator, device=generator.device).cpu()
        action = (uniform.double() * torch.tensor(actions.classes)).long() if actions.classes else 2 * uniform - 1
        blank = {key: torch.zeros(count, *field.shape, dtype=field.dtype) for key, field in self.learner.fields.items()}
        return self.keep(group.lanes, blank | {"action": action})

    def store(self, lanes: slice, arrived: Batch) -> None:
        """Closes the open row with the last action's outcome, and opens the next with the new observation."""
        if outcome := {key: value for key, value in arrived.items() if key in OUTCOME}:
            self.buffer.add(outcome, lanes)
        if now := {key: value for key, value in arrived.items() if key not in OUTCOME}:
            unpaid = dict.fromkeys(self._unpaid, self.no_bonus[lanes])
            frames = self.filtering(self._perturb(now, lanes), lanes)
            self.buffer.write(frames | unpaid | {"state": self.state[lanes]}, lanes)

    def current(self, lanes: slice) -> Batch:
        return self.buffer.current([*self.chain.keys, "first"], lanes) | {"state": self.state[lanes]}

    def keep(self, lanes: slice, decision: Batch) -> Tensor:
        if "state" in decision:
            self.state[lanes] = decision["state"]
        self.buffer.write({key: value for key, value in decision.items() if key != "state"}, lanes)
        return decision["action"]

    def _send(self, group: _EnvGroup, action: Tensor) -> None:
        actions = action.cpu().numpy()  # the step's one wait for the device
        if not group.tracker.envs.actions.allows(actions):
            require_finite_stages(self.chain, self.buffer.current(self.chain.fields, group.lanes))
            if actions.dtype.kind == "f" or actions.min() == -1:
                raise NonFiniteError("the network's output holds a NaN or an infinity, though its input does not.")
            raise RunError(f"the learner chose actions outside {group.tracker.envs.actions}: {actions.tolist()}.")
        group.tracker.send(actions)

    def _receive(self, group: _EnvGroup) -> Batch:
        outcome, episodes = group.tracker.recv()
        self.episodes += [(int(self.buffer.cursor[group.lanes.start]) + 1, episode) for episode in episodes]
        return self._upload(group, outcome)

    def _upload(self, group: _EnvGroup, outcome: Arrays) -> Batch:
        """Uploads the last action's `outcome` and the new observation, in one copy."""
        arrays = outcome | group.tracker.now
        if group.upload is None or group.upload.spans.keys() != arrays.keys():
            group.upload = Uploader(arrays, self.buffer.device)
        return group.upload(arrays)


@contextmanager
def playing(
    parts: Assembly, entropy: Entropy, lanes: int, rollout: int, time_limit: int | None = None
) -> Iterator[Collector]:
    """Yields a collector that has started in environments of its own, for play that is not training."""
    with closing(make_envs(parts.config.env, lanes, torch.get_num_threads(), time_limit)) as envs:
        yield Collector(parts, [envs], entropy, rollout).start()
