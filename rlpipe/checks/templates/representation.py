import math

import torch
from torch import nn

import rlpipe


class Idea(rlpipe.Representation):
    """Learns features that are trained to predict the next observation. Replace it with your idea."""

    def __init__(self, features: int = 64) -> None:  # keyword arguments are the options in YAML
        super().__init__()
        self.features = features

    def setup(self, context: rlpipe.Context) -> None:
        size = math.prod(context.obs_shape)
        self.encoder = nn.Sequential(nn.Flatten(), nn.Linear(size, self.features), nn.LayerNorm(self.features))
        self.decoder = nn.Linear(self.features, size)

    def preprocess_obs(self, obs: torch.Tensor) -> torch.Tensor:  # the learner's gradient stops here
        return self.encoder(obs)

    def loss(self, transitions: rlpipe.Transitions) -> torch.Tensor:  # [B, ...] to a loss for each row, [B]
        guess = self.decoder(self.encoder(transitions.obs))
        return (guess - transitions.next_obs.flatten(1)).square().mean(1)
