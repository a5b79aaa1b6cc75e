"""Puts a chain in front of a Stable-Baselines3 policy."""

from typing import Any, NoReturn

import numpy as np
import torch
from gymnasium import Space, spaces
from stable_baselines3.common.distributions import Distribution
from stable_baselines3.common.policies import ActorCriticPolicy, BasePolicy
from stable_baselines3.common.torch_layers import CombinedExtractor, NatureCNN
from stable_baselines3.common.type_aliases import PyTorchObs
from torch import Tensor

from rlpipe.errors import InputError
from rlpipe.learners.options import PPOOptions
from rlpipe.preprocess.chain import Chain


class ChainedPolicy(BasePolicy):
    """Takes raw observations, and hands them through the chain to `network`.

    The chain is no part of `network`, so Stable-Baselines3 neither initialises its weights nor divides its input.

    Attributes:
        network: The policy that was asked for. Its observation space is the chain's output.
        drac_losses: Those of the minibatches since the list was last emptied.
    """

    def __init__(self, observation_space: Space, chain: Chain, network: ActorCriticPolicy) -> None:
        super().__init__(observation_space, network.action_space, squash_output=network.squash_output)
        self.network = network
        self.chain = chain
        self.drac_losses: list[Tensor] = []
        chain.contiguous = type(network.features_extractor) not in (NatureCNN, CombinedExtractor)  # others may `view`

        self.optimizer = network.optimizer
        detached = chain.detached_parameters()
        if trained := [parameter for parameter in chain.parameters() if parameter not in detached]:
            self.optimizer.add_param_group({"params": trained})

    def __getattr__(self, name: str) -> Any:
        """Looks in `network` for what this class lacks, such as `log_std` and `reset_noise`."""
        try:
            return super().__getattr__(name)
        except AttributeError:
            return getattr(super().__getattr__("network"), name)

    def preprocess(self, obs: PyTorchObs, augment: bool = False) -> PyTorchObs:
        """Returns raw observations [B, ...] as `network` receives them."""
        return self.chain(self.chain.filter(shaped_as(self.observation_space, obs, 1)), augment=augment)

    def forward(self, obs: PyTorchObs, deterministic: bool = False) -> tuple[Tensor, Tensor, Tensor]:
        return self.network(self.preprocess(obs), deterministic)

    def predict_values(self, obs: PyTorchObs) -> Tensor:
        return self.network.predict_values(self.preprocess(obs))

    def get_distribution(self, obs: PyTorchObs) -> Distribution:
        return self.network.get_distribution(self.preprocess(obs))

    def _predict(self, observation: PyTorchObs, deterministic: bool = False) -> Tensor:
        return self.network._predict(self.preprocess(observation), deterministic)

    def evaluate_actions(self, obs: PyTorchObs, actions: Tensor) -> tuple[Tensor, Tensor, Tensor | None]:
        """Evaluates on clean observations, so that PPO's first ratio is 1. Augmentations add DrAC's loss."""
        values, log_prob, entropy = self.network.evaluate_actions(self.preprocess(obs), actions)
        if self.chain.augments and self.training:
            drawn = self.network.action_dist.sample().detach()
            augmented_values, augmented_log_prob, _ = self.network.evaluate_actions(self.preprocess(obs, True), drawn)
            value_gap = (augmented_values - values.detach()).flatten()
            loss = (value_gap.square() / 2 - augmented_log_prob).mean()
            self.drac_losses.append(loss.detach())
            values = _WithLoss.apply(values, PPOOptions().drac_weight * loss)
        return values, log_prob, entropy

    def save(self, path: str) -> NoReturn:
        raise InputError("the policy alone cannot make its preprocessors again. Call model.save instead.")


class _WithLoss(torch.autograd.Function):
    """Passes values on, and adds a loss to whichever loss is computed from them. `PPO.train` has no hook for one."""

    @staticmethod
    def forward(context: Any, values: Tensor, loss: Tensor) -> Tensor:
        return values.clone()

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, Tensor]:
        return gradient, gradient.new_ones(())


def output_space(chain: Chain) -> Space:
    """Returns the space of the observations that come out of a chain."""
    if isinstance(chain.obs_shape, dict):
        return spaces.Dict({name: spaces.Box(-np.inf, np.inf, shape) for name, shape in chain.obs_shape.items()})
    return spaces.Box(-np.inf, np.inf, chain.obs_shape)


def shaped_as(space: Space, obs: Any, leading_axes: int) -> Any:
    """Drops the last axis of length 1 that Stable-Baselines3's buffers give a `Discrete` observation."""
    if isinstance(space, spaces.Dict):
        return {name: shaped_as(inner, obs[name], leading_axes) for name, inner in space.items()}
    if isinstance(space, spaces.Discrete):
        return obs.reshape(obs.shape[:leading_axes])
    return obs
