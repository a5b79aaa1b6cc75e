"""Defines the optimiser of the presets `sprint2` and `sprint`.

torch's own Muon takes matrices alone, and works in bfloat16, which is slow on most CPUs.
"""

from collections.abc import Iterable
from typing import Annotated, Any

import torch
from pydantic import Field
from torch import Tensor, nn

_NARROWEST = 32  # a matrix with fewer rows or columns is a head, or reads a short vector
_QUINTIC = 3.4445, -4.775, 2.0315  # Jordan et al.'s coefficients


class Muon(torch.optim.Optimizer):
    """Takes the steps of Muon (Jordan et al. 2024) for convolutions and hidden matrices, and Adam for all other
    parameters.

    W <- (1 - lr * weight_decay) * W - lr * gain * sqrt(longer side) * orthogonalize(Nesterov momentum)

    The root makes a step's entries about `lr * gain` in size whatever the shape (Liu et al. 2025). Adam's share does
    not decay.
    """

    def __init__(
        self,
        params: Iterable[nn.Parameter],
        lr: float,
        momentum: Annotated[float, Field(ge=0, lt=1)] = 0.9,
        gain: Annotated[float, Field(gt=0)] = 0.2,
        weight_decay: Annotated[float, Field(ge=0)] = 0.0,
        eps: float = 1e-8,
    ) -> None:
        super().__init__(
            params, {"lr": lr, "momentum": momentum, "gain": gain, "weight_decay": weight_decay, "eps": eps}
        )
        for group in self.param_groups:
            for weight in group["params"]:
                self.state[weight]["mean"] = torch.zeros_like(weight)
                if not _is_hidden(weight):
                    self.state[weight] |= {"square": torch.zeros_like(weight), "count": weight.new_zeros(())}

    @torch.no_grad()
    def step(self, closure: None = None) -> None:  # type: ignore[override]
        for group in self.param_groups:
            for weight in group["params"]:
                if weight.grad is not None:
                    self.state[weight]["mean"].lerp_(weight.grad, 1 - group["momentum"])
                    direction = _muon if _is_hidden(weight) else _adam
                    weight.sub_(group["lr"] * direction(weight, weight.grad, self.state[weight], group))


def orthogonalize(matrix: Tensor) -> Tensor:
    """Keeps the singular vectors, and moves all but the tiniest singular values near 1, by Newton-Schulz steps."""
    if matrix.shape[0] > matrix.shape[1]:
        return orthogonalize(matrix.T).T
    linear, cubic, quintic = _QUINTIC
    matrix = matrix / (matrix.norm() + 1e-12)
    for _ in range(5):
        gram = matrix @ matrix.T
        matrix = matrix.addmm(gram.addmm(gram, gram, beta=cubic, alpha=quintic), matrix, beta=linear)
    return matrix


def _is_hidden(weight: Tensor) -> bool:
    return weight.ndim == 4 or (weight.ndim == 2 and min(weight.shape) >= _NARROWEST)


def _muon(weight: Tensor, gradient: Tensor, state: dict[str, Tensor], group: dict[str, Any]) -> Tensor:
    matrix = orthogonalize(gradient.lerp(state["mean"], group["momentum"]).flatten(1))
    return matrix.reshape(weight.shape) * (group["gain"] * max(matrix.shape) ** 0.5) + group["weight_decay"] * weight


def _adam(weight: Tensor, gradient: Tensor, state: dict[str, Tensor], group: dict[str, Any]) -> Tensor:
    count, square = state["count"].add_(1), state["square"].lerp_(gradient.square(), 0.01)
    size: Tensor = (square / (1 - 0.99**count)).sqrt() + group["eps"]
    return state["mean"] / (1 - torch.pow(group["momentum"], count)) / size
