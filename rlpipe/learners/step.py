"""Defines the one gradient step."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, Generic, ParamSpec

import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from rlpipe import plugins
from rlpipe.buffer.batch import Batch
from rlpipe.config import components
from rlpipe.errors import InputError, about
from rlpipe.learners.options import OptimizerOptions
from rlpipe.preprocess.state import lay_out_like_parameters
from rlpipe.system.ranks import Ranks

P = ParamSpec("P")
Loss = Callable[P, tuple[Tensor, Batch]]  # a scalar to minimise, and scalars to log

_EXECUTION = ("fused", "foreach", "capturable")  # how an optimiser runs, which may change between a save and a resume


class GradientStep(Generic[P]):
    """Takes one step down a loss, which it calls with its own arguments."""

    def __init__(self, loss: Loss[P], optimizer: Optimizer, ranks: Ranks, max_norm: float | None = None) -> None:
        self._loss, self._optimizer, self._ranks, self._max_norm = loss, optimizer, ranks, max_norm
        self._parameters = [parameter for group in optimizer.param_groups for parameter in group["params"]]

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> Batch:
        """Returns the loss's metrics, and as `grad_norm` the gradient's norm before it was clipped."""
        self._optimizer.zero_grad()
        loss, metrics = self._loss(*args, **kwargs)
        loss.backward()
        norm = self._average_and_clip([parameter for parameter in self._parameters if parameter.grad is not None])
        self._optimizer.step()
        return metrics | {"grad_norm": norm}

    def set_lr(self, lr: float) -> None:
        for group in self._optimizer.param_groups:
            group["lr"] = lr

    def state_dict(self) -> dict[str, Any]:
        return self._optimizer.state_dict()

    def load_state_dict(self, state: dict[str, Any]) -> None:
        groups = zip(state["param_groups"], self._optimizer.param_groups, strict=True)
        merged = [saved | {key: own[key] for key in _EXECUTION if key in own} for saved, own in groups]
        self._optimizer.load_state_dict(state | {"param_groups": merged})
        lay_out_like_parameters(self._optimizer)

    def _average_and_clip(self, parameters: list[Any]) -> Tensor:
        """Averages the gradients over the ranks, and clips their norm. Returns the norm that they had."""
        self._ranks.average([parameter.grad for parameter in parameters])
        norm = nn.utils.get_total_norm([parameter.grad for parameter in parameters])
        if self._max_norm:
            nn.utils.clip_grads_with_norm_(parameters, self._max_norm, norm)
        return norm


def make_optimizer(parameters: Iterable[nn.Parameter], options: OptimizerOptions, fused: bool = True) -> Optimizer:
    """Makes the optimiser that the options name. `fused` asks for torch's fused kernel, where the optimiser has one."""
    trained = [parameter for parameter in parameters if parameter.requires_grad]
    supplied: dict[str, Any] = {"lr": options.lr}
    is_adam = plugins.find("optimizer", options.optimizer.type) in (torch.optim.Adam, torch.optim.AdamW)
    if fused and is_adam and not trained[0].is_meta:
        supplied["fused"] = True
    optimizer: Optimizer = components.construct("optimizer", options.optimizer, trained, **supplied)
    for group in optimizer.param_groups:
        if isinstance(group.get("eps"), float):
            group["eps"] = options.adam_eps
    return optimizer


def try_optimizer(options: OptimizerOptions) -> None:
    """Refuses an optimiser that cannot take a plain step on a weight and a bias."""
    weights = [nn.Parameter(torch.ones(shape)) for shape in ((2, 2), (2,))]
    with about("learner", "optimizer"), torch.enable_grad():
        try:
            optimizer = make_optimizer(weights, options)
            torch.mv(*weights).sum().backward()
            optimizer.step()
        except Exception as error:
            cause = "it needs a closure, and rlpipe computes the loss once a step" if "closure" in str(error) else error
            raise InputError(f"the optimiser cannot be used: {cause}") from None


def mean_metrics(steps: Sequence[Batch]) -> Batch:
    """Returns each metric's mean over some gradient steps."""
    return {key: torch.stack([step[key] for step in steps]).mean() for key in steps[0]}
