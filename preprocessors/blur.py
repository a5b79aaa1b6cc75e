import torch
from torch import Tensor

from rlpipe import Context, FrameFilter
from rlpipe_preprocessors._images import gaussian_blur, in_dtype_of, require_image


class Blur(FrameFilter):
    """Blurs each frame by a Gaussian whose standard deviation is `sigma` pixels. It also serves as a perturbation."""

    channels_last = True
    sigma: Tensor

    def __init__(self, sigma: float = 1.0) -> None:
        super().__init__()
        if sigma < 0:
            raise ValueError("sigma must not be negative")
        self.register_buffer("sigma", torch.tensor(float(sigma)), persistent=False)

    def setup(self, context: Context) -> None:
        require_image(context.obs_shape)

    def filter(self, frames: Tensor) -> Tensor:
        return in_dtype_of(frames, gaussian_blur(frames.float(), self.sigma))
