import torch
from torch import Tensor
from torch.nn.functional import interpolate

from rlpipe import Context, FrameFilter
from rlpipe_preprocessors._images import require_image

_KNOTS = 9  # shades that get a random new one. Those between them follow in straight lines


class Recolor(FrameFilter):
    """Gives frames of bytes another palette, which `seed` picks. It also serves as a perturbation.

    x + strength * (palette[x] - x), with a palette for each channel
    """

    channels_last = True
    palettes: Tensor

    def __init__(self, strength: float = 0.5, seed: int = 0) -> None:
        super().__init__()
        if not 0 <= strength <= 1:
            raise ValueError("strength must be from 0 to 1")
        self.strength, self.seed = strength, seed

    def setup(self, context: Context) -> None:
        require_image(context.obs_shape)
        generator = torch.Generator().manual_seed(self.seed)
        knots = 255 * torch.rand(1, context.obs_shape[0], _KNOTS, generator=generator, device="cpu")
        palettes = interpolate(knots, 256, mode="linear", align_corners=True)[0]
        palettes = torch.arange(256.0, device="cpu").lerp(palettes, self.strength)
        self.register_buffer("palettes", palettes.round().byte(), persistent=False)

    def filter(self, frames: Tensor) -> Tensor:
        if frames.dtype != torch.uint8:
            raise ValueError(f"this needs frames of bytes, not of {frames.dtype}")
        channel = torch.arange(frames.shape[1], device=frames.device).view(-1, 1, 1)
        return self.palettes[channel, frames.long()]
