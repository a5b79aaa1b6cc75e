"""The one gradient step, and all that is compiled."""

import functools
from collections.abc import Callable, Iterable, Sequence
from typing import Any, Generic, ParamSpec, TypeVar

import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from rlpipe import plugins
from rlpipe.config import components
from rlpipe.data.batch import Batch
from rlpipe.errors import InputError, about
from rlpipe.learners.options import OptimizerOptions
from rlpipe.system.ranks import Ranks

P = ParamSpec("P")
R = TypeVar("R")
Loss = Callable[P, tuple[Tensor, R]]  # a scalar to minimise, and whatever else its caller wants

_EXECUTION = ("fused", "foreach", "capturable")  # how an optimiser runs, which may change between a save and a resume


class GradientStep(Generic[P, R]):
    """Forward, backward, the mean over ranks, the bound on the gradient's norm, and the optimiser."""

    def __init__(
        self, loss: Loss[P, R], optimizer: Optimizer, ranks: Ranks, compile: bool, max_norm: float | None = None
    ) -> None:
        self._optimizer, self._ranks, self._compile, self._max_norm = optimizer, ranks, compile, max_norm
        self._parameters = [parameter for group in optimizer.param_groups for parameter in group["params"]]
        self._loss = compiled(loss, self._parameters[0].device) if compile else loss
        self._descend = torch.compile(_descend, dynamic=False) if compile else _descend

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> tuple[R, Tensor]:
        """Returns the rest of what `loss` gave, and the gradient's norm before it was bounded."""
        self._optimizer.zero_grad()
        loss, rest = self._loss(*args, **kwargs)
        loss.backward()
        reached = [parameter for parameter in self._parameters if parameter.grad is not None]
        self._ranks.average(parameter.grad for parameter in reached)
        return rest, self._descend(self._optimizer, reached, self._max_norm)

    def forget_gradients(self) -> None:
        self._optimizer.zero_grad()

    def set_rate(self, rate: float) -> None:
        for group in self._optimizer.param_groups:
            group["lr"] = torch.tensor(rate) if self._compile else rate  # a float would recompile as it changed

    def state_dict(self) -> dict[str, Any]:
        return self._optimizer.state_dict()

    def load_state_dict(self, state: dict[str, Any]) -> None:
        groups = zip(state["param_groups"], self._optimizer.param_groups, strict=True)
        merged = [saved | {key: own[key] for key in _EXECUTION if key in own} for saved, own in groups]
        self._optimizer.load_state_dict(state | {"param_groups": merged})


def make_optimizer(parameters: Iterable[nn.Parameter], options: OptimizerOptions, compile: bool = False) -> Optimizer:
    trained = [parameter for parameter in parameters if parameter.requires_grad]
    fuses = plugins.find("optimizer", options.optimizer.type) in (torch.optim.Adam, torch.optim.AdamW)
    fused = {"fused": True} if fuses and not compile and not trained[0].is_meta else {}
    optimizer: Optimizer = components.construct("optimizer", options.optimizer, trained, lr=options.lr, **fused)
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


def compiled(function: Callable[P, R], device: torch.device) -> Callable[P, R]:
    graph = torch.compile(function, dynamic=False, mode="reduce-overhead" if device.type == "cuda" else None)

    @functools.wraps(function)
    def call(*args: P.args, **kwargs: P.kwargs) -> R:
        torch.compiler.cudagraph_mark_step_begin()
        return _cloned(graph(*args, **kwargs))  # a CUDA graph writes each call's results over the last call's

    return call


def mean_metrics(steps: Sequence[Batch]) -> Batch:
    """Each metric's mean over some gradient steps."""
    return {key: torch.stack([step[key] for step in steps]).mean() for key in steps[0]}


def _descend(optimizer: Optimizer, parameters: list[Any], max_norm: float | None) -> Tensor:
    norm = nn.utils.get_total_norm([parameter.grad for parameter in parameters])
    if max_norm:
        nn.utils.clip_grads_with_norm_(parameters, max_norm, norm)
    optimizer.step()
    return norm


def _cloned(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _cloned(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return getattr(value, "_make", type(value))(map(_cloned, value))
    return value.clone() if isinstance(value, Tensor) else value
