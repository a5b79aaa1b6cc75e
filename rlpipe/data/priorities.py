"""Weighted sampling on the device."""

import math

import torch
from torch import Tensor


class Priorities:
    """Weights that are drawn from in proportion, as a sum tree of two levels.

    A draw picks one of about sqrt(size) blocks, then an item in it: a handful of kernels, whatever the size.
    A block's sum is recomputed whenever it changes, so rounding errors never pile up.
    """

    def __init__(self, size: int, device: torch.device) -> None:
        self._width = max(1, math.isqrt(size) // 4)  # narrow, since each draw reads a whole block
        self._blocks = torch.zeros(math.ceil(size / self._width), self._width, device=device)
        self._sums = self._blocks.sum(1)
        self._size, self.tensors = size, [self._blocks, self._sums]

    @property
    def weights(self) -> Tensor:
        return self._blocks.view(-1)[: self._size]

    def set(self, index: Tensor, weight: Tensor) -> None:
        block = index // self._width
        self._blocks[block, index % self._width] = weight
        self._sums[block] = self._blocks[block].sum(1)

    def load(self, weights: Tensor) -> None:
        self.weights.copy_(weights)
        self._sums.copy_(self._blocks.sum(1))

    def pick(self, uniform: Tensor) -> Tensor:
        """N indices, with replacement, for `uniform` [2, N] from 0 to 1. An item of weight 0 is never picked."""
        block = _pick(self._sums, uniform[0])
        return block * self._width + _pick(self._blocks[block], uniform[1].unsqueeze(1)).squeeze(1)


def _pick(weights: Tensor, uniform: Tensor) -> Tensor:
    """Inverts the cumulative distribution along the last axis."""
    # A parallel cumsum can rise by a rounding error at a weight of 0. The running maximum irons that out.
    edges = weights.cumsum(-1).where(weights > 0, 0).cummax(-1).values
    return torch.searchsorted(edges, (1 - uniform) * edges[..., -1:])
