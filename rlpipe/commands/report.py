"""Implements `rlpipe report`."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from rlpipe.comparison.study import read_study
from rlpipe.config.commands import ReportOptions
from rlpipe.config.validation import validate
from rlpipe.errors import as_path, warn
from rlpipe.reports.write import write_report
from rlpipe.sources.load import home_of

Source = str | os.PathLike[str]


def report(*sources: Source, out: Source | None = None, **options: Any) -> Path:
    """Writes what `rlpipe report` writes, and returns the page. The options are the command's flags."""
    folder = None if out is None else as_path("out", out)
    page, _, assumed = report_results(sources, folder, validate(ReportOptions, options))
    for sentence in assumed:
        warn(sentence)
    return page


def report_results(sources: Sequence[Source], out: Path | None, options: ReportOptions) -> tuple[Path, str, list[str]]:
    """Returns the page, a summary for the terminal, and what was assumed in reading the sources."""
    study = read_study(sources, options)
    if options.variants:
        study = study.with_labels(options.variants)
    page, summary, caveats = write_report(study, out or home_of(sources[0]) / "report", options.captions)
    for caveat in caveats:
        warn(caveat)
    return page, summary, list(study.assumed)
