"""Describes a rollout alike under both ways of resetting, and reads the stages' transitions from it.

With `next_step` resets, the observation after an episode's last step is its final one, and the step from there to the
next episode's first is not real. With `same_step` resets every step is real, and the final observation is missing.
"""

import dataclasses
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from rlpipe.buffer.batch import Batch
from rlpipe.buffer.ring import Column
from rlpipe.errors import InputError
from rlpipe.preprocess.base import Transitions
from rlpipe.preprocess.stage import PREFIX, Stage
from rlpipe.preprocess.stage_list import StageList

STATISTICS_BATCH = 1024  # the most observations of a rollout that one call of `update_obs` receives


@dataclass
class Played:
    """Holds T steps of N environments.

    Attributes:
        obs: Each stored observation, [T + 1, N, ...].
        first: [T + 1, N], true where an observation is an episode's first.
        rows: `action`, `reward`, `last`, `nonterminal`, `valid`, any `life_lost`, and the bonuses, each [T, N, ...].
        final_obs: The final observations [K, ...] that `obs` lacks, in the order of their steps, if they are known.
    """

    obs: dict[str, Tensor | Column]
    first: Tensor
    rows: Batch
    final_obs: Batch | None

    @property
    def crosses(self) -> Tensor:
        """Returns [T, N], true where the following observation in `obs` is of another episode."""
        return self.first[1:]

    def observations(self, key: str) -> Iterator[Tensor]:
        """Yields each observation once, in batches [B, ...]. The last of `obs` is left to the next rollout."""
        return in_batches(self.obs[key], len(self.first) - 1, self.first.device, (self.final_obs or {}).get(key))

    def next_obs(self, key: str, time: Tensor, lane: Tensor) -> Tensor:
        """Returns what followed some steps. For a final observation that is not known, the one before it stands in."""
        lacks = self.crosses[time, lane] & self.rows["valid"][time, lane]
        following = self.obs[key][time + ~lacks, lane]
        if not self.final_obs:
            return following
        number = self.crosses.flatten().cumsum(0).view_as(self.crosses)[time, lane] - 1
        lacks = lacks.view(*lacks.shape, *[1] * (following.ndim - lacks.ndim))
        return torch.where(lacks, self.final_obs[key][number.clamp(min=0)], following)

    def transitions(
        self, chain: StageList, stage: Stage, time: Tensor, lane: Tensor, *, for_loss: bool = False
    ) -> Transitions:
        """Returns the steps at `time` in `lane`, which broadcast to [T, N] or [B], as `stage` receives them."""
        time, lane = torch.broadcast_tensors(time, lane)
        position = chain.stages.index(stage)
        rows = {key: value[time, lane] for key, value in self.rows.items()}
        if for_loss and not self.final_obs:  # a stand-in would teach a model that nothing moved
            rows["valid"] &= ~self.crosses[time, lane]

        def received(stored: Tensor) -> Tensor:
            obs = chain.observe(stage.key, stored.flatten(0, time.ndim - 1), position)
            return stage.laid_out(obs.unflatten(0, time.shape))

        def life_lost() -> Tensor:
            if "life_lost" not in rows:
                problem = f"{stage.name} reads where a life was lost, and the rollout does not say"
                raise InputError(f'{problem}. Pass life_lost= as bool [T, N], or under rlpipe.sb3, info["lives"].')
            return rows["life_lost"]

        return _OnDemand.of(
            {name: rows[name] for name in ("action", "nonterminal", "valid", "last")},
            obs=lambda: received(self.obs[stage.key][time, lane]),
            next_obs=lambda: received(self.next_obs(stage.key, time, lane)),
            raw=lambda: {key.removeprefix(PREFIX): stored[time, lane] for key, stored in self.obs.items()},
            next_raw=lambda: {key.removeprefix(PREFIX): self.next_obs(key, time, lane) for key in self.obs},
            reward=rows["reward"].clone,
            received_reward=lambda: chain.rewards_with_bonuses(rows, position),
            first=lambda: self.first[time, lane],
            life_lost=life_lost,
        )


def in_batches(
    stored: Tensor | Column, length: int, device: torch.device, more: Tensor | None = None
) -> Iterator[Tensor]:
    """Yields the first `length` rows of `stored` [T, N, ...] as batches [B, ...]. `more` joins the last batch."""
    lanes = stored.shape[1]
    batches = torch.arange(length * lanes, device=device).split(STATISTICS_BATCH)
    for rows in batches:
        batch = stored[rows // lanes, rows % lanes]
        if more is not None and rows is batches[-1]:
            batch = torch.cat([batch, more])
        yield batch


class _OnDemand(Transitions):
    """Computes a field when it is first read. A penalty for lost lives then costs no pass over the frames."""

    @classmethod
    def of(cls, known: Batch, **computed: Callable[[], Any]) -> Transitions:
        transitions = object.__new__(cls)
        vars(transitions).update(known, computed=computed)
        return transitions

    def __getattr__(self, name: str) -> Any:
        if name not in (field.name for field in dataclasses.fields(Transitions)):
            raise AttributeError(f"Transitions has no field {name!r}", name=name, obj=self)
        with torch.no_grad():
            vars(self)[name] = vars(self)["computed"][name]()
        return vars(self)[name]
