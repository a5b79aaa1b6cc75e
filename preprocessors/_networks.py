"""Defines the parts that the built-in bonuses and representations share."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import replace

from torch import Tensor, nn

from rlpipe import Context, Preprocessor, RunningMoments
from rlpipe_preprocessors.standardize_obs import StandardizeObs

_HIDDEN = 256


class Inputs(Preprocessor):
    """Standardises each element and clips it to ±5, so that a network gets the same at any place in the list.

    With `newest`, a stack of images is cut to its last frame.
    """

    def __init__(self, context: Context, newest: bool = False, freeze_after: int | None = None) -> None:
        super().__init__()
        channels, *rest = context.obs_shape
        whole_frames = len(rest) == 2 and channels % context.stack == 0
        self.shape = (channels // context.stack if newest and whole_frames else channels, *rest)
        self.standardize = StandardizeObs(clip=5, epsilon=1e-6, freeze_after=freeze_after)
        self.standardize.setup(replace(context, obs_shape=self.shape))

    def update_obs(self, obs: Tensor) -> None:
        self.standardize.update_obs(obs[:, -self.shape[0] :])

    def forward(self, obs: Tensor) -> Tensor:
        return self.standardize.preprocess_obs(obs[:, -self.shape[0] :])


class Deviation(RunningMoments):
    """Divides a bonus by its running standard deviation."""

    def forward(self, bonus: Tensor, valid: Tensor) -> Tensor:
        """Returns the scaled bonus.

        It and both arguments are [T, N]. While the bonuses are all alike, they are divided by their mean.
        """
        self.update(bonus, valid)
        return bonus / (self.std.where(self.std > self.mean / 100, self.mean) + 1e-8)


def encoder(shape: Sequence[int], features: int) -> nn.Sequential:
    """Returns a network from [B, *shape] to [B, features]: convolutions halve an image until it is small, and two dense
    layers follow.
    """
    shapes, layers = _pyramid(shape), nn.Sequential()
    for large, small in itertools.pairwise(shapes):
        layers.extend([nn.Conv2d(large[0], small[0], 3, stride=2, padding=1), nn.LeakyReLU()])
    layers.extend(
        [nn.Flatten(), nn.Linear(math.prod(shapes[-1]), _HIDDEN), nn.LeakyReLU(), nn.Linear(_HIDDEN, features)]
    )
    for layer in layers:
        if isinstance(layer, nn.Conv2d | nn.Linear):  # torch's default would let a random network's output fade
            nn.init.kaiming_normal_(layer.weight)
    return layers


def decoder(features: int, shape: Sequence[int]) -> nn.Sequential:
    """Returns the mirror image of `encoder`."""
    shapes = _pyramid(shape)
    layers = nn.Sequential(nn.Linear(features, _HIDDEN), nn.LeakyReLU(), nn.Linear(_HIDDEN, math.prod(shapes[-1])))
    layers.append(nn.Unflatten(1, shapes[-1]))
    for small, large in itertools.pairwise(reversed(shapes)):
        even = 1 - large[1] % 2, 1 - large[2] % 2
        layers.extend([nn.LeakyReLU(), nn.ConvTranspose2d(small[0], large[0], 3, 2, padding=1, output_padding=even)])
    return layers


def _pyramid(shape: Sequence[int]) -> list[tuple[int, ...]]:
    shapes = [tuple(shape)]
    while len(shape) == 3 and max(shapes[-1][1:]) > 7:
        shapes.append((16 if len(shapes) == 1 else 32, *(math.ceil(side / 2) for side in shapes[-1][1:])))
    return shapes
