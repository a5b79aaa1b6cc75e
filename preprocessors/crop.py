from torch import Tensor

from rlpipe import Context, Preprocessor


class Crop(Preprocessor):
    """Cuts a number of pixels off each edge, such as the score at the top.

    x[top : H - bottom, left : W - right]
    """

    channels_last = True

    def __init__(self, top: int = 0, bottom: int = 0, left: int = 0, right: int = 0) -> None:
        super().__init__()
        if min(top, bottom, left, right) < 0:
            raise ValueError("the margins cannot be negative")
        self.top, self.bottom, self.left, self.right = top, bottom, left, right

    def setup(self, context: Context) -> None:
        shape = context.obs_shape
        if len(shape) != 3 or self.top + self.bottom >= shape[1] or self.left + self.right >= shape[2]:
            raise ValueError(f"this needs an image [C, H, W] larger than its margins, not {list(shape)}")

    def preprocess_obs(self, obs: Tensor) -> Tensor:
        height, width = obs.shape[2:]
        return obs[:, :, self.top : height - self.bottom, self.left : width - self.right]
