"""Uses augmentations to disturb what an agent sees while it is evaluated."""

from collections.abc import Sequence

import torch
from torch import Tensor

from rlpipe.buffer.batch import Batch
from rlpipe.errors import InputError, about
from rlpipe.preprocess.base import Augmentation
from rlpipe.preprocess.chain import Chain, StageEntry


class Perturbation:
    """Acts on each new raw frame. The result is rounded and clamped to what the environment could have given."""

    def __init__(self, entries: Sequence[StageEntry], chain: Chain) -> None:
        """`chain` is an empty one for single frames."""
        self._chain = chain
        for position, entry in enumerate(entries):
            with about(position):
                if not isinstance(entry.plugin, Augmentation):
                    raise InputError(f"{entry.name} cannot perturb, since it is not an Augmentation.")
                chain.append(entry)
                for key in {stage.key for stage in chain.stages}:
                    if chain.cast(key).kind == "categorical" or chain.shapes[key] != chain.fields[key].shape:
                        raise InputError(f"{entry.name} can only perturb numbers, and must keep their shape.")

    @torch.no_grad()
    def __call__(self, frames: Batch) -> Batch:
        return frames | {
            key: self._disturb(key, frames[key]) for key in dict.fromkeys(s.key for s in self._chain.stages)
        }

    def is_faint(self) -> bool:
        """Returns whether nearly all of it is rounded away, as noise that was meant for 0..1 is."""
        frames = {
            key: torch.randint(1, 128, (32, *field.shape), device=self._chain.device).to(field.dtype)
            for key, field in self._chain.fields.items()
        }
        return all((value != frames[key]).float().mean() < 1e-4 for key, value in self(frames).items())

    def _disturb(self, key: str, frames: Tensor) -> Tensor:
        result, dtype = self._chain.observe(key, frames, augment=True), frames.dtype
        if dtype.is_floating_point:
            return result.to(dtype)
        if dtype in (torch.uint8, torch.bool):
            low, high = self._chain.observations[key].bounds if dtype == torch.uint8 else (0, 1)
        else:
            low, high = max(torch.iinfo(dtype).min, -(2**24)), min(torch.iinfo(dtype).max, 2**24)  # exact in float32
        return result.round().clamp(low, high).to(dtype)
