"""The one gradient step."""

import inspect
from collections.abc import Callable, Iterable, Sequence
from typing import Any, Generic

import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from rlpipe import plugins
from rlpipe.config import components
from rlpipe.data.batch import Batch
from rlpipe.errors import InputError, about
from rlpipe.learners.options import OptimizerOptions
from rlpipe.system.graphs import Graphs, P
from rlpipe.system.ranks import Ranks

_Metrics = tuple[list[str], Iterable[Tensor]]  # names and values
Loss = Callable[P, tuple[Tensor, Batch]]  # a scalar to minimise, and scalars to log

_EXECUTION = ("fused", "foreach", "capturable")  # how an optimiser runs, which may change between a save and a resume


class GradientStep(Generic[P]):
    """Forward, backward, the mean over ranks, the bound on the gradient's norm, and the optimiser."""

    def __init__(
        self, loss: Loss[P], optimizer: Optimizer, ranks: Ranks, graphs: Graphs, max_norm: float | None = None
    ) -> None:
        self._loss, self._optimizer, self._ranks, self._graphs = loss, optimizer, ranks, graphs
        self._max_norm = max_norm
        self._parameters = [parameter for group in optimizer.param_groups for parameter in group["params"]]
        self._bare_step = inspect.unwrap(type(optimizer).step)  # torch's wrappers would break a graph
        self._step = graphs.compile("a gradient step", self._traceable, otherwise=self._plain)
        for parameter in self._parameters if graphs.enabled else ():
            parameter.grad = torch.zeros_like(parameter)
            graphs.pin(parameter.grad)
        graphs.pin(optimizer.state)  # Dynamo does so only for torch's own optimisers

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> Batch:
        """Returns the loss's metrics, and as `grad_norm` the gradient's norm before it was bounded."""
        return dict(zip(*self._step(*args, **kwargs), strict=True))

    def forget_gradients(self) -> None:
        self._optimizer.zero_grad()

    def set_rate(self, rate: float) -> None:
        # In a graph, Adam divides by the rate.
        held = self._graphs.number("lr", max(rate, 1e-20) if self._graphs.enabled else rate)
        for group in self._optimizer.param_groups:
            group["lr"] = held

    def state_dict(self) -> dict[str, Any]:
        return self._optimizer.state_dict()

    def load_state_dict(self, state: dict[str, Any]) -> None:
        groups = zip(state["param_groups"], self._optimizer.param_groups, strict=True)
        merged = [saved | {key: own[key] for key in _EXECUTION if key in own} for saved, own in groups]
        self._optimizer.load_state_dict(state | {"param_groups": merged})
        lay_out_like_parameters(self._optimizer)
        self._graphs.pin(self._optimizer.state)

    def _plain(self, *args: P.args, **kwargs: P.kwargs) -> _Metrics:
        self._optimizer.zero_grad()
        loss, metrics = self._loss(*args, **kwargs)
        loss.backward()
        norm = self._bound([parameter for parameter in self._parameters if parameter.grad is not None])
        for group in self._optimizer.param_groups:
            group["lr"] = float(group["lr"])  # outside a graph, optimisers refuse a rate on the device
        self._optimizer.step()
        return [*metrics, "grad_norm"], [*metrics.values(), norm]

    def _traceable(self, *args: P.args, **kwargs: P.kwargs) -> _Metrics:
        """The same, with gradients that stay at one address, and metrics that leave the graph in one copy."""
        loss, metrics = self._loss(*args, **kwargs)
        gradients = torch.autograd.grad(loss, self._parameters)
        with torch.no_grad():
            torch._foreach_copy_([parameter.grad for parameter in self._parameters], gradients)
            norm = self._bound(self._parameters)
            self._bare_step(self._optimizer)
        return [*metrics, "grad_norm"], torch.stack([*metrics.values(), norm])

    def _bound(self, parameters: list[Any]) -> Tensor:
        self._ranks.average([parameter.grad for parameter in parameters])
        norm = nn.utils.get_total_norm([parameter.grad for parameter in parameters])
        if self._max_norm:
            nn.utils.clip_grads_with_norm_(parameters, self._max_norm, norm)
        return norm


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


def lay_out_like_parameters(optimizer: Optimizer) -> None:
    """Fused optimisers walk a weight and its state in the order of memory, and loaded state keeps its stored order."""
    for parameter, state in optimizer.state.items():
        for name, value in state.items() if isinstance(state, dict) else ():
            if isinstance(value, Tensor) and value.ndim == 4 and value.shape == parameter.shape:
                state[name] = torch.empty_like(parameter, dtype=value.dtype).copy_(value)


def mean_metrics(steps: Sequence[Batch]) -> Batch:
    """Each metric's mean over some gradient steps."""
    return {key: torch.stack([step[key] for step in steps]).mean() for key in steps[0]}
