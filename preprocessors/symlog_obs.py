import torch
from torch import Tensor

from rlpipe import Preprocessor


class SymlogObs(Preprocessor):
    """Compresses large values of either sign, with no statistics (Hafner et al. 2023).

    sign(x) * log(1 + |x|)
    """

    channels_last = True

    def preprocess_obs(self, obs: Tensor) -> Tensor:
        sign = torch.ones_like(obs).masked_fill(obs < 0, -1)  # never 0, so the gradient at 0 is 1
        return sign * (sign * obs).log1p()
