"""Holds every trick that is there to reach a CPU's faster kernels.

Each gives what the plain torch that it replaces gives.
"""

import functools
from collections.abc import Mapping

import torch
from torch import Tensor, nn

_SHORTEST_FUSED = 4  # steps between resets, on average; below that, the fused LSTM's set-up outweighs its speed


def sum_samples(values: Tensor) -> Tensor:
    """Returns `values.sum(0)`.

    Images are summed in the order of memory, which is several times faster and keeps the layout.
    """
    if values.ndim == 4 and values.is_contiguous(memory_format=torch.channels_last):
        return values.permute(0, 2, 3, 1).sum(0).permute(2, 0, 1)
    return values.sum(0)


def fused_lstm(
    inputs: Tensor, state: Tensor, first: Tensor, weights: Mapping[str, Tensor]
) -> tuple[Tensor, Tensor] | None:
    """Runs an LSTM layer as torch's fused kernel, run from reset to reset. None where a loop over time is faster.

    That includes any GPU, where looking at `first` would make the host wait. Tensors are as for `Memory`, and
    `weights` has the names of `nn.LSTM`.
    """
    if not first.is_cpu or len(first) < _SHORTEST_FUSED or torch.compiler.is_compiling():
        return None
    resets = (first[1:].any(1).nonzero().flatten() + 1).tolist()
    if len(first) < _SHORTEST_FUSED * (len(resets) + 1):
        return None
    lstm, parts, outputs = _bare_lstm(inputs.shape[2], state.shape[1] // 2), state.unsqueeze(0).chunk(2, dim=2), []
    for stretch, reset in zip(inputs.tensor_split(resets), first[[0, *resets]].unsqueeze(-1), strict=True):
        parts = tuple(part.masked_fill(reset, 0) for part in parts)
        output, parts = torch.func.functional_call(lstm, dict(weights), (stretch, parts), tie_weights=False)
        outputs.append(output)
    return torch.cat(outputs), torch.cat(parts, dim=2).squeeze(0)


@functools.cache
def _bare_lstm(features: int, size: int) -> nn.LSTM:
    return nn.LSTM(features, size, device="meta")
