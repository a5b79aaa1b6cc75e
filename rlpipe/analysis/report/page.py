"""The page that shows a whole report."""

import html

from rlpipe.analysis.figures import game_title
from rlpipe.analysis.report import tables
from rlpipe.analysis.report.study import Study
from rlpipe.analysis.statistics import RESAMPLES

FIGURES = {
    "aggregates": "Aggregates",
    "improvement": "Probability of improvement",
    "profiles": "Performance profiles",
    "iqm": "IQM against steps",
    "curves": "Learning curves",
}
CELLS = "Cells are the mean ± standard deviation over seeds (and their number)."
_STYLE = (
    "body{font:15px/1.5 system-ui,sans-serif;max-width:60em;margin:2em auto;padding:0 1em;color:#222}"
    "table{border-collapse:collapse}td,th{padding:.2em .8em;text-align:right;border-bottom:1px solid #ddd}"
    "td:first-child,th:first-child{text-align:left}img{max-width:100%;zoom:.7}"
    ".caveats{background:#fff4e0;padding:.6em 2em}"
)


def render_page(study: Study, overview: tables.Rows, games: tables.Rows, figures: list[str]) -> str:
    method = (
        f"{study.definition} A human-normalised score is (score - random) / (human - random), so 1 is human. "
        f"Aggregates cover the {len(study.rated)} game(s) that every variant has and that have a human score. "
        f"Brackets, bars and bands on aggregates are 95% intervals from {RESAMPLES:,} bootstrap resamples of the "
        "seeds within each game (Agarwal et al. 2021)."
    )
    parts = [f'<!doctype html>\n<html lang="en"><meta charset="utf-8"><title>Report</title><style>{_STYLE}</style>']
    parts += ["<h1>Report</h1>", f"<p>{html.escape(method, quote=False)}</p>"]
    if notes := [*study.caveats, *study.assumed]:
        parts += ['<ul class="caveats">', *(f"<li>{html.escape(note)}</li>" for note in notes), "</ul>"]
    if len(overview[0]) > 1:
        parts += ["<h2>Summary</h2>", tables.as_html(overview), f"<p>{html.escape(summary_coverage(study))}</p>"]
    for name in figures:
        parts += [f"<h2>{FIGURES[name]}</h2>", f"<p>Covers {html.escape(_listed(study.coverage(name)))}.</p>"]
        parts.append(f'<a href="{name}.pdf"><img src="{name}.png" alt="{FIGURES[name]}"></a>')
    files = ("summary.csv", "comparisons.csv", "scores.csv", "games.md", "games.tex")
    parts += ["<h2>Final scores</h2>", f"<p>{CELLS}</p>", tables.as_html(games)]
    links = ", ".join(f'<a href="{name}">{name}</a>' for name in files)
    return "\n".join([*parts, f"<p>Files: {links}. Each figure links to its PDF.</p></html>\n"])


def summary_coverage(study: Study) -> str:
    sentences = [f"Aggregates cover {_listed(study.rated)}."] * bool(study.rated)
    if study.baseline is not None and study.common:
        sentences.append(
            f"P(improvement) covers {'the same' if study.common == study.rated else _listed(study.common)}."
        )
    return " ".join(sentences)


def _listed(games: list[str]) -> str:
    return f"{len(games)} game{'s' * (len(games) > 1)}: {', '.join(map(game_title, games))}"
