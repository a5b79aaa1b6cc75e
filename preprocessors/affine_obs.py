from typing import Literal

import torch
from torch import Tensor, nn

from rlpipe import Context, Preprocessor


class AffineObs(Preprocessor):
    """Applies a gain and a bias, per pixel or per channel, that the learner trains with the network.

    gain * x + bias, from gain = 1 and bias = 0

    It starts as the identity, so put it after a stage that scales.
    """

    channels_last = True

    def __init__(self, per: Literal["pixel", "channel"] = "pixel") -> None:
        super().__init__()
        self.per = per

    def setup(self, context: Context) -> None:
        shape = [size if axis == 0 or self.per == "pixel" else 1 for axis, size in enumerate(context.obs_shape)]
        self.gain = nn.Parameter(torch.ones(shape))
        self.bias = nn.Parameter(torch.zeros(shape))

    def preprocess_obs(self, obs: Tensor) -> Tensor:
        return obs * self.gain + self.bias

    def metrics(self) -> dict[str, Tensor | float]:
        return {"gain": self.gain.mean()}
