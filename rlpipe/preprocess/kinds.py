"""What a preprocessor is."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn


@dataclass(frozen=True)
class Context:
    """What `Preprocessor.setup` is told.

    Attributes:
        obs_shape: Of one observation as this stage receives it. An image is (C, H, W).
        num_envs: N, the width of the tensors that `update_rew` receives.
        gamma: The learner's discount.
        stack: How many frames an observation joins along its first axis, oldest first.
    """

    obs_shape: tuple[int, ...]
    num_envs: int
    gamma: float
    device: torch.device
    stack: int = 1


class Preprocessor(nn.Module):
    """One stage between the raw buffer and the network. Override only what you need.

    The constructor's keyword arguments are the stage's options in YAML. Keep state in buffers and parameters:
    rlpipe moves, checkpoints and restores them, and the learner trains the parameters. `preprocess_*` must be
    pure; only `update_*` may change state. Every method sees the output of the stage before.
    """

    def setup(self, context: Context) -> None:
        """Called once, before anything else. Create here the state whose shape depends on the input."""

    def update_obs(self, obs: Tensor) -> None:
        """Learns from new observations [B, ...], after the learner has finished with them."""

    def preprocess_obs(self, obs: Tensor) -> Tensor:
        """Transforms float32 observations [B, ...]; images are [B, C, H, W]. It may change their shape."""
        return obs

    def update_rew(self, reward: Tensor, nonterminal: Tensor, valid: Tensor) -> None:
        """Learns from a new rollout's rewards, before they are preprocessed. All are [T, N]; the masks are bool.

        Where `valid` is false an environment only reset, and its reward is not real. Where `nonterminal` is
        false the return ends.
        """

    def preprocess_rew(self, reward: Tensor) -> Tensor:
        """Transforms rewards of any shape, element by element."""
        return reward

    def metrics(self) -> dict[str, Tensor | float]:
        """Scalars to log after each update, in the columns `<stage>/<name>` of metrics.csv."""
        return {}
