from torch import Tensor

from rlpipe import Preprocessor


class ScaleObs(Preprocessor):
    """Maps bytes, or any values from `low` to `high`, to 0..1, or to -1..1 if `signed`.

    x / 255, or x / 127.5 - 1
    """

    channels_last = True

    def __init__(self, signed: bool = False, low: float = 0.0, high: float = 255.0) -> None:
        super().__init__()
        if low >= high:
            raise ValueError("low must be less than high")
        self.signed, self.low, self.span = signed, low, high - low

    def preprocess_obs(self, obs: Tensor) -> Tensor:
        obs = obs - self.low if self.low else obs
        return (obs / (self.span / 2)).sub_(1) if self.signed else obs / self.span
