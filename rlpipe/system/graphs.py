"""`compile: true`: a function as one graph, which on CUDA is replayed as one launch.

Dynamo traces it, and checks before each call that the Python state it read is unchanged. A graph that was captured
without that check would go on with a plugin's old attributes, and say nothing.
"""

import traceback
from collections.abc import Callable, Mapping
from typing import Any, Generic, NamedTuple, ParamSpec, TypeVar

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves, tree_map_only

P = ParamSpec("P")
R = TypeVar("R")
Number = TypeVar("Number", int, float)

_VERSIONS = 4  # of one function: two sizes of minibatch, each before and after an optimiser has made its state


class Refusal(NamedTuple):
    """Why some work is no graph. `frames` lead to a line that cannot be traced, and `changed` is state that moved."""

    work: str
    reason: str
    frames: list[traceback.FrameSummary]
    changed: str = ""


def refusal_of(work: str, error: Exception) -> Refusal:
    return Refusal(work, str(error).strip().partition("\n")[0], getattr(error, "real_stack", None) or [])


class Graphs:
    """Those of one run. Unless it is `enabled`, every method hands back what it was given."""

    def __init__(self, device: torch.device, enabled: bool) -> None:
        self.device, self.enabled = device, enabled
        self.refusals: list[Refusal] = []
        self._held: dict[str, Tensor] = {}

    def compile(self, work: str, function: Callable[P, R], otherwise: Callable[P, R] | None = None) -> Callable[P, R]:
        """If `function` cannot be one graph, that joins the `refusals`, and it, or `otherwise`, runs as it is."""
        otherwise = otherwise or function
        return _Graph(self, work, function, otherwise) if self.enabled else otherwise

    def pin(self, *values: Any) -> None:
        """Promises that the tensors among `values` stay where they are, so a graph may use them without a copy."""
        for value in tree_leaves(values) if self.enabled else ():
            if isinstance(value, Tensor):
                torch._dynamo.mark_static_address(value)

    def hold(self, values: Mapping[str, Tensor]) -> dict[str, Tensor]:
        """`values`, copied to where the last values of these names were."""
        if not self.enabled:
            return dict(values)
        for name, value in values.items():
            if name not in self._held:
                self._held[name] = torch.empty_like(value)
            self.pin(self._held[name].copy_(value))
        return {name: self._held[name] for name in values}

    def number(self, name: str, value: Number) -> Number:
        """As a tensor that is held, which computes like the number. A graph would keep the number itself for good."""
        return self.hold({name: torch.full((), value, device=self.device)})[name] if self.enabled else value  # type: ignore[return-value]


class _Graph(Generic[P, R]):
    def __init__(self, graphs: Graphs, work: str, function: Callable[P, R], otherwise: Callable[P, R]) -> None:
        self._graphs, self._work, self._function, self._otherwise = graphs, work, function, otherwise
        mode = "reduce-overhead" if graphs.device.type == "cuda" else None
        self._compiled: Callable[P, R] | None = torch.compile(function, fullgraph=True, dynamic=False, mode=mode)
        self._settings = torch._dynamo.config.patch(trace_autograd_ops=True, recompile_limit=_VERSIONS)

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R:
        if self._compiled:
            try:
                torch.compiler.cudagraph_mark_step_begin()
                with self._settings:
                    result = self._compiled(*args, **kwargs)
                return tree_map_only(Tensor, torch.clone, result)  # the next call reuses them
            except torch._dynamo.exc.FailOnRecompileLimitHit:
                failures = torch._dynamo.utils.guard_failures[getattr(self._function, "__code__", None)]
                changed = str(failures[-1]) if failures else ""
                self._refuse(Refusal(self._work, "it reads a Python value that keeps changing", [], changed))
            except torch._dynamo.exc.TorchDynamoException as error:  # nothing has run yet
                self._refuse(refusal_of(self._work, error))
        return self._otherwise(*args, **kwargs)

    def _refuse(self, refusal: Refusal) -> None:
        self._compiled = None
        self._graphs.refusals.append(refusal)
