from torch import Tensor

from rlpipe import Context, Preprocessor
from rlpipe_preprocessors._images import gaussian_blur, require_image


class FadingBlur(Preprocessor):
    """Blurs observations at first, and less and less as training goes on (after Sinha et al. 2020).

    the Gaussian's standard deviation in pixels = sigma * max(0, 1 - the share of training that has passed / until)
    """

    channels_last = True

    def __init__(self, sigma: float = 2.0, until: float = 0.5) -> None:
        super().__init__()
        if sigma < 0 or until <= 0:
            raise ValueError("sigma must not be negative, and until must be positive")
        self.sigma, self.until = sigma, until

    def setup(self, context: Context) -> None:
        require_image(context.obs_shape)
        self.clock = context.clock

    def sigma_now(self) -> Tensor:
        return self.sigma * (1 - self.clock.fraction / self.until).clamp(min=0)

    def preprocess_obs(self, obs: Tensor) -> Tensor:
        return gaussian_blur(obs, self.sigma_now())

    def metrics(self) -> dict[str, Tensor | float]:
        return {"sigma": self.sigma_now()}
