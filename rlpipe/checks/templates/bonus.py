import torch

import rlpipe


class Idea(rlpipe.Bonus):
    """Pays for changing the screen more than usual. Replace it with your idea."""

    def __init__(self, weight: float = 0.01) -> None:  # keyword arguments are the options in YAML
        super().__init__()
        self.weight = weight
        self.usual = rlpipe.RunningMoments()  # state belongs in buffers and submodules, which rlpipe checkpoints

    def bonus(self, transitions: rlpipe.Transitions) -> torch.Tensor:  # [T, N, ...] to [T, N]; it may change state
        change = (transitions.next_obs - transitions.obs).abs().flatten(2).mean(2)
        self.usual.update(change, transitions.valid)  # where valid is false, next_obs is of the next episode
        return self.weight * change / (self.usual.mean + 1e-8)

    # To train a network of its own, add loss(self, transitions), from [B, ...] to [B].
