"""Uses augmentations and filters to disturb what an agent sees while it is evaluated."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from rlpipe.buffer.batch import Batch
from rlpipe.errors import InputError, about
from rlpipe.preprocess.base import Augmentation, FrameFilter
from rlpipe.preprocess.entries import StageEntry
from rlpipe.preprocess.filtering import Filtering
from rlpipe.preprocess.stage_list import StageList

Disturb = Callable[[Batch, slice], Batch]  # takes the newest observations of some lanes, with `first`


class Perturbation:
    """Acts on each new raw frame. The result is rounded and clamped to what the environment could have given."""

    def __init__(self, entries: Sequence[StageEntry], chain: StageList) -> None:
        """`chain` is an empty one for single frames."""
        self._chain, raw = chain, dict(chain.fields)
        for position, entry in enumerate(entries):
            with about(position):
                if not isinstance(entry.plugin, Augmentation | FrameFilter):
                    raise InputError(f"{entry.name} cannot perturb, since it is not an Augmentation or a FrameFilter.")
                chain.append(entry)
                for key in {stage.key for stage in chain.stages}:
                    if chain.cast(key).kind == "categorical" or chain.shapes[key] != raw[key].shape:
                        raise InputError(f"{entry.name} can only perturb numbers, and must keep their shape.")
                    if chain.fields[key].dtype != raw[key].dtype:
                        raise InputError(f"{entry.name} must keep the dtype {raw[key].dtype} in order to perturb.")

    def for_lanes(self, count: int) -> Disturb:
        """Returns the perturbation for `count` lanes of their own, which keeps what its filters remember."""
        filtering = Filtering(self._chain, count)
        augmented = dict.fromkeys(stage.key for stage in self._chain.stages if stage.augments)

        @torch.no_grad()
        def disturb(frames: Batch, lanes: slice) -> Batch:
            frames = filtering(frames, lanes)
            return frames | {key: self._disturb(key, frames[key]) for key in augmented}

        return disturb

    def is_faint(self) -> bool:
        """Returns whether nearly all of it is rounded away, as noise that was meant for 0..1 is."""
        if self._chain.filters:  # they work in the frames' own units
            return False
        frames = {
            key: torch.randint(1, 128, (32, *field.shape), device=self._chain.device).to(field.dtype)
            for key, field in self._chain.fields.items()
        }
        disturbed = self.for_lanes(32)(frames, slice(None))
        return all((value != frames[key]).float().mean() < 1e-4 for key, value in disturbed.items())

    def _disturb(self, key: str, frames: Tensor) -> Tensor:
        result, dtype = self._chain.observe(key, frames, augment=True), frames.dtype
        if dtype.is_floating_point:
            return result.to(dtype)
        if dtype in (torch.uint8, torch.bool):
            low, high = self._chain.observations[key].bounds if dtype == torch.uint8 else (0, 1)
        else:
            low, high = max(torch.iinfo(dtype).min, -(2**24)), min(torch.iinfo(dtype).max, 2**24)  # exact in float32
        return result.round().clamp(low, high).to(dtype)


def undisturbed(count: int) -> Disturb:
    """Stands for `Perturbation.for_lanes` wherever nothing is perturbed, as in training."""
    return lambda frames, lanes: frames
