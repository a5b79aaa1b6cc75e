"""Holds every trick that is there to reach a CPU's faster kernels.

Each gives what the plain torch that it replaces gives.
"""

import functools
from collections.abc import Mapping

import torch
from torch import Tensor, nn
from torch.nn.functional import conv2d

from rlpipe.system.machine import processor_name

_X86 = torch.backends.mkl.is_available()
_AMD = "AMD" in processor_name()
_SHORTEST_FUSED = 4  # steps between resets, on average; below that, the fused LSTM's set-up outweighs its speed


class Dense(nn.Linear):
    """Is a linear layer that takes the faster kernel.

    torch gives matrix products to MKL and convolutions to oneDNN. MKL is faster on Intel, and oneDNN on AMD.
    """

    def forward(self, input: Tensor) -> Tensor:
        """Maps [B, in_features] to [B, out_features]."""
        if not (_AMD and _rearranges(input)):
            return super().forward(input)
        # The weights are the image and the rows are 1 x 1 filters, since oneDNN copies its filters at every call.
        image = self.weight.view(1, self.out_features, 1, -1).permute(0, 3, 1, 2)
        filters = input.reshape(-1, self.in_features, 1, 1)
        # Dilating such a filter changes nothing, but without it torch hands the product back to MKL on one thread.
        return conv2d(image, filters, dilation=(1, 2)).view(len(input), -1).contiguous() + self.bias


class Convolution(nn.Conv2d):
    """Is a convolution without padding.

    Reads the columns within one stride as channels, which makes the gradients cheaper.
    """

    def __init__(self, inputs: int, outputs: int, kernel: tuple[int, int], stride: int, bias: bool = True) -> None:
        super().__init__(inputs, outputs, kernel, stride, bias=bias)

    def forward(self, input: Tensor) -> Tensor:
        stride = self.stride[1]
        if (
            not (torch.is_grad_enabled() and _rearranges(input))
            or input.shape[3] % stride
            or self.kernel_size[1] % stride
        ):
            return super().forward(input)
        return conv2d(_fold(input, stride), _fold(self.weight, stride), self.bias, (stride, 1))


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


def _fold(images: Tensor, columns: int) -> Tensor:
    """Returns [B, C, H, W] as [B, columns * C, H, W / columns]. In channels_last, that is the same memory."""
    return images.permute(0, 2, 3, 1).unflatten(2, (-1, columns)).flatten(3).permute(0, 3, 1, 2)


def _rearranges(tensor: Tensor) -> bool:
    """Returns whether to use a rearranged kernel.

    That is only for eager float32 on x86, where the gain was measured.
    """
    return _X86 and tensor.is_cpu and not torch.is_autocast_enabled("cpu") and not torch.compiler.is_compiling()
