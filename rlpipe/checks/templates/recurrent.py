import torch

import rlpipe


class Idea(rlpipe.RecurrentFilter):
    """Blends each frame with those before it. Replace it with your idea. It runs once for each new frame."""

    def __init__(self, weight: float = 0.7) -> None:  # keyword arguments are the options in YAML
        super().__init__()
        self.weight = weight

    def setup(self, context: rlpipe.Context) -> None:
        self.shape = context.obs_shape  # of one frame

    def initial_state(self) -> torch.Tensor:  # one environment's, when an episode starts
        return torch.zeros(self.shape)

    def filter(self, frames: torch.Tensor, state: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:  # each [N, ...]
        state = state.lerp(frames.float(), self.weight)
        return state.round().to(frames.dtype), state
