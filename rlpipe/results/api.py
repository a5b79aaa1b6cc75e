"""Defines `rlpipe.plot` and `rlpipe.report`."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure

from rlpipe.config.commands import PlotOptions, ReportOptions
from rlpipe.config.validation import validate
from rlpipe.errors import as_path, warn
from rlpipe.results.plot import draw_curves
from rlpipe.results.pooling import split_unlike
from rlpipe.results.report.write import write_report
from rlpipe.results.sources.facts import assumptions
from rlpipe.results.sources.load import home_of, read_sources, warnings_of
from rlpipe.results.study import read_study

Source = str | os.PathLike[str]


def plot(*sources: Source, output: Source | Sequence[Source] = (), **options: Any) -> Figure:
    """Draws what `rlpipe plot` draws, and returns the figure. It is saved only to any `output`.

    The options are the command's flags, with `y` for the metrics, and `variants` as names or a dict of labels.
    """
    chosen = validate(PlotOptions, options)
    outputs = output if isinstance(output, list | tuple) else [output]
    runs = split_unlike(read_sources(sources, chosen.statements()))
    for sentence in (*warnings_of(runs), *assumptions(runs)):
        warn(sentence)
    return draw_curves(runs, [as_path("output", each) for each in outputs], chosen)


def report(*sources: Source, out: Source | None = None, **options: Any) -> Path:
    """Writes what `rlpipe report` writes, and returns the page. The options are the command's flags."""
    chosen = validate(ReportOptions, options)
    study = read_study(sources, chosen)
    folder = home_of(sources[0]) / "report" if out is None else as_path("out", out)
    written = write_report(study, folder, chosen.captions)
    for sentence in (*written.caveats, *study.assumed):
        warn(sentence)
    return written.page
