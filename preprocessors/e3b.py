import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, normalize

from rlpipe import Bonus, Context, Transitions
from rlpipe_preprocessors._networks import Deviation, Inputs, encoder


class E3B(Bonus):
    """Pays for features unlike those met earlier in the same episode (Henaff et al. 2022).

    weight * f' C^-1 f, where C starts each episode at ridge * I and then gains f f'

    f is the next observation's features, of length 1. They are trained to tell the action between two observations.
    With `normalize`, f' C^-1 f is divided by its running standard deviation.
    """

    channels_last = True
    rows_at_once = 64
    inverse: Tensor

    def __init__(
        self, weight: float = 0.01, features: int = 64, ridge: float = 0.1, lr: float = 1e-4, normalize: bool = True
    ) -> None:
        super().__init__()
        if min(features, ridge, lr) <= 0:
            raise ValueError("features, ridge and lr must be positive")
        self.weight, self.features, self.ridge, self.lr = weight, features, ridge, lr
        self.deviation = Deviation() if normalize else None

    def setup(self, context: Context) -> None:
        self.classes = context.actions.classes
        self.inputs = Inputs(context)
        self.encoder = encoder(self.inputs.shape, self.features)
        outputs = sum(self.classes) or context.actions.size
        self.guess = nn.Sequential(nn.Linear(2 * self.features, 256), nn.ReLU(), nn.Linear(256, outputs))
        self.register_buffer("inverse", (torch.eye(self.features) / self.ridge).repeat(context.num_envs, 1, 1))

    def update_obs(self, obs: Tensor) -> None:
        self.inputs.update_obs(obs)

    def embed(self, obs: Tensor) -> Tensor:
        return normalize(self.encoder(self.inputs(obs)), dim=1)

    def bonus(self, transitions: Transitions) -> Tensor:
        parts = transitions.next_obs.flatten(0, 1).split(self.rows_at_once)
        features = torch.cat([self.embed(part) for part in parts]).unflatten(0, transitions.valid.shape)
        features = features.where(transitions.valid.unsqueeze(2), 0)  # which leaves C as it is
        fresh, bonuses = torch.eye(self.features, device=features.device) / self.ridge, []
        for feature, first in zip(features, transitions.first, strict=True):
            inverse = fresh.where(first[:, None, None], self.inverse)
            solved = inverse @ feature.unsqueeze(2)
            bonus = feature.unsqueeze(1) @ solved
            self.inverse.copy_(inverse - solved * solved.mT / (1 + bonus))  # Sherman and Morrison's formula
            bonuses.append(bonus.flatten())
        bonus = torch.stack(bonuses)
        return self.weight * (bonus if self.deviation is None else self.deviation(bonus, transitions.valid))

    def loss(self, transitions: Transitions) -> Tensor:
        pair = torch.cat([self.embed(transitions.obs), self.embed(transitions.next_obs)], dim=1)
        guess = self.guess(pair * self.features**0.5)  # elements of about 1
        if not self.classes:
            return (guess - transitions.action.clamp(-1, 1)).square().mean(1)
        parts = zip(guess.split(self.classes, dim=1), transitions.action.unbind(1), strict=True)
        return torch.stack([cross_entropy(logits, action, reduction="none") for logits, action in parts]).sum(0)

    def optimizer(self) -> torch.optim.Optimizer:
        return torch.optim.Adam(self.parameters(), self.lr)
