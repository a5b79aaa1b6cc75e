"""Playing a policy into the buffer."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from typing import Any, Self, cast

import numpy as np
import torch
from torch import Generator, Tensor

from rlpipe.data.batch import Batch
from rlpipe.data.buffer import Buffer, Rollout
from rlpipe.data.staging import Uploader
from rlpipe.envs.episodes import OUTCOME, Episode, EpisodeTracker
from rlpipe.envs.interface import Arrays, VectorEnv
from rlpipe.envs.make import make_envs
from rlpipe.errors import NonFiniteError, RunError, blame
from rlpipe.learners.hooks import StockLearner
from rlpipe.rundir.migrate import migrate_rows
from rlpipe.training.assemble import Assembly
from rlpipe.training.diagnostics import blame_stage

Entropy = tuple[int, ...]  # decides the seeds of all games


@dataclass
class _Group:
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
        episodes: Each game that has ended, with the number of rows that its lane then had. The caller empties it.
    """

    def __init__(self, parts: Assembly, envs: list[VectorEnv], entropy: Entropy, rollout: int | None = None) -> None:
        self.learner, self.chain, self._culprit = parts.learner, parts.chain, parts.culprit
        self._perturb = parts.perturb
        self.length = rollout or self.learner.rollout
        lanes, rank = sum(group.num_envs for group in envs), parts.ranks.rank
        self.buffer = Buffer(*parts.buffer_layout(rollout), lanes, parts.device)
        self.state = torch.zeros(lanes, self.learner.state_size, device=parts.device)
        self.episodes: list[tuple[int, Episode]] = []
        self._unpaid = [stage.bonus_field for stage in self.chain.bonuses]  # until the rollout is complete
        self._no_bonus = torch.zeros(lanes, device=parts.device)
        self._groups = []
        for index, group in enumerate(envs):
            own = slice(index * group.num_envs, (index + 1) * group.num_envs)
            numbers = range(rank * lanes, (rank + 1) * lanes)[own]
            self._groups.append(_Group(EpisodeTracker(group, parts.config.env, entropy, numbers), own))
        self._graphs = self.learner.task.graphs
        self._graphs.pin(self.buffer.tensors, self.state, self._no_bonus)
        self._graph = self._graphs.compile("an acting step", self._store_and_decide)
        self._stock = cast(StockLearner, self.learner)  # where it acts as a graph
        self.acts_as_graph = self._graphs.enabled and type(self.learner).act is StockLearner.act

    def start(self) -> Self:
        for group in self._groups:
            group.tracker.start()
            self._store(group.lanes, self._upload(group, {}))
        return self

    @torch.no_grad()
    def collect(self, generator: Generator, *, greedy: bool = False, at_random: bool = False) -> Rollout:
        self.learner.eval()
        turn = self._play_at_random if at_random else self._play
        for step in range(self.length):
            for group in self._groups:
                self._send(group, turn(group, self._receive(group) if step else {}, generator, greedy))
        for group in self._groups:
            self._store(group.lanes, self._receive(group))
        return self.buffer.rollout(self.length)

    def take_news(self) -> list[tuple[np.ndarray, list[tuple[int, int, int]]]]:
        """Each group's, as `Journal.take_news` gives them, with the actions as [T, N, size]."""
        return [
            (np.array(actions), seedings) for actions, seedings in (g.tracker.journal.take_news() for g in self._groups)
        ]

    def state_dict(self) -> dict[str, Any]:
        """All but the buffer's older rows, as tensors and plain values."""
        time, stack = int(self.buffer.cursor[0]), self.buffer.stack
        trackers = [group.tracker.state_dict() for group in self._groups]
        return {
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
        self.buffer.load(saved["tail_start"], time, migrate_rows(saved["tail"]))
        self.state.copy_(saved["state"])
        exact = [
            group.tracker.restore({key: value.numpy() for key, value in state.items()})
            for group, state in zip(self._groups, saved["groups"], strict=True)
        ]
        self.buffer.seek(time, min(floor, saved["tail_start"]))
        for group, same in zip(self._groups, exact, strict=True):
            if not same:
                self.buffer.cut(group.lanes)
            self._store(group.lanes, self._upload(group, {}))
        return all(exact)

    def _play(self, group: _Group, arrived: Batch, generator: Generator, greedy: bool) -> Tensor:
        """Stores what has `arrived`, of which a rollout's first step has nothing, and returns the next actions."""
        with blame(f"act of {self._culprit}"):
            if arrived and self.acts_as_graph:
                time = self.buffer.cursor[group.lanes] + 1
                action = self._graph(group.lanes, arrived, self._stock.draw_noise(len(time), generator, greedy))
                self.buffer.cursor[group.lanes] = time
                return action
            self._store(group.lanes, arrived)
            return self._keep(group.lanes, self.learner.act(self._current(group.lanes), generator, greedy))

    def _store_and_decide(self, lanes: slice, arrived: Batch, noise: Tensor | None) -> Tensor:
        self._store(lanes, arrived)
        return self._keep(lanes, self._stock.decide(self._current(lanes), noise))

    def _play_at_random(self, group: _Group, arrived: Batch, generator: Generator, greedy: bool) -> Tensor:
        self._store(group.lanes, arrived)
        actions, count = group.tracker.envs.actions, group.tracker.envs.num_envs
        uniform = torch.rand(count, actions.size, generator=generator, device=generator.device).cpu()
        action = (uniform.double() * torch.tensor(actions.classes)).long() if actions.classes else 2 * uniform - 1
        blank = {key: torch.zeros(count, *field.shape, dtype=field.dtype) for key, field in self.learner.fields.items()}
        return self._keep(group.lanes, blank | {"action": action})

    def _store(self, lanes: slice, arrived: Batch) -> None:
        """Closes the open row with the last action's outcome, and opens the next with the new observation."""
        if outcome := {key: value for key, value in arrived.items() if key in OUTCOME}:
            self.buffer.add(outcome, lanes)
        if now := {key: value for key, value in arrived.items() if key not in OUTCOME}:
            unpaid = dict.fromkeys(self._unpaid, self._no_bonus[lanes])
            self.buffer.write(
                self.chain.filter_frames(self._perturb(now)) | unpaid | {"state": self.state[lanes]}, lanes
            )

    def _current(self, lanes: slice) -> Batch:
        return self.buffer.current([*self.chain.keys, "first"], lanes) | {"state": self.state[lanes]}

    def _keep(self, lanes: slice, decision: Batch) -> Tensor:
        if "state" in decision:
            self.state[lanes] = decision["state"]
        self.buffer.write({key: value for key, value in decision.items() if key != "state"}, lanes)
        return decision["action"]

    def _send(self, group: _Group, action: Tensor) -> None:
        actions = action.cpu().numpy()  # the step's one wait for the device
        if not group.tracker.envs.actions.allows(actions):
            blame_stage(self.chain, self.buffer.current(self.chain.fields, group.lanes))
            if actions.dtype.kind == "f" or actions.min() == -1:
                raise NonFiniteError("the network's output holds a NaN or an infinity, though its input does not.")
            raise RunError(f"the learner chose actions outside {group.tracker.envs.actions}: {actions.tolist()}.")
        group.tracker.send(actions)

    def _receive(self, group: _Group) -> Batch:
        outcome, episodes = group.tracker.recv()
        self.episodes += [(int(self.buffer.cursor[group.lanes.start]) + 1, episode) for episode in episodes]
        return self._upload(group, outcome)

    def _upload(self, group: _Group, outcome: Arrays) -> Batch:
        """The last action's `outcome` and the new observation, in one copy."""
        arrays = outcome | group.tracker.now
        if group.upload is None or group.upload.spans.keys() != arrays.keys():
            group.upload = Uploader(arrays, self.buffer.device)
            self._graphs.pin(group.upload.uploaded)
        return group.upload(arrays)


@contextmanager
def playing(
    parts: Assembly, entropy: Entropy, lanes: int, rollout: int, time_limit: int | None = None
) -> Iterator[Collector]:
    """A collector that has started in environments of its own, for play that is not training."""
    with closing(make_envs(parts.config.env, lanes, torch.get_num_threads(), time_limit)) as envs:
        yield Collector(parts, [envs], entropy, rollout).start()
