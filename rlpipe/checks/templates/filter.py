import torch
from torch.nn.functional import max_pool2d

import rlpipe


class Idea(rlpipe.FrameFilter):
    """Thickens bright objects, such as a ball. Replace it with your idea. It runs once for each new frame."""

    def __init__(self, radius: int = 1) -> None:  # keyword arguments are the options in YAML
        super().__init__()
        self.radius = radius

    def filter(self, frames: torch.Tensor) -> torch.Tensor:  # uint8 [N, C, H, W], to any [N, ...]
        thick = max_pool2d(frames.float(), 2 * self.radius + 1, stride=1, padding=self.radius)
        return thick.to(frames.dtype)  # the buffer stores the dtype that is returned
