import torch
from torch import Tensor

from rlpipe import Augmentation, Context


class Cutout(Augmentation):
    """Sets a random square of each observation to `fill` (DeVries and Taylor 2017).

    Its side is `size` pixels, by default a quarter of the shorter side. Its centre is uniform over the image, so
    the square may reach past the edge.
    """

    channels_last = True

    def __init__(self, size: int | None = None, fill: float = 0.0) -> None:
        super().__init__()
        if size is not None and size < 1:
            raise ValueError("size must be at least 1")
        self.size, self.fill = size, fill

    def setup(self, context: Context) -> None:
        if len(context.obs_shape) != 3:
            raise ValueError(f"this needs an image [C, H, W], not {list(context.obs_shape)}")
        self.side = self.size or max(1, min(context.obs_shape[1:]) // 4)

    def augment(self, obs: Tensor) -> Tensor:
        def band(length: int) -> Tensor:
            start = torch.randint(length, (len(obs), 1), device=obs.device) - self.side // 2
            offset = torch.arange(length, device=obs.device) - start
            return (offset >= 0) & (offset < self.side)

        inside = band(obs.shape[2])[:, None, :, None] & band(obs.shape[3])[:, None, None, :]
        return obs.clone().masked_fill_(inside, self.fill)  # a clone keeps the memory's layout
