"""Hands the buffer's rollouts to the chain.

Under torchrun, each process gives its chain the rollouts of all, so the stages' state is the same in every process.
"""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from rlpipe.buffer.ring import Column, Rollout
from rlpipe.preprocess.chain import Chain
from rlpipe.system.ranks import ALONE, Ranks


def as_played(chain: Chain, rollout: Rollout, ranks: Ranks = ALONE) -> dict[str, Any]:
    """Returns the keywords of `chain.rewards` and `chain.update`."""
    rows = rollout.read(["action", "reward", "terminated", "truncated", "nonterminal", "life_lost", "first", "valid"])
    played = {
        "action": rows["action"],
        "reward": rows["reward"],
        "done": rows["terminated"] | rows["truncated"],
        "terminated": ~rows["nonterminal"],
        "life_lost": rows["life_lost"],
        "first": torch.cat([rows["first"][:1], ~rows["valid"]]),
    }
    gathered = {name: ranks.gather(value, dim=1) for name, value in played.items()}
    return gathered | {"obs": observations(chain, rollout, ranks)}


def observations(chain: Chain, rollout: Rollout, ranks: Ranks = ALONE) -> dict[str, Column]:
    if ranks.size == 1:
        return chain.arguments.by_space({key: Column(rollout, key) for key in chain.fields})
    return chain.arguments.by_space({key: _SharedColumn(rollout, key, ranks) for key in chain.fields})


def store_bonuses(chain: Chain, rollout: Rollout, ranks: Ranks = ALONE) -> None:
    """Keeps what the chain has just paid with the rollout's rows, so that every epoch and every replay reuses it."""
    for field, bonus in chain.paid.items():
        rollout.buffer.amend(field, rollout.start, bonus.chunk(ranks.size, dim=1)[ranks.rank])


@dataclass(frozen=True)
class _SharedColumn(Column):
    """Has the lanes of all processes, each of which must ask for the same rows."""

    ranks: Ranks

    @property
    def shape(self) -> tuple[int, ...]:
        length, lanes, *rest = super().shape
        return (length, lanes * self.ranks.size, *rest)

    def __getitem__(self, where: tuple[Tensor, Tensor]) -> Tensor:
        time, lane = torch.broadcast_tensors(*where)
        lanes = self.rollout.buffer.lanes
        return self.ranks.take_from(lane // lanes, super().__getitem__((time, lane % lanes)))
