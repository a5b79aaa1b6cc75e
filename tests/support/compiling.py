"""`torch.compile` through Dynamo and AOTAutograd. benchmarks/compiled.py adds Inductor, whose builds take minutes."""

from contextlib import contextmanager
from unittest import mock

import torch


@contextmanager
def compiling():
    """Yields the code of each graph. Compiling twice is an error, and so is a break, except in an optimiser."""
    graphs, compile_ = [], torch.compile

    def backend(graph, inputs):
        graphs.append(graph.code)
        return torch._dynamo.lookup_backend("aot_eager")(graph, inputs)

    def strictly(function, **options):
        return compile_(function, backend=backend, fullgraph=function.__name__ != "_descend", **options)

    torch.compiler.reset()
    with mock.patch("torch.compile", strictly), torch._dynamo.config.patch(error_on_recompile=True):
        yield graphs
