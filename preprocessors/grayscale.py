from torch import Tensor

from rlpipe import Context, Preprocessor


class Grayscale(Preprocessor):
    """Turns each colour frame of a stack into its luma. Grey frames pass as they are.

    0.299 R + 0.587 G + 0.114 B (ITU-R BT.601)
    """

    channels_last = True

    def setup(self, context: Context) -> None:
        shape = context.obs_shape
        if len(shape) != 3 or shape[0] not in (context.stack, 3 * context.stack):
            raise ValueError(
                f"this needs images with 1 or 3 channels in each of {context.stack} frames, not {list(shape)}"
            )
        self.is_color = shape[0] == 3 * context.stack

    def preprocess_obs(self, obs: Tensor) -> Tensor:
        return 0.299 * obs[:, 0::3] + 0.587 * obs[:, 1::3] + 0.114 * obs[:, 2::3] if self.is_color else obs
