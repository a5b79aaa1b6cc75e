"""Playing a policy into the buffer."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from typing import Any, Self

import torch
from torch import Generator

from rlpipe.data.batch import Batch
from rlpipe.data.buffer import Buffer, Rollout
from rlpipe.data.staging import Uploader
from rlpipe.envs.episodes import Episode, EpisodeTracker
from rlpipe.envs.interface import Arrays, VectorEnv
from rlpipe.envs.make import make_envs
from rlpipe.errors import NonFiniteError, RunError, blame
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

    def start(self) -> Self:
        for group in self._groups:
            group.tracker.start()
            self._open_row(group, {})
        return self

    @torch.no_grad()
    def collect(self, generator: Generator, *, greedy: bool = False, at_random: bool = False) -> Rollout:
        self.learner.eval()
        for step in range(self.length):
            for group in self._groups:
                if step:
                    self._receive(group)
                self._send(group, self._random(group, generator) if at_random else self._act(group, generator, greedy))
        for group in self._groups:
            self._receive(group)
        return self.buffer.rollout(self.length)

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
            self._open_row(group, {})
        return all(exact)

    def _act(self, group: _Group, generator: Generator, greedy: bool) -> Batch:
        batch = self.buffer.current([*self.chain.keys, "first"], group.lanes)
        with blame(f"act of {self._culprit}"):
            decision = dict(self.learner.act(batch | {"state": self.state[group.lanes]}, generator, greedy))
            if "state" in decision:
                self.state[group.lanes] = decision.pop("state")
            self.buffer.write(decision, group.lanes)
            return decision

    def _random(self, group: _Group, generator: Generator) -> Batch:
        actions, count = group.tracker.envs.actions, group.tracker.envs.num_envs
        uniform = torch.rand(count, actions.size, generator=generator, device=generator.device).cpu()
        action = (uniform.double() * torch.tensor(actions.classes)).long() if actions.classes else 2 * uniform - 1
        blank = {key: torch.zeros(count, *field.shape, dtype=field.dtype) for key, field in self.learner.fields.items()}
        self.buffer.write(blank | {"action": action}, group.lanes)
        return {"action": action}

    def _send(self, group: _Group, decision: Batch) -> None:
        actions = decision["action"].cpu().numpy()  # the step's one wait for the device
        if not group.tracker.envs.actions.allows(actions):
            blame_stage(self.chain, self.buffer.current(self.chain.fields, group.lanes))
            if actions.dtype.kind == "f" or actions.min() == -1:
                raise NonFiniteError("the network's output holds a NaN or an infinity, though its input does not.")
            raise RunError(f"the learner chose actions outside {group.tracker.envs.actions}: {actions.tolist()}.")
        group.tracker.send(actions)

    def _receive(self, group: _Group) -> None:
        outcome, episodes = group.tracker.recv()
        self._open_row(group, outcome)
        self.episodes += [(int(self.buffer.cursor[group.lanes.start]), episode) for episode in episodes]

    def _open_row(self, group: _Group, outcome: Arrays) -> None:
        """Uploads the last action's `outcome` and the new observation together, and writes each to its row."""
        arrays = outcome | group.tracker.now
        if group.upload is None or group.upload.spans.keys() != arrays.keys():
            group.upload = Uploader(arrays, self.buffer.device)
        uploaded = group.upload(arrays)
        if outcome:
            self.buffer.add({key: uploaded[key] for key in outcome}, group.lanes)
        now = self.chain.filter_frames({key: uploaded[key] for key in group.tracker.now})
        now |= dict.fromkeys(self._unpaid, self._no_bonus[group.lanes]) if self._unpaid else {}
        self.buffer.write(now | {"state": self.state[group.lanes]}, group.lanes)


@contextmanager
def playing(
    parts: Assembly, entropy: Entropy, lanes: int, rollout: int, time_limit: int | None = None
) -> Iterator[Collector]:
    """A collector that has started in environments of its own, for play that is not training."""
    with closing(make_envs(parts.config.env, lanes, torch.get_num_threads(), time_limit)) as envs:
        yield Collector(parts, [envs], entropy, rollout).start()
