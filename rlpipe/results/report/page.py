"""The page that shows a whole report."""

from html import escape
from typing import NamedTuple

from rlpipe.results.figures import game_title, suite_title
from rlpipe.results.report.methods import Methods
from rlpipe.results.report.robustness import Robustness
from rlpipe.results.report.study import Study
from rlpipe.results.report.tables import Rows, as_html
from rlpipe.results.statistics import RESAMPLES

FIGURES = {
    "aggregates": "Aggregates",
    "improvement": "Probability of improvement",
    "robustness": "Robustness",
    "profiles": "Performance profiles",
    "iqm": "IQM against steps",
    "curves": "Learning curves",
}
CELLS = "Cells are the mean ± standard deviation over seeds (and their number)."
SIGNATURE = "Each figure links to its PDF.</p></html>"  # ends every report's page
_STYLE = (
    "body{font:15px/1.5 system-ui,sans-serif;max-width:68em;margin:2em auto;padding:0 1em;color:#222}"
    "table{border-collapse:collapse}td,th{padding:.2em .7em;text-align:right;border-bottom:1px solid #ddd}"
    "td,small{white-space:nowrap}td:has(small){white-space:normal}td:first-child,th:first-child{text-align:left}.best{font-weight:bold}.wide{overflow-x:auto}"
    ".prose td,.prose th{text-align:left;white-space:normal;vertical-align:top}"
    "img{max-width:100%;zoom:.48}.caveats{background:#fff4e0;padding:.6em 2em;overflow-wrap:anywhere}"
)


class Contents(NamedTuple):
    caveats: list[str]
    overview: Rows
    games: Rows
    figures: list[str]
    files: list[str]
    robustness: Robustness | None = None
    kept: Rows = ()


def render_page(study: Study, methods: Methods, contents: Contents) -> str:
    definitions = (
        f"{study.definition} A human-normalised score is (score - random) / (human - random), so 1 is human. "
        f"Aggregates cover the {len(study.rated)} game(s) that every variant has and that have a human score. "
        f"Brackets, bars and bands on aggregates are 95% intervals from {RESAMPLES:,} bootstrap resamples of the "
        "seeds within each game (Agarwal et al. 2021). The best value is in bold, however wide its interval."
    )
    parts = [
        '<!doctype html>\n<html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width">'
    ]
    parts += [f"<title>Report</title><style>{_STYLE}</style>", "<h1>Report</h1>", _paragraph(definitions)]
    if notes := [*contents.caveats, *study.assumed]:
        parts += ['<ul class="caveats">', *(f"<li>{escape(note)}</li>" for note in notes), "</ul>"]
    if len(contents.overview[0]) > 1:
        parts += ["<h2>Summary</h2>", as_html(contents.overview), _paragraph(summary_coverage(study))]
    for name in contents.figures:
        robustness = contents.robustness if name == "robustness" else None
        games = robustness.games if robustness else study.coverage(name)
        parts += [f"<h2>{FIGURES[name]}</h2>", _paragraph(f"Covers {_listed(games)}.")]
        if robustness:
            parts += [_paragraph(robustness.definition), *map(_paragraph, methods.conditions()), as_html(contents.kept)]
        parts.append(f'<p><a href="{name}.pdf"><img src="{name}.png" alt="{FIGURES[name]}"></a></p>')
    parts += ["<h2>Final scores</h2>", _paragraph(CELLS), as_html(contents.games)]
    parts += ["<h2>Variants</h2>", f"<div class=prose>{as_html(methods.table())}</div>"]
    parts += ["<h2>A methods paragraph to start from</h2>", _paragraph(methods.paragraph())]
    links = ", ".join(f'<a href="{name}">{name}</a>' for name in contents.files)
    return "\n".join([*parts, f"<p>Files: {links}. {SIGNATURE}\n"])


def summary_coverage(study: Study) -> str:
    sentences = [f"Aggregates cover {_listed(study.rated)}."] * bool(study.rated)
    if study.baseline is not None and study.common:
        sentences.append(
            f"P(improvement) covers {'the same' if study.common == study.rated else _listed(study.common)}."
        )
    return " ".join(sentences)


def _paragraph(text: str) -> str:
    return f"<p>{escape(text, quote=False)}</p>"


def _listed(games: list[str]) -> str:
    return suite_title(games) or f"{len(games)} game{'s' * (len(games) > 1)}: {', '.join(map(game_title, games))}"
