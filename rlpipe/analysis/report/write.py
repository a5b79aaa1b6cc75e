"""Writing a report: tables, figures, and one page that shows them all."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from rlpipe.analysis.figures import game_title
from rlpipe.analysis.human import normalize, reference_scores
from rlpipe.analysis.plot import draw_curves
from rlpipe.analysis.report import charts, tables
from rlpipe.analysis.report.page import CELLS, FIGURES, render_page, summary_coverage
from rlpipe.analysis.report.study import Study
from rlpipe.analysis.sources.record import Run
from rlpipe.analysis.statistics import AGGREGATES, ATARI_5, Estimate, atari_5, bootstrap, improvement
from rlpipe.store.files import write_atomically

Estimates = Mapping[str, Mapping[str, Estimate]]  # by metric, then by variant

_TITLES = charts.TITLES | {"atari_5": "Atari-5", "improvement": "P(improvement)"}


def write_report(study: Study, out: Path) -> tuple[Path, str]:
    """Returns the page, and the main table as text."""
    summary, extra = _estimate(study)
    games, overview = _game_table(study), _overview(study, {**summary, **extra})
    write_atomically(out / "summary.csv", _estimates_csv(study, summary))
    write_atomically(out / "comparisons.csv", _estimates_csv(study, extra))
    write_atomically(out / "scores.csv", _scores_csv(study))
    write_atomically(out / "games.md", f"{tables.as_markdown(games)}\n{study.definition} {CELLS}\n")
    comment = f"% Needs \\usepackage{{booktabs}}. {study.definition} {CELLS}\n".replace("±", "+-")
    write_atomically(out / "games.tex", comment + tables.as_latex(games))

    paths = {name: [out / f"{name}.png", out / f"{name}.pdf"] for name in FIGURES}
    for path in (path for pair in paths.values() for path in pair):
        path.unlink(missing_ok=True)  # an earlier report's figure must not pass for this one's
    if study.rated:
        charts.draw_aggregates(study, summary, paths["aggregates"])
        charts.draw_profiles(study, paths["profiles"])
        charts.draw_iqm_curves(study, paths["iqm"])
    if "improvement" in extra:
        charts.draw_improvement(study, extra["improvement"], paths["improvement"])
    draw_curves([_cut(run, study.steps) for run in study.runs], paths["curves"], usual_window=study.last)

    drawn = [name for name in FIGURES if paths[name][0].exists()]
    write_atomically(page := out / "index.html", render_page(study, overview, games, drawn))
    lines = [tables.as_text(overview if len(overview[0]) > 1 else games), summary_coverage(study), *study.assumed]
    return page, "\n".join(filter(None, lines))


def _estimate(study: Study) -> tuple[Estimates, Estimates]:
    """The four aggregates, and whichever of Atari-5 and the probability of improvement apply."""
    scores = {variant: study.normalized(variant) for variant in study.variants} if study.rated else {}
    summary = {name: {key: bootstrap(each, scores[key]) for key in scores} for name, each in AGGREGATES.items()}
    five = [variant for variant in study.variants if all((variant, game) in study.cells for game in ATARI_5)]
    extra = {"atari_5": {variant: bootstrap(atari_5, study.normalized(variant, ATARI_5)) for variant in five}}
    if study.baseline is not None and study.common:
        raw = {
            variant: [study.raw(variant, game) for game in study.coverage("improvement")] for variant in study.variants
        }
        baseline = raw.pop(study.baseline)
        extra["improvement"] = {variant: bootstrap(improvement, own, baseline) for variant, own in raw.items()}
    return summary if scores else {}, {name: found for name, found in extra.items() if found}


def _estimates_csv(study: Study, estimates: Estimates) -> str:
    rows = [
        (variant, metric, *(float(f"{number:.8g}") for number in by_variant[variant]))
        for variant in study.variants
        for metric, by_variant in estimates.items()
        if variant in by_variant
    ]
    return tables.as_csv([("variant", "metric", "value", "low", "high"), *rows])


def _scores_csv(study: Study) -> str:
    rows: list[tuple[object, ...]] = [("variant", "game", "seed", "step", "score", "human_normalized")]
    for run in study.runs:
        score = study.score(run)
        rated = round(normalize(run.game, score), 8) if run.game in reference_scores() else None
        rows.append((run.variant, run.game, run.seed, round(study.length(run)), round(score, 8), rated))
    return tables.as_csv(rows)


def _overview(study: Study, estimates: Estimates) -> tables.Rows:
    def cell(estimate: Estimate | None) -> str:
        if estimate is None:
            return ""
        # Resamples that all agree, as those of one seed do, show too few seeds and not certainty.
        interval = f" [{estimate.low:.3f}, {estimate.high:.3f}]" if estimate.low < estimate.high else ""
        return f"{estimate.value:.3f}{interval}"

    rows = [[variant, *(cell(each.get(variant)) for each in estimates.values())] for variant in study.variants]
    return [["Variant", *(_TITLES[metric] for metric in estimates)], *rows]


def _game_table(study: Study) -> tables.Rows:
    large = {run.game for run in study.runs if abs(study.score(run)) >= 1000}

    def cell(variant: str, game: str) -> str:
        if (variant, game) not in study.cells:
            return "-"
        scores = study.raw(variant, game)
        digits = 1 if game in large else 2
        spread = f" ± {scores.std(ddof=1):.{digits}f}" if len(scores) > 1 else ""
        return f"{scores.mean():.{digits}f}{spread} ({len(scores)})"

    rows = [[game_title(game), *(cell(variant, game) for variant in study.variants)] for game in study.games]
    return [["Game", *study.variants], *rows]


def _cut(run: Run, steps: int | None) -> Run:
    if steps is None:
        return run
    kept = run.games["step"] <= steps
    return replace(run, games={name: column[kept] for name, column in run.games.items()}, end=min(run.end, steps))
