from typing import Literal

from torch import Tensor
from torch.nn.functional import interpolate

from rlpipe import Context, Preprocessor


class Resize(Preprocessor):
    """Resizes images on the device, to a side or to [height, width].

    With `area`, each pixel is the mean of those that it covers. `env.size` is cheaper, since it resizes before
    frames are stored; this stage is for resizing after another, such as `crop`.
    """

    channels_last = True

    def __init__(self, size: int | tuple[int, int] = 42, mode: Literal["area", "bilinear", "nearest"] = "area") -> None:
        super().__init__()
        self.size = (size, size) if isinstance(size, int) else tuple(size)
        self.mode = mode
        if min(self.size) < 1:
            raise ValueError("size must be at least 1")

    def setup(self, context: Context) -> None:
        if len(context.obs_shape) != 3:
            raise ValueError(f"this needs an image [C, H, W], not {list(context.obs_shape)}")

    def preprocess_obs(self, obs: Tensor) -> Tensor:
        if obs.is_mps and self.mode == "area":  # there it works only for sizes that divide
            return interpolate(obs.cpu(), self.size, mode="area").to(obs.device)
        return interpolate(obs, self.size, mode=self.mode)
