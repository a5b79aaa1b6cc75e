import torch

import rlpipe


class Idea(rlpipe.Augmentation):
    """Blanks random rows of pixels. Replace it with your idea. Only learning sees the result."""

    def __init__(self, share: float = 0.1) -> None:  # keyword arguments are the options in YAML
        super().__init__()
        self.share = share

    def augment(self, obs: torch.Tensor) -> torch.Tensor:  # float32 [B, C, H, W], to the same shape
        # Draw for each of the B samples, with torch's random functions, which rlpipe seeds.
        kept = torch.rand(len(obs), 1, obs.shape[2], 1, device=obs.device) >= self.share
        return obs * kept
