"""Measures the health of the network: its dormant units, and the rank and size of its features and weights."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from rlpipe.buffer.batch import Batch
from rlpipe.buffer.ring import Rollout
from rlpipe.learners.base import Learner
from rlpipe.networks.trunk import Trunk
from rlpipe.train.metrics import sample_observations

ROWS = 128  # of each rollout, and so the highest rank that can be found
_DORMANT = 0.025
_RANK_SHARE = 0.99
_ACTIVATIONS = {"relu", "relu6", "leaky_relu", "prelu", "elu", "selu", "gelu", "silu", "mish", "tanh", "sigmoid"}


@torch.no_grad()
def diagnose(learner: Learner, rollout: Rollout) -> Batch:
    """Returns the diagnostics of the policy's encoder. A learner without a trunk gets only `weight_norm`."""
    weights = [each for each in learner.task.trainable(learner.parameters()) if each.requires_grad]
    diagnostics = {"weight_norm": torch.nn.utils.get_total_norm(weights)}
    trunk = next((module for module in learner.modules() if isinstance(module, Trunk)), None)
    if trunk is None:
        return diagnostics
    obs = learner.eval().chain.preprocess_obs(sample_observations(learner.chain, rollout, ROWS))
    outputs, layers = [], []
    for encoder, inputs in trunk.policy_encoders(obs):
        with _Activity(rows=len(inputs)) as activity:
            outputs.append(encoder(inputs).float())
        layers += activity.ending_in(outputs[-1])
    features = torch.cat(outputs, dim=1)
    return {
        "dormant_units": dormant_share(layers),
        "feature_rank": effective_rank(features),
        "feature_norm": features.norm(dim=1).mean(),
    } | diagnostics


def dormant_share(layers: Sequence[Tensor]) -> Tensor:
    """Returns the share of units whose mean activation is under 0.025 of their layer's (Sokar et al. 2023).

    Each of the `layers` is [units], with the mean size of each unit's activation.
    """
    return torch.cat([units <= _DORMANT * units.mean() for units in layers]).float().mean()


def effective_rank(features: Tensor) -> Tensor:
    """Returns how many singular values of `features` [B, F] make up 99% of their sum (Kumar et al. 2021)."""
    features = features.nan_to_num(0, 0, 0)
    values = torch.linalg.svdvals(features.cpu() if features.is_mps else features)  # MPS lacks it
    before = values.expand(len(values), -1).tril(-1).sum(1)  # CUDA's cumsum is not deterministic
    return (before < _RANK_SHARE * values.sum()).sum()


class _Activity(TorchFunctionMode):
    """Notes the output of each activation function, whether a module or a function applies it."""

    def __init__(self, rows: int) -> None:
        super().__init__()
        self._rows = rows
        self._layers: list[Tensor] = []

    def ending_in(self, features: Tensor) -> list[Tensor]:
        """Returns each layer's activity [units]. The last layer is measured as it leaves the encoder."""
        last = _activity(features)
        if self._layers and self._layers[-1].shape == last.shape:
            return [*self._layers[:-1], last]
        return self._layers or [last]

    def __torch_function__(self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        if getattr(func, "__name__", "").rstrip("_") in _ACTIVATIONS and result.ndim > 1 and len(result) == self._rows:
            self._layers.append(_activity(result))
        return result


def _activity(output: Tensor) -> Tensor:
    """Returns the mean size of each unit's activation. The units of an image [B, C, H, W] are its channels."""
    if output.ndim == 4:
        output = output.permute(0, 2, 3, 1)
    return output.abs().flatten(0, -2).float().mean(0)
