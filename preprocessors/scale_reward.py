from typing import Literal

import torch
from torch import Tensor

from rlpipe import Context, Preprocessor, RunningMoments


class ScaleReward(Preprocessor):
    """Divides rewards by the running standard deviation of the return or the reward (Engstrom et al. 2020).

    clamp(r / sqrt(var(G) + 1e-8), -clip, clip), where G[t] = r[t] + gamma * nonterminal[t-1] * G[t-1], or G = r
    """

    carry: Tensor

    def __init__(
        self,
        by: Literal["return", "reward"] = "return",
        clip: float | None = 10.0,
        half_life: int | None = None,
        freeze_after: int | None = None,
    ) -> None:
        super().__init__()
        if clip is not None and clip <= 0:
            raise ValueError("clip must be positive")
        self.by, self.clip = by, clip
        self.moments = RunningMoments((), half_life, freeze_after)

    def setup(self, context: Context) -> None:
        self.gamma = context.gamma
        self.register_buffer("carry", torch.zeros(context.num_envs))  # what each lane's next G inherits

    def update_rew(self, reward: Tensor, nonterminal: Tensor, valid: Tensor) -> None:
        if self.by == "return":
            returns = []
            for now, decay in zip(reward.where(valid, 0), self.gamma * (nonterminal & valid), strict=True):
                returns.append(now + self.carry)
                torch.mul(returns[-1], decay, out=self.carry)
            reward = torch.stack(returns)
        self.moments.update(reward, valid)

    def preprocess_rew(self, reward: Tensor) -> Tensor:
        reward = reward / (self.moments.var + 1e-8).sqrt()
        return reward if self.clip is None else reward.clamp(-self.clip, self.clip)

    def metrics(self) -> dict[str, Tensor | float]:
        return {"std": self.moments.std}
