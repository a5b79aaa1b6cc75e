"""Defines means and variances: running ones, and those over the valid rows of a batch."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from rlpipe.system.kernels import sum_samples


class RunningMoments(nn.Module):
    """Tracks the mean and population variance of everything passed to `update`; 0 and 1 before that.

    Batches are merged by Chan et al.'s (1979) formula into float64 buffers, so that the billionth sample counts
    as exactly as the first. `mean`, `var` and `std` are float32, ready to apply to observations.

    Args:
        shape: Of the statistics. Axes of size 1 are pooled: (C, 1, 1) gives per-channel moments of images.
        half_life: If set, a sample's weight halves for each `half_life` samples that come in later batches.
        freeze_after: If set, batches are ignored once this many samples have been seen.
        channels_last: Lays statistics [C, H, W] out like images in that memory format, so that arithmetic with such
            images vectorises. It suits a stage that sets `channels_last`.
    """

    count: Tensor
    weight: Tensor
    precise_mean: Tensor
    precise_var: Tensor

    def __init__(
        self,
        shape: Sequence[int] = (),
        half_life: float | None = None,
        freeze_after: int | None = None,
        *,
        channels_last: bool = False,
    ):
        super().__init__()
        if (half_life is not None and half_life <= 0) or (freeze_after is not None and freeze_after <= 0):
            raise ValueError("half_life and freeze_after must be positive")
        self.shape = tuple(shape)
        self.half_life = half_life
        self.freeze_after = freeze_after
        self.register_buffer("count", torch.zeros((), dtype=torch.int64))
        self.register_buffer("weight", torch.zeros((), dtype=torch.float64))  # the count, less what has decayed
        mean = torch.zeros(self.shape, dtype=torch.float64)
        if channels_last and mean.ndim == 3:
            mean = mean.unsqueeze(0).contiguous(memory_format=torch.channels_last).squeeze(0)
        self.register_buffer("precise_mean", mean)
        self.register_buffer("precise_var", torch.ones_like(mean))

    @property
    def mean(self) -> Tensor:
        return self.precise_mean.float()

    @property
    def var(self) -> Tensor:
        return self.precise_var.float()

    @property
    def std(self) -> Tensor:
        return self.var.sqrt()

    @torch.no_grad()
    def update(self, samples: Tensor, valid: Tensor | None = None) -> None:
        """Takes in `samples` [..., *shape], leaving out those where `valid` [...] is false."""
        count, mean, var = self._measure(samples, valid)
        if self.freeze_after is not None:
            count = count * (self.count < self.freeze_after)
        if self.half_life is not None:
            self.weight *= 0.5 ** (count.to(self.weight.dtype) / self.half_life)
        self.count += count
        self.weight += count
        share = count / self.weight.clamp(min=1)
        shift = mean - self.precise_mean
        self.precise_var += share * (var - self.precise_var + (1 - share) * shift.square())
        self.precise_mean += share * shift

    def _measure(self, samples: Tensor, valid: Tensor | None) -> tuple[Tensor, Tensor, Tensor]:
        """Returns the count, mean and variance of one batch."""
        leading = samples.ndim - len(self.shape)
        each = samples.shape[leading:]
        if leading < 0 or any(own not in (1, size) for own, size in zip(self.shape, each, strict=True)):
            raise ValueError(f"samples {list(samples.shape)} do not end in the moments' shape {list(self.shape)}")
        if valid is not None and valid.shape != samples.shape[:leading]:
            raise ValueError(f"valid must have shape {list(samples.shape[:leading])}, not {list(valid.shape)}")
        if leading != 1:
            samples = samples.reshape(-1, *each)
        samples = samples.to(torch.promote_types(samples.dtype, torch.float32))
        mask = None if valid is None else valid.bool().reshape(-1, *[1] * len(each))
        count = torch.full_like(self.count, len(samples)) if mask is None else mask.sum()
        pooled = each.numel() // self.precise_mean.numel()

        def average(values: Tensor) -> Tensor:
            total = sum_samples(values if mask is None else values.where(mask, 0)).to(self.weight.dtype)
            return total.sum_to_size(self.shape) / (count * pooled).clamp(min=1)

        # Two passes: the bulk stays in float32, yet the variance does not cancel against a large mean.
        rough = average(samples).to(samples.dtype)
        deviation = samples - rough
        correction = average(deviation)
        return count, rough + correction, (average(deviation.square_()) - correction.square()).clamp(min=0)


def masked_mean(values: Tensor, valid: Tensor) -> Tensor:
    return values.where(valid, 0).sum() / valid.sum().clamp(min=1)


def masked_var(values: Tensor, valid: Tensor) -> Tensor:
    """Returns the sample variance, with Bessel's correction as in `Tensor.var`; 0 for fewer than two rows."""
    deviation = (values - masked_mean(values, valid)).where(valid, 0)
    return deviation.square().sum() / (valid.sum() - 1).clamp(min=1)
