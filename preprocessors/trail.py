import torch
from torch import Tensor

from rlpipe import Context, RecurrentFilter
from rlpipe_preprocessors._images import in_dtype_of


class Trail(RecurrentFilter):
    """Lets bright objects leave a fading trail, as a motion-history image does (Bobick and Davis 2001).

    trail = max(frame, decay * the trail before)
    """

    channels_last = True

    def __init__(self, decay: float = 0.8) -> None:
        super().__init__()
        if not 0 <= decay <= 1:
            raise ValueError("decay must be from 0 to 1")
        self.decay = decay

    def setup(self, context: Context) -> None:
        self.shape = context.obs_shape

    def initial_state(self) -> Tensor:
        return torch.zeros(self.shape)

    def filter(self, frames: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        trail = frames.float().maximum(self.decay * state)
        return in_dtype_of(frames, trail), trail
