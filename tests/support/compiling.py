"""`torch.compile` through Dynamo and AOTAutograd. `rlpipe gpu-check` adds Inductor, whose builds take minutes."""

from contextlib import contextmanager
from dataclasses import dataclass, field
from unittest import mock

import torch
from functorch.compile import make_boxed_func
from torch._dynamo.backends.common import aot_autograd
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes


@dataclass
class Graph:
    """What a CUDA graph would make of it. Inputs that are not static are copied in, and may not be written to."""

    code: str
    static: list[int]
    copied: list[int]
    written: list[int]
    addresses: set = field(default_factory=set)  # of the static inputs, in each call


class Launches(TorchDispatchMode):
    """Lists each operation that does work, and "graph" for each graph, with a "copy_in" for each of its `copied`."""

    def __init__(self):
        super().__init__()
        self.names = []

    @classmethod
    def ignore_compile_internals(cls):
        return True

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        if not function.is_view and function.namespace == "aten":
            self.names.append(function.__name__)
        return function(*args, **(kwargs or {}))


@contextmanager
def compiling():
    """Yields the graphs."""
    graphs, compile_ = [], torch.compile

    def compiler(module, inputs):
        facts = torch._guards.TracingContext.get().fw_metadata
        static = facts.static_input_indices
        written = [index for index, each in enumerate(facts.input_info) if each.mutates_data]
        graphs.append(graph := Graph(module.code, static, sorted({*range(len(inputs))} - {*static}), written))

        def run(*tensors):
            graph.addresses.add(tuple(tensors[index].data_ptr() for index in static))
            with _disable_current_modes() as modes:
                for launches in (mode for mode in modes if isinstance(mode, Launches)):
                    launches.names += ["copy_in"] * len(graph.copied) + ["graph"]
                return module(*tensors)

        return make_boxed_func(run)

    backend = aot_autograd(fw_compiler=compiler, keep_inference_input_mutations=True)
    torch.compiler.reset()
    with mock.patch("torch.compile", lambda function, **options: compile_(function, backend=backend, **options)):
        yield graphs
