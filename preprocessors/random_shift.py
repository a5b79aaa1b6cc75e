import torch
from torch import Tensor

from rlpipe import Augmentation, Context


class RandomShift(Augmentation):
    """Shifts each observation by up to `pad` pixels each way, repeating its edge (DrQ, Kostrikov et al. 2021).

    out[y, x] = in[clamp(y + dy), clamp(x + dx)], with dy and dx uniform in -pad..pad
    """

    channels_last = True

    def __init__(self, pad: int = 4) -> None:
        super().__init__()
        if pad < 1:
            raise ValueError("pad must be at least 1")
        self.pad = pad

    def setup(self, context: Context) -> None:
        if len(context.obs_shape) != 3:
            raise ValueError(f"this needs an image [C, H, W], not {list(context.obs_shape)}")

    def augment(self, obs: Tensor) -> Tensor:
        count, channels, height, width = obs.shape
        sample, y, x = (torch.arange(size, device=obs.device, dtype=torch.int32) for size in (count, height, width))
        dy, dx = torch.randint(-self.pad, self.pad + 1, (2, count, 1), device=obs.device, dtype=torch.int32)
        rows = (y + dy).clamp(0, height - 1) + height * sample[:, None]
        source = width * rows[:, :, None] + (x + dx).clamp(0, width - 1)[:, None]
        pixels = obs.permute(0, 2, 3, 1).reshape(-1, channels)  # the order of memory, so nothing is copied
        return pixels.index_select(0, source.flatten()).view(count, height, width, channels).permute(0, 3, 1, 2)
