"""Implements `compile: true`: each acting step and each gradient step becomes one graph, which CUDA replays as one
launch.

Dynamo traces a step, and checks before each call that the Python state it read is unchanged. A graph that was captured
without that check would go on with a plugin's old attributes, and say nothing.
"""

import inspect
import traceback
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, Generic, NamedTuple, ParamSpec, TypeVar

import torch
from torch import Generator, Tensor, nn
from torch.utils._pytree import tree_leaves, tree_map_only

from rlpipe.buffer.batch import Batch
from rlpipe.buffer.ring import Rollout
from rlpipe.learners.base import BuiltInLearner, Task
from rlpipe.learners.options import OptimizerOptions
from rlpipe.learners.step import GradientStep, Loss, make_optimizer

if TYPE_CHECKING:
    from rlpipe.train.collector import Collector

P = ParamSpec("P")
R = TypeVar("R")

_VERSIONS = 4  # of one function: two sizes of minibatch, each before and after an optimiser has made its state


class CompileError(NamedTuple):
    """Says why some `work` is no graph, in torch's words. `frames` lead to the line that it could not trace, if any."""

    work: str
    reason: str
    frames: list[traceback.FrameSummary]

    @classmethod
    def of(cls, work: str, error: BaseException) -> "CompileError":
        return cls(work, str(error).strip().partition("\n")[0], getattr(error, "real_stack", None) or [])


@dataclass(frozen=True)
class CompiledTask(Task):
    """Hands a learner graphs where a plain `Task` hands it functions. What could not be compiled is in `errors`."""

    errors: list[CompileError] = field(default_factory=list)

    def compiled(self, function: Callable[P, R]) -> Callable[P, R]:
        return _Graph(self, getattr(function, "__name__", "a function"), function, function)

    def gradient_step(
        self, loss: Loss[P], parameters: Iterable[nn.Parameter], options: OptimizerOptions
    ) -> GradientStep[P]:
        optimizer = make_optimizer(self.trainable(parameters), options, fused=False)
        return _CompiledGradientStep(self, loss, optimizer, options.max_grad_norm)


def compile_acting(collector: "Collector") -> None:
    """Makes a graph of the collector's acting step, if the run is compiled and its learner acts as the built-ins do."""
    learner, task = collector.learner, collector.learner.task
    if not isinstance(task, CompiledTask):
        return
    _pin(collector.buffer.tensors, collector.state, collector.no_bonus)
    _pin(collector.filtering.states, collector.filtering.changed)
    _pin(learner.chain.clock.step, learner.chain.clock.fraction)
    _pin([stage.initial_state for stage in learner.chain.filters])
    _pin([getattr(helper, "tensors", None) for helper in learner.declared_state().values()])
    if not isinstance(learner, BuiltInLearner) or type(learner).act is not BuiltInLearner.act:
        return

    def store_and_decide(lanes: slice, arrived: Batch, noise: Tensor | None) -> Tensor:
        collector.store(lanes, arrived)
        return collector.keep(lanes, learner.decide(collector.current(lanes), noise))

    graph, uncompiled = _Graph(task, "an acting step", store_and_decide, store_and_decide), collector.act

    def act(lanes: slice, arrived: Batch, generator: Generator, greedy: bool) -> Tensor:
        if not arrived:  # a rollout's first step has nothing to store
            return uncompiled(lanes, arrived, generator, greedy)
        _pin(arrived)
        time = collector.buffer.cursor[lanes] + 1
        torch.compiler.cudagraph_mark_step_begin()
        action = graph(lanes, arrived, learner.draw_noise(len(time), generator, greedy))
        collector.buffer.cursor[lanes] = time  # a graph moves only the device's side of the buffer
        return action

    collector.act = act  # type: ignore[method-assign]


class _CompiledGradientStep(GradientStep[P]):
    """Keeps the gradients, the learning rate and the rollout's tensors at fixed addresses, where a graph finds them."""

    def __init__(
        self, task: CompiledTask, loss: Loss[P], optimizer: torch.optim.Optimizer, max_norm: float | None
    ) -> None:
        super().__init__(loss, optimizer, task.ranks, max_norm)
        self._device = task.device
        self._bare_step = inspect.unwrap(type(optimizer).step)  # torch's wrappers would break a graph
        self._graph = _Graph(task, "a gradient step", self._traceable, self._uncompiled)
        self._held: dict[object, Tensor] = {}
        self._sources: dict[object, Tensor | float] = {}
        for parameter in self._parameters:
            parameter.grad = torch.zeros_like(parameter)
        _pin([parameter.grad for parameter in self._parameters], optimizer.state)

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> Batch:
        staged = [self._stage(position, argument) for position, argument in enumerate(args)]
        torch.compiler.cudagraph_mark_step_begin()
        names, values = self._graph(*staged, **kwargs)
        return dict(zip(names, values, strict=True))

    def set_lr(self, lr: float) -> None:
        for group in self._optimizer.param_groups:
            group["lr"] = self._hold("lr", max(lr, 1e-20))  # in a graph, Adam divides by it

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(state)
        _pin(self._optimizer.state)

    def _stage(self, position: int, argument: Any) -> Any:
        if isinstance(argument, Rollout):
            return replace(argument, start=self._hold(position, argument.start))  # type: ignore[arg-type]
        if isinstance(argument, dict):
            return {
                key: self._hold((position, key), value) if isinstance(value, Tensor) else value
                for key, value in argument.items()
            }
        return argument

    def _hold(self, name: object, value: Tensor | float) -> Tensor:
        """Copies a value to where the last of that name was. A graph would keep a plain number for good."""
        if self._sources.get(name) is not value:
            self._sources[name] = value
            tensor = value if isinstance(value, Tensor) else torch.full((), value, device=self._device)
            if name not in self._held or self._held[name].shape != tensor.shape:
                self._held[name] = torch.empty_like(tensor)
                _pin(self._held[name])
            self._held[name].copy_(tensor)
        return self._held[name]

    def _traceable(self, *args: Any, **kwargs: Any) -> tuple[list[str], Iterable[Tensor]]:
        """Takes the step. Its metrics leave the graph in one tensor, and so in one copy."""
        loss, metrics = self._loss(*args, **kwargs)
        gradients = torch.autograd.grad(loss, self._parameters)
        with torch.no_grad():
            torch._foreach_copy_([parameter.grad for parameter in self._parameters], gradients)
            norm = self._average_and_clip(self._parameters)
            self._bare_step(self._optimizer)
        return [*metrics, "grad_norm"], torch.stack([*metrics.values(), norm])

    def _uncompiled(self, *args: Any, **kwargs: Any) -> tuple[list[str], Iterable[Tensor]]:
        for group in self._optimizer.param_groups:
            group["lr"] = float(group["lr"])  # outside a graph, optimisers refuse a learning rate on the device
        metrics = super().__call__(*args, **kwargs)
        return list(metrics), metrics.values()


class _Graph(Generic[P, R]):
    """Runs `function` as one graph. If torch cannot make that, the task gets the error, and `otherwise` runs."""

    def __init__(self, task: CompiledTask, work: str, function: Callable[P, R], otherwise: Callable[P, R]) -> None:
        self._errors, self._work, self._function, self._otherwise = task.errors, work, function, otherwise
        mode = "reduce-overhead" if task.device.type == "cuda" else None
        self._compiled: Callable[P, R] | None = torch.compile(function, fullgraph=True, dynamic=False, mode=mode)
        self._settings = torch._dynamo.config.patch(trace_autograd_ops=True, recompile_limit=_VERSIONS)

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R:
        if self._compiled:
            try:
                with self._settings, _without_python_generators():
                    result = self._compiled(*args, **kwargs)
                return tree_map_only(Tensor, torch.clone, result)  # the next call reuses them
            except torch._dynamo.exc.FailOnRecompileLimitHit:
                self._errors.append(CompileError(self._work, self._what_changed(), []))
            except torch._dynamo.exc.TorchDynamoException as error:  # nothing has run yet
                self._errors.append(CompileError.of(self._work, error))
            self._compiled = None
        return self._otherwise(*args, **kwargs)

    def _what_changed(self) -> str:
        reason = "it reads a Python value that keeps changing"
        if failures := torch._dynamo.utils.guard_failures[getattr(self._function, "__code__", None)]:
            reason += f" ({str(failures[-1]).strip().splitlines()[0]})"
        return reason


@contextmanager
def _without_python_generators() -> Iterator[None]:
    """Has Dynamo refuse a `random.Random`. It would otherwise draw from a copy, and so the same at every step."""
    variable = torch._dynamo.variables.misc.RandomVariable
    before = vars(variable)["is_supported_random_obj"]
    variable.is_supported_random_obj = staticmethod(lambda value: False)  # type: ignore[method-assign, assignment]
    try:
        yield
    finally:
        variable.is_supported_random_obj = before  # type: ignore[method-assign]


def _pin(*values: Any) -> None:
    """Promises that the tensors among `values` stay where they are, so that a graph may use them without a copy."""
    for value in tree_leaves(values):
        if isinstance(value, Tensor):
            torch._dynamo.mark_static_address(value)
