import math

import torch
from torch import Tensor

from rlpipe import Context, RecurrentFilter
from rlpipe_preprocessors._images import in_dtype_of, require_image

_WAVES = 4


class MovingBackground(RecurrentFilter):
    """Puts drifting waves behind the objects (after the videos of Zhang et al. 2018). It also serves as a perturbation.

        x + strength * (255 * waves - x), wherever a pixel has the frame's median shade

    That shade is the background's in most games. The waves move by `speed` of their length in a step.
    """

    channels_last = True
    phases: Tensor

    def __init__(self, strength: float = 0.5, speed: float = 0.05, seed: int = 0) -> None:
        super().__init__()
        if not 0 <= strength <= 1:
            raise ValueError("strength must be from 0 to 1")
        self.strength, self.speed, self.seed = strength, speed, seed

    def setup(self, context: Context) -> None:
        require_image(context.obs_shape)
        channels, height, width = context.obs_shape
        generator = torch.Generator().manual_seed(self.seed)
        down, across, start = 6 * torch.rand(3, _WAVES, channels, 1, 1, generator=generator, device="cpu") - 3
        y, x = (torch.linspace(0, 1, side, device="cpu") for side in (height, width))
        self.register_buffer("phases", down * y[:, None] + across * x + start, persistent=False)

    def initial_state(self) -> Tensor:
        return torch.zeros(())  # the waves' phase

    def filter(self, frames: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        waves = (2 * math.pi * (self.phases + state.view(-1, 1, 1, 1, 1))).sin().mean(1) / 2 + 0.5
        shades = frames.float().flatten(2).sort(2).values
        median = shades[:, :, shades.shape[2] // 2, None, None]
        is_background = (frames == median).all(1, keepdim=True)
        result = frames.float() + is_background * self.strength * (255 * waves - frames)
        return in_dtype_of(frames, result), (state + self.speed) % 1
