import torch
from torch import Tensor
from torch.nn.functional import conv2d

from rlpipe import Context, FrameFilter
from rlpipe_preprocessors._padding import repeat_edges


class Edges(FrameFilter):
    """Replaces each channel of a frame by the size of its gradient (Sobel and Feldman 1968).

    sqrt(gx ** 2 + gy ** 2) / 4, with the border repeated, so that a straight step of d between two shades gives d

    Bytes stay bytes, rounded and capped at 255.
    """

    channels_last = True
    kernels: Tensor

    def setup(self, context: Context) -> None:
        if len(context.obs_shape) != 3:
            raise ValueError(f"this needs an image [C, H, W], not {list(context.obs_shape)}")
        across = torch.outer(torch.tensor([1.0, 2, 1]), torch.tensor([-1.0, 0, 1])) / 4
        self.register_buffer("kernels", torch.stack([across, across.T]).unsqueeze(1), persistent=False)

    def filter(self, frames: Tensor) -> Tensor:
        planes = repeat_edges(frames.flatten(0, 1).unsqueeze(1).float(), 1)
        size = conv2d(planes, self.kernels).square().sum(1).sqrt().view(frames.shape)
        return size.round().clamp(max=255).byte() if frames.dtype == torch.uint8 else size
