"""Renders the page that shows a whole report."""

import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import jinja2
from markupsafe import Markup, escape

from rlpipe.comparison.study import Study
from rlpipe.errors import InputError
from rlpipe.formatting import counted
from rlpipe.plots.figures import game_title, suite_title
from rlpipe.reports.methods import Methods
from rlpipe.reports.robustness import Robustness
from rlpipe.reports.summaries import verdicts_table
from rlpipe.rundir.experiment_folder import ExperimentFolder
from rlpipe.tables import Best, Rows
from rlpipe.verdict import Verdict

FIGURES = {
    "differences": "The change on each game",
    "sweep": "The change against each swept number",
    "aggregates": "Aggregates",
    "improvement": "Probability of improvement",
    "robustness": "Robustness",
    "strengths": "Score against strength",
    "profiles": "Performance profiles",
    "iqm": "IQM against steps",
    "curves": "Learning curves",
    "diagnostics": "Inside the network",
}
CELLS = (
    "Cells are the mean ± standard deviation over seeds (and their number). "
    "Bold marks those that cannot be told from the best."
)


class Contents(NamedTuple):
    caveats: list[str]
    overview: Rows
    games: Rows
    figures: list[str]
    files: list[str]
    robustness: Robustness | None = None
    kept: Rows = ()
    verdicts: Sequence[Verdict] = ()
    paragraphs: Sequence[str] = ()


def render_page(study: Study, methods: Methods, contents: Contents) -> str:
    environment = jinja2.Environment(autoescape=True, trim_blocks=True, undefined=jinja2.StrictUndefined)
    environment.filters |= {"listed": _listed, "with_small_interval": _with_small_interval}
    environment.tests["best"] = lambda cell: isinstance(cell, Best)
    template = environment.from_string(Path(__file__).with_suffix(".html").read_text(encoding="utf-8"))
    texts: dict[str, object] = {"titles": FIGURES, "cells": CELLS, "summary_coverage": summary_coverage(study)}
    texts |= {"experiments": _experiments(study), "verdicts_table": verdicts_table(contents.verdicts)}
    return template.render(texts, study=study, methods=methods, contents=contents) + "\n"


def summary_coverage(study: Study) -> str:
    sentences = []
    if study.rated:
        sentences.append(f"Aggregates cover {_listed(study.rated)}.")
    if study.baseline is not None and study.common:
        games = "the same" if study.common == study.rated else _listed(study.common)
        sentences.append(f"P(improvement) covers {games}.")
    return " ".join(sentences)


def _experiments(study: Study) -> dict[str, str]:
    """Returns the description of each experiment that the runs are from, by its name."""
    descriptions = {}
    for home in dict.fromkeys(run.home for run in study.runs if run.home):
        with suppress(InputError):  # a report does not depend on it
            record = ExperimentFolder(home).read_record()
            descriptions[home.name] = record.description if record else ""
    return descriptions


def _listed(games: list[str]) -> str:
    return suite_title(games) or f"{counted(len(games), 'game')}: {', '.join(map(game_title, games))}"


def _with_small_interval(cell: str) -> Markup:
    text = str(escape(cell))  # on a Markup, `re.sub` would escape the tags that it adds
    return Markup(re.sub(r"(?<=[\d%] )\[[-+\d.%, ]+\]$", r"<small>\g<0></small>", text))
