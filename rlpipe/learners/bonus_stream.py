"""A value and a return of their own for PPO's bonuses (Burda et al. 2019)."""

import torch
from torch import Tensor

from rlpipe.data.batch import Batch
from rlpipe.data.returns import gae, unending_gae
from rlpipe.learners.options import BonusStreamOptions
from rlpipe.networks.values import ValueHead


class BonusStream(ValueHead):
    def __init__(self, features: int, fields: list[str], options: BonusStreamOptions) -> None:
        """`fields` are those of the bonuses whose sum is this stream's reward."""
        super().__init__(features)
        self.fields, self.options = fields, options

    def estimate(self, rows: Batch, bootstrap: Tensor, lam: float) -> tuple[Tensor, Tensor]:
        """The weighted advantages and the value targets [T, N], from a rollout's rows and the next value [1, N]."""
        reward = torch.stack([rows[field] for field in self.fields]).sum(0)
        value, gamma = torch.cat([rows["bonus_value"], bootstrap]), self.options.gamma
        if self.options.episodic:
            advantage = gae(reward, value, rows["nonterminal"], rows["valid"], gamma=gamma, lam=lam)
            target = advantage + value[:-1]
        else:
            advantage, target = unending_gae(reward, value, rows["valid"], gamma=gamma, lam=lam)
        return self.options.weight * advantage, target

    def has_target(self, valid: Tensor) -> Tensor:
        return valid if self.options.episodic else torch.ones_like(valid)
