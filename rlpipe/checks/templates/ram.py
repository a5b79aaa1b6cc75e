import torch

import rlpipe


class Idea(rlpipe.FrameFilter):
    """Draws some bytes of RAM as bars along the top of the frame. Replace it with your idea."""

    reads = ("ram",)  # other observations of the same step, which filter gets after the frames

    def __init__(self, addresses: tuple[int, ...] = (49, 54)) -> None:  # keyword arguments are the options in YAML
        super().__init__()
        self.addresses = addresses

    def filter(self, frames: torch.Tensor, ram: torch.Tensor) -> torch.Tensor:  # uint8 [N, C, H, W] and [N, 128]
        drawn, width = frames.clone(), frames.shape[3]
        across = torch.arange(width, device=frames.device) * 256 / width
        for row, address in enumerate(self.addresses):
            drawn[:, :, row] = 255 * (across < ram[:, address, None, None])
        return drawn
