"""Defines recurrent memory that is reset inside a sequence, so that nothing needs padding."""

import torch
from torch import Tensor, nn

from rlpipe.config.schema import MemoryConfig
from rlpipe.networks.layers import orthogonal
from rlpipe.system.kernels import fused_lstm


class Memory(nn.Module):
    """Applies layers of LSTM or GRU cells, or none.

    The state is one opaque float32 vector per lane, of `state_size`.
    """

    def __init__(self, features: int, config: MemoryConfig) -> None:
        super().__init__()
        kind = {"lstm": _LSTM, "gru": _GRU}.get(config.type)
        widths = [features, *[config.size] * (config.layers - 1)]
        layers = [kind(width, config.size) for width in widths] if kind else []
        self.layers = nn.ModuleList(layers)
        self.features = config.size if layers else features
        self.state_size = sum(layer.parts * config.size for layer in layers)

    def forward(self, inputs: Tensor, state: Tensor, first: Tensor) -> tuple[Tensor, Tensor]:
        """Takes inputs [T, B, F], the state before them [B, S] and episode starts [T, B].

        Returns outputs and the new state.
        """
        if not self.state_size:
            return inputs, state
        states = []
        for layer, before in zip(self.layers, state.chunk(len(self.layers), dim=1), strict=True):
            inputs, after = layer(inputs, before, first)
            states.append(after)
        return inputs, torch.cat(states, dim=1)


class _Layer(nn.Module):
    gates: int
    parts: int  # of the state; the first is the output

    def __init__(self, features: int, size: int) -> None:
        super().__init__()
        self.from_input = orthogonal(nn.Linear(features, self.gates * size), gain=1)
        self.from_state = orthogonal(nn.Linear(size, self.gates * size), gain=1)

    def forward(self, inputs: Tensor, state: Tensor, first: Tensor) -> tuple[Tensor, Tensor]:
        parts, outputs = state.chunk(self.parts, dim=1), []
        # The inputs' share of the gates needs no state, so all steps get it from one large product.
        for driven, reset in zip(self.from_input(inputs).float().unbind(), first.unsqueeze(-1).unbind(), strict=True):
            parts = self.cell(driven, *(part.masked_fill(reset, 0) for part in parts))
            outputs.append(parts[0])
        return torch.stack(outputs), torch.cat(parts, dim=1)

    def cell(self, driven: Tensor, *state: Tensor) -> tuple[Tensor, ...]:
        raise NotImplementedError


class _LSTM(_Layer):
    gates, parts = 4, 2

    def forward(self, inputs: Tensor, state: Tensor, first: Tensor) -> tuple[Tensor, Tensor]:
        weights = {"weight_ih_l0": self.from_input.weight, "bias_ih_l0": self.from_input.bias}
        weights |= {"weight_hh_l0": self.from_state.weight, "bias_hh_l0": self.from_state.bias}
        return fused_lstm(inputs, state, first, weights) or super().forward(inputs, state, first)

    def cell(self, driven: Tensor, *state: Tensor) -> tuple[Tensor, ...]:
        hidden, cell = state
        write, forget, candidate, read = (driven + self.from_state(hidden)).chunk(4, dim=1)
        cell = torch.addcmul(forget.sigmoid() * cell, write.sigmoid(), candidate.tanh())
        return read.sigmoid() * cell.tanh(), cell


class _GRU(_Layer):
    gates, parts = 3, 1

    def cell(self, driven: Tensor, *state: Tensor) -> tuple[Tensor, ...]:
        (hidden,) = state
        reset, keep, candidate = driven.chunk(3, dim=1)
        own_reset, own_keep, own_candidate = self.from_state(hidden).chunk(3, dim=1)
        candidate = (candidate + (reset + own_reset).sigmoid() * own_candidate).tanh()
        return (candidate.lerp(hidden, (keep + own_keep).sigmoid()),)
