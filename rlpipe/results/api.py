"""`rlpipe plot` and `rlpipe report`, as functions."""

import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any, Literal

from matplotlib.figure import Figure
from pydantic import Field

from rlpipe.config.validation import Count, Settings, validate
from rlpipe.errors import as_path, warn
from rlpipe.results.figures import Look
from rlpipe.results.plot import Options, draw_curves
from rlpipe.results.pooling import split_unlike
from rlpipe.results.report.study import Study, StudyOptions
from rlpipe.results.report.write import write_report
from rlpipe.results.sources.facts import FACTS, assumptions
from rlpipe.results.sources.load import doubts, home_of, read_given

Source = str | os.PathLike[str]
Inches = Annotated[float, Field(ge=0.5, le=100)]


class _Plot(Settings):
    x: Literal["steps", "frames", "time"] = "steps"
    y: str | Annotated[list[str], Field(min_length=1)] = "score"
    window: Count | None = None
    band: Literal["ci", "std", "sem", "range"] = "ci"
    normalize: bool = False
    references: Literal["near", "always", "never"] = "near"
    variants: list[str] | dict[str, str] = Field(default_factory=list)
    columns: Count | None = None
    xlim: tuple[float | None, float | None] | None = None
    ylim: tuple[float | None, float | None] | None = None
    size: tuple[Inches, Inches] | None = None
    font_size: Annotated[float, Field(ge=1, le=100)] | None = None
    title: str | None = None
    style: str | Path | None = None
    captions: bool = True


class _Report(StudyOptions):
    captions: bool = True


def plot(*sources: Source, output: Source | Sequence[Source] = (), **options: Any) -> Figure:
    """Draws what `rlpipe plot` draws, and returns the figure. It is saved only to any `output`.

    The options are the command's flags, with `y` for the metrics, and `variants` as names or a dict of labels.
    """
    facts = {fact: options.pop(fact, None) for fact in FACTS}
    given = dict(validate(_Plot, options))
    look = Look(
        given.pop("size"),
        given.pop("font_size"),
        given.pop("title"),
        (style := given.pop("style")) and str(style),
        given.pop("captions"),
    )
    metrics, variants = given.pop("y"), given.pop("variants")
    variants = [f"{name}={label}" for name, label in variants.items()] if isinstance(variants, Mapping) else variants
    paths = [as_path("output", each) for each in (output if isinstance(output, list | tuple) else [output])]
    runs = split_unlike(read_given(sources, **facts))
    _tell([*doubts(runs), *assumptions(runs)])
    return draw_curves(
        runs,
        paths,
        Options(**given, metrics=[metrics] if isinstance(metrics, str) else metrics, variants=variants, look=look),
    )


def report(*sources: Source, out: Source | None = None, **options: Any) -> Path:
    """Writes what `rlpipe report` writes, and returns the page. The options are the command's flags."""
    facts = {fact: options.pop(fact, None) for fact in FACTS}
    given = dict(validate(_Report, options))
    captions = given.pop("captions")
    study = Study(read_given(sources, **facts), **given)
    page, _, caveats = write_report(
        study, home_of(sources[0]) / "report" if out is None else as_path("out", out), captions
    )
    _tell([*caveats, *study.assumed])
    return page


def _tell(sentences: Iterable[str]) -> None:
    for sentence in sentences:
        warn(sentence)
