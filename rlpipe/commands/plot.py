"""Implements `rlpipe plot`."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure

from rlpipe.comparison.pooling import split_unlike
from rlpipe.config.commands import PlotOptions
from rlpipe.config.validation import validate
from rlpipe.errors import as_path, warn
from rlpipe.plots.learning_curves import draw_curves
from rlpipe.sources.facts import assumptions
from rlpipe.sources.load import read_sources, warnings_of

Source = str | os.PathLike[str]


def plot(*sources: Source, output: Source | Sequence[Source] = (), **options: Any) -> Figure:
    """Draws what `rlpipe plot` draws, and returns the figure. It is saved only to any `output`.

    The options are the command's flags, with `y` for the metrics, and `variants` as names or a dict of labels.
    """
    chosen = validate(PlotOptions, options)
    outputs = output if isinstance(output, list | tuple) else [output]
    figure, assumed = plot_results(sources, [as_path("output", path) for path in outputs], chosen)
    for sentence in assumed:
        warn(sentence)
    return figure


def plot_results(sources: Sequence[Source], outputs: Sequence[Path], options: PlotOptions) -> tuple[Figure, list[str]]:
    """Returns the figure, and what was assumed in reading the sources."""
    runs = split_unlike(read_sources(sources, options.statements()))
    for warning in warnings_of(runs):
        warn(warning)
    return draw_curves(runs, outputs, options), list(assumptions(runs))
