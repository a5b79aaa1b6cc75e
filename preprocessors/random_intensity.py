import torch
from torch import Tensor

from rlpipe import Augmentation


class RandomIntensity(Augmentation):
    """Multiplies each observation by one random factor near 1 (DrQ, Kostrikov et al. 2021).

    x * (1 + scale * clamp(normal, -2, 2))
    """

    channels_last = True

    def __init__(self, scale: float = 0.05) -> None:
        super().__init__()
        if scale <= 0:
            raise ValueError("scale must be positive")
        self.scale = scale

    def augment(self, obs: Tensor) -> Tensor:
        normal = torch.randn(len(obs), *[1] * (obs.ndim - 1), device=obs.device)
        return obs * (1 + self.scale * normal.clamp(-2, 2))
