"""Writes a report: tables, figures, and one page that shows them all."""

import tempfile
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Literal, NamedTuple

from rlpipe import tables
from rlpipe.comparison.study import Study
from rlpipe.comparison.verdicts import verdicts
from rlpipe.config.commands import PlotOptions
from rlpipe.errors import InputError
from rlpipe.plots.learning_curves import draw_curves
from rlpipe.reports import charts, summaries
from rlpipe.reports.caveats import caveats
from rlpipe.reports.diagnostics import draw_diagnostics
from rlpipe.reports.methods import Methods
from rlpipe.reports.page import CELLS, FIGURES, Contents, render_page, summary_coverage
from rlpipe.reports.paragraph import methods_paragraphs
from rlpipe.reports.robustness import measure_robustness
from rlpipe.reports.sweeps import draw_sweeps
from rlpipe.rundir.files import write_atomically, writing
from rlpipe.rundir.outputs import Outputs
from rlpipe.sources.run import Run
from rlpipe.system.aside import done_aside

_OPTIONAL = (
    "verdicts.tex",
    "settings.md",
    "settings.tex",
    "robustness.csv",
    "robustness.tex",
    *(f"{name}.{kind}" for name in FIGURES for kind in ("png", "pdf")),
)


class WrittenReport(NamedTuple):
    page: Path
    summary: str  # the main tables, as text
    caveats: list[str]


def write_report(study: Study, out: Path, captions: bool = True) -> WrittenReport:
    """Makes the report aside, and puts it into `out` only if that replaces nothing of the user's."""
    with tempfile.TemporaryDirectory(prefix="rlpipe-") as scratch:
        report = _make_report(study, Path(scratch), captions)
        files = {path.name: path.read_bytes() for path in sorted(Path(scratch).iterdir())}
    outputs = Outputs(out)
    with writing(out):
        if taken := [name for name, data in files.items() if not outputs.is_free(name, data)]:
            raise InputError(
                f"{out} holds {', '.join(taken)}, which rlpipe did not write or which you have edited since. "
                "Move what you want to keep, or choose another folder with -o."
            )
        outputs.claim(files)
        for path in outputs.own(set(_OPTIONAL) - files.keys()):  # an earlier report's must not pass for this one's
            path.unlink()
    for name, data in files.items():
        write_atomically(out / name, data)
    return report._replace(page=out / report.page.name)


def _make_report(study: Study, out: Path, captions: bool) -> WrittenReport:
    paths = {name: charts.Target([out / f"{name}.png", out / f"{name}.pdf"], captions) for name in FIGURES}
    methods = Methods(study)
    with done_aside(lambda: _draw_curves_and_profiles(study, paths)) as finish_drawing:  # half of all the work
        contents = _write_tables_and_charts(study, methods, out, paths)
        finish_drawing()
    contents = contents._replace(figures=[name for name in FIGURES if paths[name].paths[0].exists()])
    page = out / "index.html"
    write_atomically(page, render_page(study, methods, contents))

    lines = [f"{verdict}\n" for verdict in contents.verdicts]
    main_table = contents.overview if len(contents.overview[0]) > 1 else contents.games
    lines += [tables.as_text(main_table), summary_coverage(study), *study.assumed]
    if contents.robustness:
        lines.append(f"\nShare of the score that is kept:\n{tables.as_text(contents.kept)}")
    return WrittenReport(page, "\n".join(filter(None, lines)), contents.caveats)


def _draw_curves_and_profiles(study: Study, paths: Mapping[str, charts.Target]) -> None:
    # An interval from a screen's one or two seeds would cover the band of the stored runs.
    band: Literal["range", "ci"] = "range" if any(run.is_stored for run in study.runs) else "ci"
    options = PlotOptions(captions=paths["curves"].captions, band=band)
    draw_curves([_cut(run, study.steps) for run in study.runs], paths["curves"].paths, options, study.places)
    if study.rated:
        charts.draw_iqm_curves(study, paths["iqm"])
        charts.draw_profiles(study, paths["profiles"])


def _write_tables_and_charts(study: Study, methods: Methods, out: Path, paths: Mapping[str, charts.Target]) -> Contents:
    judged = verdicts(study)
    summary, extra = summaries.estimate(study)
    robustness = measure_robustness(study)
    games, overview = summaries.game_table(study), summaries.overview(study, {**summary, **extra})
    warnings = [*caveats(study), *methods.caveats()]
    if robustness:
        warnings += robustness.caveats
    robustness = robustness if robustness and robustness.kept else None
    kept = summaries.robustness_table(robustness) if robustness else []

    legend = f"{study.definition} {CELLS}"
    files = {
        "verdicts.csv": summaries.verdicts_csv(judged),
        "summary.csv": summaries.estimates_csv(study, summary),
        "comparisons.csv": summaries.estimates_csv(study, extra),
        "scores.csv": summaries.scores_csv(study),
        "games.md": f"{tables.as_markdown(games)}\n{legend}\n",
        "games.tex": _comment(legend, *warnings) + tables.as_latex(games, summaries.transposed(overview)[1:]),
    }
    paragraphs = methods_paragraphs(study, judged)
    files["methods.txt"] = "\n\n".join(paragraphs) + "\n"
    files["methods.tex"] = tables.as_latex_paragraphs(paragraphs)
    if judged:
        files["verdicts.tex"] = _comment() + tables.as_latex(summaries.verdicts_table(judged))
    if sections := methods.settings:
        files["settings.md"] = "\n".join(map(tables.as_markdown, sections))
        files["settings.tex"] = "".join(tables.as_latex_list(*part) for part in methods.appendix())
    if robustness:
        files["robustness.csv"] = summaries.robustness_csv(robustness)
        files["robustness.tex"] = _comment(robustness.definition) + tables.as_latex(kept)
    for name, text in files.items():
        write_atomically(out / name, text)

    if with_changes := [verdict for verdict in judged if verdict.changes]:
        charts.draw_changes(study, with_changes, paths["differences"])
        draw_sweeps(study, with_changes, paths["sweep"])
    if study.rated:
        charts.draw_aggregates(study, summary, paths["aggregates"])
    if extra.get("improvement"):
        charts.draw_improvement(study, extra["improvement"], paths["improvement"])
    if robustness:
        charts.draw_robustness(study, robustness, paths["robustness"])
        charts.draw_strengths(study, robustness, paths["strengths"])
    draw_diagnostics(study, paths["diagnostics"])
    return Contents(warnings, overview, games, [], list(files), robustness, kept, judged, paragraphs)


def _comment(*sentences: str) -> str:
    lines = ["Needs \\usepackage{booktabs}, and graphicx to fit the line.", *sentences]
    return "".join(f"% {' '.join(line.replace('±', '+-').split())}\n" for line in lines)


def _cut(run: Run, steps: int | None) -> Run:
    if steps is None or run.is_mean or run.citation:
        return run
    kept = run.episodes["step"] <= steps
    return replace(run, episodes={name: column[kept] for name, column in run.episodes.items()}, end=min(run.end, steps))
