"""The page that shows a whole report."""

from collections.abc import Sequence
from html import escape
from typing import NamedTuple

from rlpipe.results.figures import game_title, suite_title
from rlpipe.results.report.methods import Methods
from rlpipe.results.report.robustness import Robustness
from rlpipe.results.study import Study
from rlpipe.results.tables import Rows, as_html
from rlpipe.results.verdict import Verdict

FIGURES = {
    "differences": "The difference on each game",
    "aggregates": "Aggregates",
    "improvement": "Probability of improvement",
    "robustness": "Robustness",
    "profiles": "Performance profiles",
    "iqm": "IQM against steps",
    "curves": "Learning curves",
}
CELLS = (
    "Cells are the mean ± standard deviation over seeds (and their number). "
    "Bold marks those that cannot be told from the best."
)
_OF_VERDICTS = (
    "A variant is better or worse if the interval on its mean difference excludes 0, and equivalent if that includes 0 "
    "and lies within ±{margin:g}. The chance of any false better or worse is 5%, over all variants and all rounds."
)
SIGNATURE = "Each figure links to its PDF.</p></html>"  # ends every report's page
_STYLE = (
    "body{font:15px/1.5 system-ui,sans-serif;max-width:68em;margin:2em auto;padding:0 1em;color:#222}"
    "table{border-collapse:collapse}td,th{padding:.2em .7em;text-align:right;border-bottom:1px solid #ddd}"
    "td,small{white-space:nowrap}td:has(small){white-space:normal}td:first-child,th:first-child{text-align:left}.best{font-weight:bold}.wide{overflow-x:auto}"
    ".prose td,.prose th{text-align:left;white-space:normal;vertical-align:top}"
    ".settings table{table-layout:fixed;width:100%;margin-bottom:1.5em;overflow-wrap:anywhere}"
    ".verdict{border-left:.3em solid #999;padding:0 1em}.better{border-color:#009e73}.worse{border-color:#d55e00}"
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
    verdicts: Sequence[Verdict] = ()


def render_page(study: Study, methods: Methods, contents: Contents) -> str:
    definitions = (
        f"{study.definition} A human-normalised score is (score - random) / (human - random), so 1 is human. "
        f"Aggregates cover the {len(study.rated)} game(s) that every variant has and that have a human score. "
        "All brackets, bars and bands are 95% intervals that allow for the number of seeds. The aggregates follow "
        "Agarwal et al. 2021. Bold marks the values that cannot be told from the best."
    )
    parts = [
        '<!doctype html>\n<html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width">'
    ]
    parts += [f"<title>Report</title><style>{_STYLE}</style>", "<h1>Report</h1>"]
    if contents.verdicts:
        parts += ["<h2>Verdicts</h2>", *map(_verdict, contents.verdicts)]
        parts += [_image("differences")] if "differences" in contents.figures else []
        parts.append(_paragraph(_OF_VERDICTS.format(margin=study.margin)))
    parts.append(_paragraph(definitions))
    if notes := [*contents.caveats, *study.assumed]:
        parts += ['<ul class="caveats">', *(f"<li>{escape(note)}</li>" for note in notes), "</ul>"]
    if len(contents.overview[0]) > 1:
        parts += ["<h2>Summary</h2>", as_html(contents.overview), _paragraph(summary_coverage(study))]
    for name in (name for name in contents.figures if name != "differences"):
        robustness = contents.robustness if name == "robustness" else None
        games = robustness.games if robustness else study.coverage(name)
        parts += [f"<h2>{FIGURES[name]}</h2>", _paragraph(f"Covers {_listed(games)}.")]
        if robustness:
            parts += [_paragraph(robustness.definition), *map(_paragraph, methods.conditions()), as_html(contents.kept)]
        parts.append(_image(name))
    parts += ["<h2>Final scores</h2>", _paragraph(CELLS), as_html(contents.games)]
    parts += ["<h2>Variants</h2>", f"<div class=prose>{as_html(methods.table())}</div>"]
    if sections := methods.settings():
        parts += ["<h2>Settings</h2>", *(f'<div class="prose settings">{as_html(each)}</div>' for each in sections)]
    links = ", ".join(f'<a href="{name}">{name}</a>' for name in contents.files)
    return "\n".join([*parts, f"<p>Files: {links}. {SIGNATURE}\n"])


def summary_coverage(study: Study) -> str:
    sentences = [f"Aggregates cover {_listed(study.rated)}."] * bool(study.rated)
    if study.baseline is not None and study.common:
        sentences.append(
            f"P(improvement) covers {'the same' if study.common == study.rated else _listed(study.common)}."
        )
    return " ".join(sentences)


def _verdict(verdict: Verdict) -> str:
    details = "<br>".join(escape(line, quote=False).replace("   ", " &emsp; ") for line in verdict.details)
    return f'<p class="verdict {verdict.verdict}"><b>{escape(verdict.headline, quote=False)}</b><br>{details}</p>'


def _image(name: str) -> str:
    return f'<p><a href="{name}.pdf"><img src="{name}.png" alt="{FIGURES[name]}"></a></p>'


def _paragraph(text: str) -> str:
    return f"<p>{escape(text, quote=False)}</p>"


def _listed(games: list[str]) -> str:
    return suite_title(games) or f"{len(games)} game{'s' * (len(games) > 1)}: {', '.join(map(game_title, games))}"
