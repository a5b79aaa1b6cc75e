import torch

import rlpipe


class Idea(rlpipe.Preprocessor):
    """Hides faint values at first, and fewer as training goes on. Replace it with your idea."""

    def __init__(self, strength: float = 1.0) -> None:  # keyword arguments are the options in YAML
        super().__init__()
        self.strength = strength

    def setup(self, context: rlpipe.Context) -> None:
        self.clock = context.clock  # its step and fraction are 0-d tensors, and are 0 during the warm-up
        self.size = rlpipe.RunningMoments()
        self.faint = torch.zeros(())

    def update_obs(self, obs: torch.Tensor) -> None:  # sees the warm-up, and then each rollout
        self.size.update(obs.abs().flatten(1).mean(1))

    def after_warmup(self) -> None:  # once, after update_obs has seen the whole warm-up
        self.faint = self.size.mean

    def preprocess_obs(self, obs: torch.Tensor) -> torch.Tensor:  # float32 [B, C, H, W]
        return obs * (obs.abs() >= self.strength * self.faint * (1 - self.clock.fraction))
