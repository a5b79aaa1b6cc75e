import torch
from torch import Tensor

from rlpipe import Augmentation


class GaussianNoise(Augmentation):
    """Adds independent noise to each element (Sinha et al. 2021).

    x + std * normal

    `std` is in the input's units. The default suits observations that have been scaled or standardised.
    """

    channels_last = True

    def __init__(self, std: float = 0.1) -> None:
        super().__init__()
        if std < 0:
            raise ValueError("std must not be negative")
        self.std = std

    def augment(self, obs: Tensor) -> Tensor:
        # Drawn in the order of an image's memory, which is much faster on a CPU than randn_like.
        noise = torch.randn(obs.movedim(1, -1).shape, device=obs.device).movedim(-1, 1)
        return obs.add(noise, alpha=self.std)
