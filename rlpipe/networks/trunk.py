"""Defines the network below the heads: encoders, then memory."""

import math
from collections.abc import Mapping, Sequence
from contextlib import nullcontext

import torch
from torch import Tensor, nn

from rlpipe import plugins
from rlpipe.config import components
from rlpipe.config.schema import NetworkConfig
from rlpipe.config.validation import Component
from rlpipe.errors import about, blame
from rlpipe.networks.recurrent import Memory


class Trunk(nn.Module):
    """Turns preprocessed observations into features for the policy and for the value.

    `share` decides whether the two have one encoder and one memory, one encoder and a memory each, or nothing
    in common.

    Attributes:
        features: The width of each output.
        state_size: The width of the recurrent state; 0 without memory.
    """

    def __init__(
        self,
        shapes: Mapping[str, tuple[int, ...]],
        images: Sequence[str],
        config: NetworkConfig,
        bf16: bool = False,
        channels_last: bool = True,
    ) -> None:
        super().__init__()
        encoders = [_Encoders(shapes, images, config) for _ in range(2 if config.share == "none" else 1)]
        separate = config.share == "none" or (config.share == "encoder" and config.memory.type != "none")
        memories = [Memory(encoders[0].features, config.memory) for _ in range(2 if separate else 1)]
        self.encoders, self.memories = nn.ModuleList(encoders), nn.ModuleList(memories)
        self.features = memories[0].features
        self.state_size = sum(memory.state_size for memory in memories)
        self.bf16 = bf16
        for parameter in self.parameters():
            if channels_last and parameter.ndim == 4:
                parameter.data = parameter.data.contiguous(memory_format=torch.channels_last)

    def forward(self, obs: Mapping[str, Tensor], state: Tensor, first: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Runs T steps of B lanes. Each encoder runs once, on all of them.

        Args:
            obs: [T * B, ...], time-major.
            state: [B, state_size], before the first step.
            first: [T, B]; the state is reset where this is true.

        Returns:
            The policy's and the value's features, float32 [T, B, features], and the state after the last step.
        """
        with torch.autocast(first.device.type, torch.bfloat16) if self.bf16 else nullcontext():
            encoded = [encoder(obs).unflatten(0, first.shape) for encoder in self.encoders]
        states = state.tensor_split(len(self.memories), dim=1)
        results = [
            memory(encoded[min(index, len(encoded) - 1)].float(), states[index], first)
            for index, memory in enumerate(self.memories)
        ]
        return results[0][0], results[-1][0], torch.cat([after for _, after in results], dim=1)

    def policy_encoders(self, obs: Mapping[str, Tensor]) -> list[tuple[nn.Module, Tensor]]:
        """Returns each of the policy's encoders with its input [B, ...]."""
        return self.encoders[0].with_inputs(obs)  # type: ignore[operator]


class _Encoders(nn.Module):
    """Holds an encoder for each image and one for all the vectors together, with their features joined."""

    def __init__(self, shapes: Mapping[str, tuple[int, ...]], images: Sequence[str], config: NetworkConfig) -> None:
        super().__init__()
        self.groups = [[key] for key in images]
        inputs = [("encoder", shapes[key]) for key in images]
        if vectors := [key for key in shapes if key not in images]:
            shape = shapes[vectors[0]] if len(vectors) == 1 else (sum(math.prod(shapes[key]) for key in vectors),)
            self.groups.append(vectors)
            inputs.append(("vector_encoder" if images else "encoder", shape))
        built = [_build(setting, getattr(config, setting), shape) for setting, shape in inputs]
        self.encoders = nn.ModuleList(encoder for encoder, _ in built)
        self.features = sum(features for _, features in built)

    def forward(self, obs: Mapping[str, Tensor]) -> Tensor:
        features = [encoder(inputs) for encoder, inputs in self.with_inputs(obs)]
        return features[0] if len(features) == 1 else torch.cat(features, dim=1)

    def with_inputs(self, obs: Mapping[str, Tensor]) -> list[tuple[nn.Module, Tensor]]:
        return [
            (encoder, obs[keys[0]] if len(keys) == 1 else torch.cat([obs[key].flatten(1) for key in keys], dim=1))
            for keys, encoder in zip(self.groups, self.encoders, strict=True)
        ]


def _build(setting: str, component: Component, shape: tuple[int, ...]) -> tuple[nn.Module, int]:
    """Returns an encoder, and the width of its features."""
    name = plugins.short_name(component.type)
    culprit = f'the encoder "{name}", given observations of shape {list(shape)},'
    with about("network", setting), blame(culprit), torch.no_grad():
        encoder = components.construct("encoder", component, shape)
        output = encoder.eval()(torch.zeros(2, *shape))
        if output.ndim != 2 or len(output) != 2:
            raise ValueError(f"it must return features [B, F], not {list(output.shape)} for B = 2")
    return encoder, output.shape[1]
