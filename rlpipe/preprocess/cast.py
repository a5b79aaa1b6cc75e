"""The one cast from raw storage to what the first stage sees."""

import torch
from torch import Tensor, nn

from rlpipe.envs.interface import Observation
from rlpipe.system.kernels import channels_last


class Cast(nn.Module):
    """Makes an observation float32 without rescaling it: images in channels_last, categories as one-hot vectors."""

    element: Tensor
    value: Tensor

    def __init__(self, observation: Observation) -> None:
        super().__init__()
        self.kind = observation.kind
        # Column c of the one-hot vector is 1 where the observation's element[c] equals value[c].
        pairs = [(element, value) for element, values in enumerate(observation.ranges) for value in values]
        element, value = torch.tensor(pairs, dtype=torch.int64).view(-1, 2).T
        self.register_buffer("element", element.clone(), persistent=False)
        self.register_buffer("value", value.clone(), persistent=False)
        self.shape = (len(pairs),) if pairs else observation.stacked_shape

    def forward(self, raw: Tensor) -> Tensor:
        """`raw` is [B, ...]. The result never shares its memory, so no stage can harm the caller's data."""
        if self.kind == "categorical":
            return (raw.long().index_select(1, self.element) == self.value).float()
        if self.kind == "image":
            raw = channels_last(raw)
        return raw.to(torch.float32, copy=True)
