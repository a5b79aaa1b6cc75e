"""Defines the auxiliary loss that predicts the next step's features, after SPR (Schwarzer et al. 2021).

The targets are the features that the network computed while it acted. So there is no second network, and no second
pass over the observations.
"""

import torch
from torch import Tensor, nn

from rlpipe.envs.interface import Actions
from rlpipe.networks.layers import orthogonal

_LEAST_DEVIATION = 0.1  # keeps a feature that hardly varies from being magnified
_ACTION_GAIN = 4  # the action's weights start at 0, and this lets them catch up with those of the features


class FeaturePredictor(nn.Module):
    """Predicts the next step's features from this step's features and action, through one hidden layer."""

    def __init__(self, features: int, actions: Actions) -> None:
        super().__init__()
        self.classes = actions.classes
        self.from_features = orthogonal(nn.Linear(features, features))
        self.from_action = nn.Parameter(torch.zeros(sum(actions.classes) or actions.size, features))
        self.output = orthogonal(nn.Linear(features, features), gain=0.1)

    def forward(self, features: Tensor, action: Tensor) -> Tensor:
        """Maps features [T, B, F] and actions [T, B, size] to a prediction [T, B, F]."""
        hidden = self.from_features(features) + _ACTION_GAIN * self._encode(action) @ self.from_action
        return self.output(hidden.relu())

    def _encode(self, action: Tensor) -> Tensor:
        """Returns continuous actions as they are, and each choice as a one-hot vector."""
        if not self.classes:
            return action
        choices = zip(action.split(1, dim=-1), self.classes, strict=True)
        return torch.cat([chosen == torch.arange(count, device=action.device) for chosen, count in choices], -1).float()


def prediction_targets(features: Tensor, population: Tensor) -> Tensor:
    """Returns `features` [T, N, F], standardised by the moments of `population` [..., F].

    Standardising removes what all steps share, so features that never change would not be easy to predict.
    """
    deviation, mean = torch.std_mean(population.flatten(0, -2), dim=0, correction=0)
    return (features - mean) / (deviation + _LEAST_DEVIATION)


def prediction_loss(prediction: Tensor, target: Tensor) -> Tensor:
    """Returns the cosine distance [T, B] between a prediction and its target, each [T, B, F]."""
    prediction, target = nn.functional.normalize(prediction, dim=-1), nn.functional.normalize(target, dim=-1)
    return 1 - (prediction * target).sum(-1)
