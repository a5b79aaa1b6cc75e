"""Pads images for the built-in filters."""

import torch
from torch import Tensor


def repeat_edges(images: Tensor, width: int) -> Tensor:
    """Pads [B, C, H, W] on all four sides, as `mode="replicate"` does. torch 2.11 cannot compile that on CUDA."""
    for axis in (2, 3):
        first, last = images.narrow(axis, 0, 1), images.narrow(axis, -1, 1)
        images = torch.cat([*[first] * width, images, *[last] * width], dim=axis)
    return images
