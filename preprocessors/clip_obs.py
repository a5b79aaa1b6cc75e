from torch import Tensor

from rlpipe import Preprocessor


class ClipObs(Preprocessor):
    """Keeps observations within bounds.

    clamp(x, low, high)
    """

    channels_last = True

    def __init__(self, low: float = -5.0, high: float = 5.0) -> None:
        super().__init__()
        if low >= high:
            raise ValueError("low must be less than high")
        self.low, self.high = low, high

    def preprocess_obs(self, obs: Tensor) -> Tensor:
        return obs.clamp(self.low, self.high)
