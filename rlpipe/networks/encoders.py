"""Defines the encoders. Each is built for one observation's `shape`, and maps [B, *shape] to features [B, F]."""

import itertools
import math
from collections.abc import Sequence
from typing import Annotated, Literal

import torch
from pydantic import Field
from torch import Tensor, nn

from rlpipe.networks.layers import orthogonal

Width = Annotated[int, Field(ge=1, le=16_384)]


class ConvEncoder(nn.Module):
    """Applies layers on an image, then one dense layer. [H, W] is taken as one channel, and a vector as one pixel."""

    def __init__(self, shape: Sequence[int]) -> None:
        super().__init__()
        self.image = (*shape, 1, 1) if len(shape) == 1 else (math.prod(shape[:-2]), *shape[-2:])
        self.layers = nn.Sequential()
        self.dense = nn.Sequential()

    def forward(self, obs: Tensor) -> Tensor:
        images = obs.reshape(-1, *self.image).contiguous(memory_format=torch.channels_last)
        return self.dense(self.layers(images).permute(0, 2, 3, 1).flatten(1))  # in memory order: no copy

    @torch.no_grad()
    def shape_so_far(self) -> torch.Size:
        return self.layers(torch.zeros(1, *self.image)).shape[1:]

    def add_convolution(
        self, channels: int, kernel: int, stride: int, *, layer_norm: bool = False, bias: bool = True
    ) -> None:
        """Adds a convolution and a ReLU. A kernel shrinks where the image has become smaller than it."""
        inputs, height, width = self.shape_so_far()
        size = min(kernel, height), min(kernel, width)
        self.layers.append(orthogonal(nn.Conv2d(inputs, channels, size, stride, bias=bias)))
        if layer_norm:
            self.layers.append(_ImageNorm())
        self.layers.append(nn.ReLU(inplace=not layer_norm))

    def add_dense(self, hidden: int, *, layer_norm: bool = False) -> None:
        self.dense.append(orthogonal(nn.Linear(self.shape_so_far().numel(), hidden)))
        if layer_norm:
            self.dense.append(nn.LayerNorm(hidden))
        self.dense.append(nn.ReLU())


class NatureCNN(ConvEncoder):
    """Applies the three convolutions and the dense layer of DQN (Mnih et al. 2015)."""

    def __init__(self, shape: Sequence[int], hidden: Width = 512) -> None:
        super().__init__(shape)
        for channels, kernel, stride in ((32, 8, 4), (64, 4, 2), (64, 3, 1)):
            self.add_convolution(channels, kernel, stride)
        self.add_dense(hidden)


class SmallCNN(ConvEncoder):
    """Applies three convolutions of stride 2 and a dense layer, made for 42 x 42 frames."""

    def __init__(
        self,
        shape: Sequence[int],
        channels: tuple[Width, Width, Width] = (16, 32, 32),
        hidden: Width = 256,
        layer_norm: Literal["none", "dense", "all"] = "dense",
    ) -> None:
        super().__init__(shape)
        for width, kernel in zip(channels, (4, 4, 3), strict=True):
            self.add_convolution(width, kernel, stride=2, layer_norm=layer_norm == "all")
        self.add_dense(hidden, layer_norm=layer_norm != "none")


class PooledCNN(ConvEncoder):
    """Applies `SmallCNN`'s convolutions without biases, so that a blank region gives 0.

    The dense layer reads only how much there is of each feature and roughly where, so what is learnt at one place
    carries over to the others.
    """

    def __init__(
        self,
        shape: Sequence[int],
        channels: tuple[Width, Width, Width] = (16, 32, 32),
        hidden: Width = 256,
        frequency: Annotated[int, Field(ge=0)] = 2,
    ) -> None:
        super().__init__(shape)
        self.add_convolution(channels[0], 4, stride=2, bias=False)
        self.add_convolution(channels[1], 4, stride=2, bias=False)
        self.layers.append(nn.ZeroPad2d(1))
        self.add_convolution(channels[2], 3, stride=2, bias=False)
        self.layers.append(_CosinePool(*self.shape_so_far()[1:], frequency=frequency))
        self.add_dense(hidden, layer_norm=True)


class Impala(ConvEncoder):
    """Applies the residual network of IMPALA (Espeholt et al. 2018)."""

    def __init__(self, shape: Sequence[int], channels: tuple[Width, ...] = (16, 32, 32), hidden: Width = 256) -> None:
        super().__init__(shape)
        for inputs, outputs in itertools.pairwise([self.image[0], *channels]):
            self.layers.extend([nn.Conv2d(inputs, outputs, 3, padding=1), nn.MaxPool2d(3, stride=2, padding=1)])
            self.layers.extend([_Residual(outputs), _Residual(outputs)])
        self.layers.append(nn.ReLU())
        self.add_dense(hidden)


class MLP(nn.Sequential):
    """Applies dense layers on the flattened observation."""

    def __init__(
        self, shape: Sequence[int], hidden: tuple[Width, ...] = (64, 64), activation: Literal["tanh", "relu"] = "tanh"
    ) -> None:
        super().__init__(nn.Flatten())
        for inputs, outputs in itertools.pairwise([math.prod(shape), *hidden]):
            self.extend([orthogonal(nn.Linear(inputs, outputs)), nn.Tanh() if activation == "tanh" else nn.ReLU()])


class _ImageNorm(nn.Module):
    """Normalises each image over its channels and pixels, with no parameters."""

    def forward(self, images: Tensor) -> Tensor:
        pixels = images.permute(0, 2, 3, 1)
        return nn.functional.layer_norm(pixels, pixels.shape[1:]).permute(0, 3, 1, 2)


class _CosinePool(nn.Module):
    """Maps [B, C, H, W] to [B, C, K, 1]: the orthonormal DCT-II terms whose frequencies sum to `frequency` or less."""

    waves: Tensor

    def __init__(self, height: int, width: int, *, frequency: int) -> None:
        super().__init__()
        down, across = (
            torch.cos(torch.outer(torch.arange(n), torch.arange(n) + 0.5) * math.pi / n) for n in (height, width)
        )
        pairs = [(y, x) for y in range(height) for x in range(width) if y + x <= frequency]
        waves = torch.stack([torch.outer(down[y], across[x]).flatten() for y, x in pairs])
        self.register_buffer("waves", nn.functional.normalize(waves), persistent=False)

    def forward(self, images: Tensor) -> Tensor:
        return (self.waves @ images.flatten(2).mT).mT.unsqueeze(3)


class _Residual(nn.Sequential):
    def __init__(self, channels: int) -> None:
        convolutions = [nn.Conv2d(channels, channels, 3, padding=1) for _ in range(2)]
        super().__init__(nn.ReLU(), convolutions[0], nn.ReLU(), convolutions[1])

    def forward(self, images: Tensor) -> Tensor:
        return images + super().forward(images)
