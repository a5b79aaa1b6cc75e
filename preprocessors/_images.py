"""Works on images, for several of the built-in preprocessors."""

import math

import torch
from torch import Tensor


def gaussian_blur(images: Tensor, sigma: Tensor) -> Tensor:
    """Blurs float32 [B, C, H, W] by a Gaussian. `sigma` is its 0-d standard deviation in pixels, and may be 0."""
    down, across = (_weights(side, sigma) for side in images.shape[2:])
    return down @ images @ across.T


def _weights(side: int, sigma: Tensor) -> Tensor:
    """Returns [side, side]. Each row sums to 1, so the edges are not darkened."""
    place = torch.arange(side, device=sigma.device)
    exponent = -((place[:, None] - place) / sigma.clamp(min=1e-3)).square() / 2
    return exponent.masked_fill(exponent < -20, -math.inf).softmax(1)  # a CPU is slow on numbers near 0


def require_image(shape: tuple[int, ...]) -> None:
    if len(shape) != 3:
        raise ValueError(f"this needs an image [C, H, W], not {list(shape)}")


def in_dtype_of(frames: Tensor, result: Tensor) -> Tensor:
    """Returns a float32 `result` in the dtype of `frames`, rounded if that holds whole numbers."""
    return (result if frames.is_floating_point() else result.round()).to(frames.dtype)
