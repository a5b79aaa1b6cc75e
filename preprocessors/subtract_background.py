from torch import Tensor

from rlpipe import Context, Preprocessor, RunningMoments


class SubtractBackground(Preprocessor):
    """Subtracts a running mean image, which leaves what moves.

    x - mean

    After Bellemare et al. (2013), whose features drop a fixed background. It does not scale.
    """

    channels_last = True
    update_options = ("half_life", "freeze_after")

    def __init__(self, half_life: int | None = None, freeze_after: int | None = None) -> None:
        super().__init__()
        self.half_life, self.freeze_after = half_life, freeze_after

    def setup(self, context: Context) -> None:
        self.moments = RunningMoments(context.obs_shape, self.half_life, self.freeze_after, channels_last=True)

    def update_obs(self, obs: Tensor) -> None:
        self.moments.update(obs)

    def preprocess_obs(self, obs: Tensor) -> Tensor:
        return obs - self.moments.mean
