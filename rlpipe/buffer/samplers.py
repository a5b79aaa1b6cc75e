"""Samplers yield one epoch of indices into `size` items, on the generator's device. They never touch the data."""

import math
from collections.abc import Iterator

import torch
from torch import Generator, Tensor


def permuted_batches(size: int, batch_size: int, generator: Generator) -> Iterator[Tensor]:
    """Yields every item once, shuffled.

    Where `batch_size` does not divide `size`, all batches shrink a little, so that none is a noisy remnant:
    10 items in batches of 4 come as 4, 3 and 3.
    """
    count = _batch_count(size, batch_size)
    return iter(torch.randperm(size, generator=generator, device=generator.device).tensor_split(count))


def random_batches(size: int, batch_size: int, generator: Generator) -> Iterator[Tensor]:
    """Yields as many batches as `permuted_batches` yields, each of `batch_size` items drawn with replacement."""
    count = _batch_count(size, batch_size)
    return iter(torch.randint(size, (count, batch_size), generator=generator, device=generator.device))


def full_batch(size: int, batch_size: int, generator: Generator) -> Iterator[Tensor]:
    """Yields one batch of every item, in order.

    It takes the other samplers' arguments so that it can stand in for them.
    """
    return iter([torch.arange(size, device=generator.device)])


SAMPLERS = {"permuted": permuted_batches, "random": random_batches, "full": full_batch}


def _batch_count(size: int, batch_size: int) -> int:
    if size < 1 or batch_size < 1:
        raise ValueError(f"size and batch_size must be at least 1, not {size} and {batch_size}")
    return math.ceil(size / batch_size)
