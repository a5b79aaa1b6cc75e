import torch

import rlpipe


class Idea(rlpipe.Preprocessor):
    """Dims the pixels that are often active. Replace it with your idea: every method is optional."""

    def __init__(self, strength: float = 1.0) -> None:  # keyword arguments are the options in YAML
        super().__init__()
        self.strength = strength

    def setup(self, context: rlpipe.Context) -> None:  # once, with obs_shape, num_envs, gamma, device and stack
        # State belongs in buffers, parameters and submodules, which rlpipe moves and checkpoints.
        self.activity = rlpipe.RunningMoments(context.obs_shape)

    def update_obs(self, obs: torch.Tensor) -> None:  # only update_obs and update_rew may change state
        self.activity.update(obs.abs())

    def preprocess_obs(self, obs: torch.Tensor) -> torch.Tensor:  # float32 [B, C, H, W]
        return obs / (1 + self.strength * self.activity.mean)

    # For rewards: update_rew(self, reward, nonterminal, valid) and preprocess_rew(self, reward).
