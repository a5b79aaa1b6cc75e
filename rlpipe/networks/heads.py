"""Defines the heads, which turn features [..., F] into values or into a distribution over actions [..., size].

The distributions draw from a generator and never validate on the host, which `torch.distributions` cannot offer.
Where their parameters are not finite they return an action that no environment accepts, so that the collector notices.
"""

import math
from typing import NamedTuple

import torch
from torch import Generator, Tensor, nn

from rlpipe.buffer.moments import RunningMoments
from rlpipe.envs.interface import Actions
from rlpipe.networks.layers import orthogonal


class Categoricals(NamedTuple):
    """Is a distribution over independent choices. `log_probs` is [..., size, classes]."""

    log_probs: Tensor

    def pick(self, noise: Tensor | None) -> Tensor:
        """Returns a sample, given `CategoricalHead.noise`, or else the mode."""
        return best_action(self.log_probs if noise is None else self.log_probs + _gumbel(noise))

    def sample(self) -> Tensor:
        """Returns a sample from torch's global generator, which a compiled graph can draw from."""
        return self.pick(torch.rand_like(self.log_probs))

    def log_prob(self, action: Tensor) -> Tensor:
        return self.log_probs.gather(-1, action.clamp(min=0).unsqueeze(-1)).sum((-2, -1))

    def entropy(self) -> Tensor:
        return -(self.log_probs.exp() * self.log_probs).sum((-2, -1))


class Gaussian(NamedTuple):
    mean: Tensor
    log_std: Tensor

    def pick(self, noise: Tensor | None) -> Tensor:
        return self.mean if noise is None else self.mean + noise * self.log_std.exp()

    def sample(self) -> Tensor:
        return self.pick(torch.randn_like(self.mean)).detach()

    def log_prob(self, action: Tensor) -> Tensor:
        deviations = (action - self.mean) / self.log_std.exp()
        return (-deviations.square() / 2 - self.log_std - math.log(2 * math.pi) / 2).sum(-1)

    def entropy(self) -> Tensor:
        return (self.log_std + math.log(2 * math.pi * math.e) / 2).sum(-1)


class CategoricalHead(nn.Module):
    padding: Tensor

    def __init__(self, features: int, classes: tuple[int, ...]) -> None:
        super().__init__()
        self.logits = orthogonal(nn.Linear(features, len(classes) * max(classes)), gain=0.01)
        # Choices with fewer classes are padded with ones of probability 0; -inf would make the entropy a NaN.
        unused = torch.arange(max(classes)) >= torch.tensor(classes).unsqueeze(1)
        self.register_buffer("padding", unused * -1e30, persistent=False)

    @property
    def per_action_layer(self) -> nn.Module:
        """Returns the layer whose weights serve only where the actions mean the same."""
        return self.logits

    def forward(self, features: Tensor) -> Categoricals:
        return Categoricals((self.logits(features).unflatten(-1, self.padding.shape) + self.padding).log_softmax(-1))

    def noise(self, count: int, generator: Generator) -> Tensor:
        uniform = torch.rand(count, *self.padding.shape, generator=generator, device=generator.device)
        return uniform.to(self.padding.device)


class GaussianHead(nn.Module):
    """Gives a diagonal Gaussian whose standard deviation is learnt but does not depend on the observation."""

    def __init__(self, features: int, size: int) -> None:
        super().__init__()
        self.mean = orthogonal(nn.Linear(features, size), gain=0.01)
        self.log_std = nn.Parameter(torch.zeros(size))

    def forward(self, features: Tensor) -> Gaussian:
        mean = self.mean(features)
        return Gaussian(mean, self.log_std.expand_as(mean))

    def noise(self, count: int, generator: Generator) -> Tensor:
        normal = torch.randn(count, len(self.log_std), generator=generator, device=generator.device)
        return normal.to(self.log_std.device)


def policy_head(features: int, actions: Actions) -> CategoricalHead | GaussianHead:
    return CategoricalHead(features, actions.classes) if actions.classes else GaussianHead(features, actions.size)


def best_action(scores: Tensor) -> Tensor:
    """Returns the argmax over the last axis, or -1 where a score is not finite."""
    return scores.argmax(-1).where(scores.isfinite().all(-1), -1)


def _gumbel(uniform: Tensor) -> Tensor:
    """Returns Gumbel noise. The largest of log-probability plus this is a sample."""
    return -(-uniform.clamp(min=1e-20).log()).log()


class ValueHead(nn.Module):
    """Gives the value V = mean + scale * linear(features). Mean and scale stay 0 and 1 unless `rescale` is called."""

    def __init__(self, features: int, gain: float = 1.0) -> None:
        super().__init__()
        self.linear = orthogonal(nn.Linear(features, 1), gain=gain)
        self.targets = RunningMoments(half_life=50_000)

    @property
    def scale(self) -> Tensor:
        return self.targets.std.clamp(min=1e-2)  # targets that are all alike must not blow the weights up

    def forward(self, features: Tensor) -> Tensor:
        return self.linear(features).squeeze(-1) * self.scale + self.targets.mean

    @torch.no_grad()
    def rescale(self, targets: Tensor, valid: Tensor) -> None:
        """Follows the targets' moments and leaves every output as it was, as PopArt does (van Hasselt et al. 2016)."""
        mean, scale = self.targets.mean.clone(), self.scale
        self.targets.update(targets, valid)
        self.linear.weight.mul_(scale / self.scale)
        self.linear.bias.mul_(scale).add_(mean - self.targets.mean).div_(self.scale)


class QHead(nn.Module):
    """Gives action values [..., actions]. Dueling (Wang et al. 2016), they are V + A - mean(A)."""

    def __init__(self, features: int, actions: int, dueling: bool) -> None:
        super().__init__()
        self.advantage = orthogonal(nn.Linear(features, actions), gain=0.01)
        self.value = orthogonal(nn.Linear(features, 1), gain=0.01) if dueling else None

    @property
    def per_action_layer(self) -> nn.Module:
        return self.advantage

    def forward(self, action_features: Tensor, value_features: Tensor) -> Tensor:
        advantage = self.advantage(action_features)
        if self.value is None:
            return advantage
        return self.value(value_features) + advantage - advantage.mean(-1, keepdim=True)
