"""A report's estimates, and the tables that show them."""

from collections.abc import Mapping, Sequence

import numpy as np

from rlpipe.results.figures import game_title
from rlpipe.results.human import normalize, reference_scores
from rlpipe.results.report import charts
from rlpipe.results.report.robustness import Robustness
from rlpipe.results.report.study import Study
from rlpipe.results.report.tables import Best, Rows, as_csv
from rlpipe.results.statistics import AGGREGATES, ATARI_5, Estimate, atari_5, bootstrap, improvement, iqm_of_means

Estimates = Mapping[str, Mapping[str, Estimate]]  # by metric, then by variant

_TITLES = charts.TITLES | {"iqm_of_means": "IQM of means", "atari_5": "Atari-5", "improvement": "P(improvement)"}


def estimate(study: Study) -> tuple[Estimates, Estimates]:
    """The four aggregates, and whichever of the other metrics apply. A table of means has NaN for its intervals."""
    scores = {variant: study.normalized(variant) for variant in study.variants} if study.rated else {}
    summary = {name: {key: bootstrap(each, scores[key]) for key in scores} for name, each in AGGREGATES.items()}
    five = [variant for variant in study.variants if all((variant, game) in study.cells for game in ATARI_5)]
    extra = {"iqm_of_means": {key: bootstrap(iqm_of_means, scores[key]) for key in scores if study.means}}
    extra["atari_5"] = {variant: bootstrap(atari_5, study.normalized(variant, ATARI_5)) for variant in five}
    if study.baseline is not None and study.common:
        raw = {variant: [study.raw(variant, game) for game in study.common] for variant in study.variants}
        baseline = raw.pop(study.baseline)
        extra["improvement"] = {variant: bootstrap(improvement, own, baseline) for variant, own in raw.items()}
    for by_variant in (*summary.values(), *extra.values()):
        for variant in by_variant.keys() & study.means:
            by_variant[variant] = by_variant[variant]._replace(low=np.array(np.nan), high=np.array(np.nan))
    return summary if scores else {}, {name: found for name, found in extra.items() if found}


def estimates_csv(study: Study, estimates: Estimates) -> str:
    rows = [
        (variant, metric, *_numbers(by_variant[variant]))
        for variant in study.variants
        for metric, by_variant in estimates.items()
        if variant in by_variant
    ]
    return as_csv([("variant", "metric", "value", "low", "high"), *rows])


def robustness_csv(robustness: Robustness) -> str:
    rows = [
        (variant, condition, metric, *_numbers(each))
        for metric, table in (("iqm", robustness.scores), ("kept", robustness.kept))
        for condition, by_variant in table.items()
        for variant, each in by_variant.items()
        if not np.isnan(robustness.scores[condition][variant].value)
    ]
    return as_csv([("variant", "condition", "metric", "value", "low", "high"), *rows])


def scores_csv(study: Study) -> str:
    rows: list[tuple[object, ...]] = [("variant", "game", "seed", "step", "score", "human_normalized")]
    for run in study.runs:
        score = study.score(run)
        rated = round(normalize(run.game, score), 8) if run.game in reference_scores() else None
        rows.append((run.variant, run.game, run.seed, round(study.length(run)), round(score, 8), rated))
    return as_csv(rows)


def overview(study: Study, estimates: Estimates) -> Rows:
    """A row for each variant."""
    columns = [
        [_TITLES[metric], *_cells([each.get(name) for name in study.variants], -1 if metric == "optimality_gap" else 1)]
        for metric, each in estimates.items()
    ]
    return transposed([["Variant", *study.variants], *columns])


def robustness_table(robustness: Robustness) -> Rows:
    variants = list(next(iter(robustness.kept.values())))
    columns = [[name, *_cells(list(each.values()), style=".0%")] for name, each in robustness.kept.items()]
    trained = ["IQM as trained", *_cells(list(next(iter(robustness.scores.values())).values()))]
    return transposed([["Variant", *variants], trained, *columns])


def game_table(study: Study) -> Rows:
    rows = [["Game", *study.variants]]
    for game in study.games:
        scores = {variant: study.raw(variant, game) for variant in study.variants if (variant, game) in study.cells}
        digits = 1 if max(np.abs(each).max() for each in scores.values()) >= 1000 else 2
        cells, means = dict.fromkeys(study.variants, "-"), dict.fromkeys(study.variants, np.nan)
        for variant, each in scores.items():
            spread = f" ± {each.std(ddof=1):.{digits}f}" if len(each) > 1 else ""
            means[variant] = float(mean := f"{each.mean():.{digits}f}")
            cells[variant] = mean if variant in study.means else f"{mean}{spread} ({len(each)})"
        rows.append([game_title(game), *_with_best(list(cells.values()), list(means.values()))])
    return rows


def transposed(rows: Rows) -> Rows:
    return [list(column) for column in zip(*rows, strict=True)]


def _cells(estimates: Sequence[Estimate | None], sign: int = 1, style: str = ".3f") -> list[str]:
    cells, values = [], []
    for value, low, high in (np.full(3, np.nan) if each is None else each for each in estimates):
        # Resamples that all agree, as those of one seed do, show too few seeds and not certainty.
        interval = f" [{low:{style}}, {high:{style}}]" if low < high else ""
        cells.append("" if np.isnan(value) else f"{value:{style}}{interval}")
        values.append(sign * float(f"{value:{style}}".rstrip("%")))
    return _with_best(cells, values)


def _with_best(cells: list[str], values: list[float]) -> list[str]:
    """All that are printed as the largest value, unless there is nothing to compare it with."""
    known = [value for value in values if not np.isnan(value)]
    return [
        Best(cell) if len(known) > 1 and value == max(known) else cell
        for cell, value in zip(cells, values, strict=True)
    ]


def _numbers(each: Estimate) -> list[float | None]:
    return [None if np.isnan(number) else float(f"{number:.8g}") for number in each]
