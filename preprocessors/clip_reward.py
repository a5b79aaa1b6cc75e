from torch import Tensor

from rlpipe import Preprocessor


class ClipReward(Preprocessor):
    """Bounds each reward, or keeps only its sign (Mnih et al. 2015).

    clamp(r, -limit, limit), or limit * sign(r)
    """

    clips_rewards = True

    def __init__(self, limit: float = 1.0, sign: bool = False) -> None:
        super().__init__()
        if limit <= 0:
            raise ValueError("limit must be positive")
        self.limit, self.sign = limit, sign

    def preprocess_rew(self, reward: Tensor) -> Tensor:
        return self.limit * reward.sign() if self.sign else reward.clamp(-self.limit, self.limit)
