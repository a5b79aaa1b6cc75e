"""Computes a report's estimates, and the tables that show them."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial

import numpy as np

from rlpipe.comparison.study import Study
from rlpipe.plots.figures import game_title
from rlpipe.reports import charts
from rlpipe.reports.robustness import Robustness
from rlpipe.scores.human import normalize, reference_scores
from rlpipe.scores.statistics import (
    AGGREGATES,
    ATARI_5,
    atari_5,
    bootstrap,
    improvement,
    iqm_of_means,
    told_apart,
)
from rlpipe.tables import Best, Rows, as_csv
from rlpipe.verdict import Verdict
from rlpipe.verdict.decide import decide
from rlpipe.verdict.interval import Interval, Level, Scores
from rlpipe.verdict.result import signed_percent

Estimates = Mapping[str, Mapping[str, Interval]]  # by metric, then by variant

_TITLES = charts.TITLES | {"iqm_of_means": "IQM of means", "atari_5": "Atari-5", "improvement": "P(improvement)"}
_STATISTICS = AGGREGATES | {"iqm_of_means": iqm_of_means, "atari_5": atari_5}


def estimate(study: Study) -> tuple[Estimates, Estimates]:
    """Returns the four aggregates, and whichever of the other metrics apply.

    A table of means has NaN for its intervals.
    """
    scores = {variant: study.normalized(variant) for variant in study.variants} if study.rated else {}
    summary = {name: {key: study.aggregate(name, key) for key in scores} for name in AGGREGATES}
    five = [variant for variant in study.variants if all((variant, game) in study.cells for game in ATARI_5)]
    extra = {"iqm_of_means": {key: bootstrap(iqm_of_means, scores[key]) for key in scores if study.means}}
    extra["atari_5"] = {variant: bootstrap(atari_5, study.normalized(variant, ATARI_5)) for variant in five}
    if study.baseline is not None and study.common:
        raw = {variant: [study.raw(variant, game) for game in study.common] for variant in study.variants}
        baseline = raw.pop(study.baseline)
        extra["improvement"] = {variant: improvement(own, baseline) for variant, own in raw.items()}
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


def verdicts_csv(verdicts: Sequence[Verdict]) -> str:
    columns = ("variant", "baseline", "verdict", "difference", "low", "high", "seeds_needed", "seeds")
    changes = ("change", "change_low", "change_high")
    rows = [
        [
            *(getattr(verdict, name) for name in columns),
            len(verdict.games),
            " ".join(verdict.notes),
            *(getattr(verdict, name) for name in changes),
        ]
        for verdict in verdicts
    ]
    return as_csv([[*columns, "games", "notes", *changes], *rows])


def verdicts_table(verdicts: Sequence[Verdict]) -> Rows:
    rows = [["Variant", "Verdict", "Change [95% interval]", "Runs"]]
    for verdict in verdicts:
        change = "-" if verdict.change is None else signed_percent(verdict.change)
        if verdict.change_low is not None and verdict.change_high is not None:
            change += f" [{signed_percent(verdict.change_low)}, {signed_percent(verdict.change_high)}]"
        rows.append([verdict.variant, verdict.verdict, change, str(verdict.runs)])
    return rows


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
    """Returns a row for each variant."""
    columns = []
    for metric, by_variant in estimates.items():
        cells = {variant: format_estimate(each) for variant, each in by_variant.items()}
        if metric in _STATISTICS:
            scores = {variant: study.normalized(variant, ATARI_5 if metric == "atari_5" else None) for variant in cells}
            sign = -1 if metric == "optimality_gap" else 1
            values = {variant: sign * float(each.value) for variant, each in by_variant.items()}
            cells = _with_best(cells, values, scores, partial(told_apart, _STATISTICS[metric]))
        columns.append([_TITLES[metric], *(cells.get(variant, "") for variant in study.variants)])
    return transposed([["Variant", *study.variants], *columns])


def robustness_table(robustness: Robustness) -> Rows:
    variants = list(next(iter(robustness.kept.values())))
    columns = [
        [name, *(format_estimate(each, ".0%") for each in kept.values())] for name, kept in robustness.kept.items()
    ]
    trained = ["IQM as trained", *map(format_estimate, next(iter(robustness.scores.values())).values())]
    return transposed([["Variant", *variants], trained, *columns])


def game_table(study: Study) -> Rows:
    """Returns a row for each game. The last two columns are random and human play, if any game has those scores."""
    references = ["Random", "Human"] if reference_scores().keys() & study.games else []
    rows = [["Game", *study.variants, *references]]
    for game in study.games:
        scores = {variant: [study.raw(variant, game)] for variant in study.variants if (variant, game) in study.cells}
        digits = 1 if max(np.abs(each).max() for each in scores.values()) >= 1000 else 2
        cells = {}
        for variant, (each,) in scores.items():
            mean, spread = f"{each.mean():.{digits}f}", f" ± {each.std(ddof=1):.{digits}f}" if len(each) > 1 else ""
            cells[variant] = mean if variant in study.means else f"{mean}{spread} ({len(each)})"
        means = {variant: each.mean() for variant, (each,) in scores.items()}
        cells = _with_best(cells, means, scores, partial(_is_worse, game))
        known = [f"{score:.1f}" for score in reference_scores().get(game, ())] or ["-"] * len(references)
        rows.append([game_title(game), *(cells.get(variant, "-") for variant in study.variants), *known])
    return rows


def transposed(rows: Rows) -> Rows:
    return [list(column) for column in zip(*rows, strict=True)]


def format_estimate(estimate: Interval, style: str = ".3f") -> str:
    """Writes the value, and its interval if there are enough seeds for one."""
    value, low, high = estimate
    if np.isnan(value):
        return ""
    return f"{value:{style}} [{low:{style}}, {high:{style}}]" if _has_interval(estimate) else f"{value:{style}}"


def _has_interval(estimate: Interval) -> bool:
    """An interval of no width, as from one seed, shows too few seeds and not certainty."""
    return bool(estimate.high - estimate.low > 1e-9)


def _with_best(
    cells: dict[str, str],
    values: Mapping[str, float],
    scores: Mapping[str, Scores],
    differ: Callable[[Scores, Scores, Level], bool],
) -> dict[str, str]:
    """Marks the best, and all that cannot be told from it. Where the best has one seed, nothing could be told."""
    best = max(values, key=values.__getitem__)
    if len(cells) < 2 or min(map(len, scores[best])) < 2:
        return cells
    level = Level(comparisons=len(cells) - 1)
    return {
        variant: cell if variant != best and differ(scores[best], scores[variant], level) else Best(cell)
        for variant, cell in cells.items()
    }


def _is_worse(game: str, best: Scores, other: Scores, level: Level) -> bool:
    """Returns whether a verdict on this one game would call the other worse than the best."""
    return decide({game: other[0]}, {game: best[0]}, reference_scores(), 0, level).outcome == "worse"


def _numbers(estimate: Interval) -> list[float | None]:
    numbers = estimate if _has_interval(estimate) else (estimate.value, np.nan, np.nan)
    return [None if np.isnan(number) else float(f"{number:.8g}") for number in numbers]
