import torch
from torch import Tensor
from torch.nn.functional import layer_norm

from rlpipe import Context, Representation, Transitions
from rlpipe_preprocessors._networks import Inputs, decoder, encoder


class Autoencoder(Representation):
    """Replaces an observation by a vector that is trained to reconstruct it (Lange and Riedmiller 2010).

    z = layer_norm(encoder(x)), with the loss mean((decoder(z) - x) ** 2)

    x is the observation, standardised and clipped to ±5, so what moves counts for more than the background.
    """

    channels_last = True

    def __init__(self, features: int = 128, lr: float = 1e-3, epochs: int = 1, minibatch: int = 128) -> None:
        super().__init__()
        if features < 2 or min(lr, epochs, minibatch) <= 0:
            raise ValueError("features must be at least 2, and lr, epochs and minibatch positive")
        self.features, self.lr, self.epochs, self.minibatch = features, lr, epochs, minibatch

    def setup(self, context: Context) -> None:
        self.inputs = Inputs(context)
        self.encoder = encoder(context.obs_shape, self.features)
        self.decoder = decoder(self.features, context.obs_shape)

    def update_obs(self, obs: Tensor) -> None:
        self.inputs.update_obs(obs)

    def preprocess_obs(self, obs: Tensor) -> Tensor:
        return self.encode(self.inputs(obs))

    def encode(self, inputs: Tensor) -> Tensor:
        return layer_norm(self.encoder(inputs), [self.features])

    def loss(self, transitions: Transitions) -> Tensor:
        inputs = self.inputs(transitions.obs)
        return (self.decoder(self.encode(inputs)) - inputs).square().flatten(1).mean(1)

    def optimizer(self) -> torch.optim.Optimizer:
        return torch.optim.Adam(self.parameters(), self.lr)
