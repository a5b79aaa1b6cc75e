"""Computes the numbers behind a figure of learning curves."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np

from rlpipe.errors import InputError, suggest
from rlpipe.formatting import format_count
from rlpipe.plots.smoothing import Curve, CurveBand, over_seeds, smooth, smooth_to_final_score, window_of
from rlpipe.scores.human import normalize, reference_scores
from rlpipe.sources.run import Run


@dataclass
class Series:
    """Holds one variant in one panel: a `band` over its seeds, `dots` for those with one point, or `levels` for a
    table's.
    """

    seeds: int
    band: CurveBand | None = None
    extent: tuple[float, float] | None = None  # of the seeds' own curves
    spread: CurveBand | None = None  # the range of stored runs, beside which a single new run can be judged
    dots: list[Curve] = field(default_factory=list)
    levels: list[float] = field(default_factory=list)


@dataclass
class Panel:
    """Holds one metric on one game.

    `references` are the scores of random and of human play, where the panel shows scores and the game has them.
    """

    metric: str
    game: str
    series: dict[str, Series]
    references: dict[str, float]


class Plotted:
    """Holds a panel for each metric and game, with all curves smoothed by one `rule`.

    `x` is steps, frames or time. Each metric is a column of episodes.csv or metrics.csv, or `eval_score`.
    """

    def __init__(
        self, runs: Sequence[Run], x: str, metrics: Sequence[str], window: int | None, band: str, normalized: bool
    ) -> None:
        self.games = sorted({run.game for run in runs})
        if normalized and (unrated := set(self.games) - reference_scores().keys()):
            raise InputError(f"{min(unrated)} has no human score, so it cannot be normalised. Leave it out.")
        columns = {metric: _find_column(runs, metric) for metric in metrics}
        if normalized and all(column != "score" for _, column in columns.values()):
            raise InputError("only score and eval_score can be normalised.")
        cells: dict[tuple[str, str], dict[str, list[tuple[Curve, Curve]]]] = {}
        units, spans = dict[str, None](), set[str]()
        for metric, run in itertools.product(metrics, (run for run in runs if not run.is_mean)):
            table, column = columns[metric]
            curve = smoothed = _curve(run, table, column, x)
            if not len(curve.y):
                continue
            if table != "evaluations" and not _is_averaged(run, table):
                units["episodes" if table == "episodes" else "updates"] = None
                spans.add(f"{format_count(float(f'{window_of(run.end):.2g}'))} steps")
                steps = _curve(run, table, column, "steps").x
                smoothed = smooth(curve, window) if window else smooth_to_final_score(curve, steps, run.end)
            cells.setdefault((metric, run.game), {}).setdefault(run.variant, []).append((curve, smoothed))
        if window:
            last = f"{window} {' or '.join(units)}"
        else:
            last = min(spans) if len(spans) == 1 else "tenth of each run's steps"
        self.rule = f"averaged over the last {last}" if units and window != 1 else ""

        stored = {(run.variant, run.game) for run in runs if run.is_stored}
        self.panels = []
        for metric, game in itertools.product(metrics, self.games):
            scores = columns[metric][1] == "score"

            def scale(values: np.ndarray, game: str = game, rescale: bool = normalized and scores) -> np.ndarray:
                return normalize(game, values) if rescale else values

            series = {
                variant: _join(
                    [[each._replace(y=scale(each.y)) for each in pair] for pair in pairs],
                    band,
                    (variant, game) in stored,
                )
                for variant, pairs in cells.get((metric, game), {}).items()
            }
            for run in runs:
                if run.is_mean and run.game == game and scores:
                    series.setdefault(run.variant, Series(0)).levels.append(float(scale(run.episodes["score"])[0]))
            known = scale(np.array(reference_scores().get(game, ()) if scores else ())).tolist()
            self.panels.append(Panel(metric, game, series, dict(zip(("random", "human"), known, strict=False))))

    def rows(self) -> Iterator[tuple[object, ...]]:
        yield "metric", "game", "variant", "x", "mean", "low", "high", "seeds"
        for panel in self.panels:
            for variant, series in panel.series.items():
                points: list[Sequence[float | None]] = [*zip(*series.band, strict=True)] if series.band else []
                points += [(x, y, None, None, 1) for dots in series.dots for x, y in zip(dots.x, dots.y, strict=True)]
                points += [(None, level, None, None, None) for level in series.levels]
                for point in points:
                    numbers = (None if each is None else float(f"{each:.8g}") for each in point)
                    yield panel.metric, panel.game, variant, *numbers


def _is_averaged(run: Run, table: str) -> bool:
    return table == "episodes" and (run.averages or run.is_summary)


def _join(pairs: list[list[Curve]], band: str, is_stored: bool) -> Series:
    """Joins the seeds into a series, from each seed's curve as it was logged and as it is smoothed."""
    lines = [smoothed for _, smoothed in pairs if len(smoothed.y)]
    dots = [logged for logged, smoothed in pairs if min(len(smoothed.y), len(logged.y)) < 2]  # too young for a line
    if not lines:
        return Series(len(pairs), dots=dots)
    extent = min(line.y.min() for line in lines), max(line.y.max() for line in lines)
    spread = over_seeds(lines, "range") if is_stored and band != "range" else None
    return Series(len(pairs), over_seeds(lines, band), extent, spread, dots)


def _find_column(runs: Sequence[Run], name: str) -> tuple[str, str]:
    if name in ("score", "length", "truncated"):
        return "episodes", name
    if name == "eval_score":
        if not any(run.table("evaluations") for run in runs):
            raise InputError("these runs have no evaluations. Train with evaluation: {every_steps: ...}.")
        return "evaluations", "score"
    known = {"score", "length", "truncated", "eval_score"}
    for run in runs:
        known |= run.table("metrics").keys()
        if name in known:
            return "metrics", name
    raise InputError(f'unknown metric "{name}". {suggest(name, known)}')


def _curve(run: Run, table: str, column: str, x: str) -> Curve:
    columns = run.table(table)
    if column not in columns:
        return Curve(np.empty(0), np.empty(0), 0)
    if x == "time" and "seconds" not in columns:
        raise InputError(f"{run.path} records no times. Plot it against steps.")
    if x == "frames" and not run.is_atari:
        raise InputError(f"{run.game} is not an Atari game, so its frames are not known. Plot it against steps.")
    known = np.isfinite(columns[column])
    step, values = columns["step"][known], columns[column][known]
    unit = run.frame_skip if x == "frames" else 1
    position = columns["seconds"][known] / 60 if x == "time" else step * unit
    if table == "evaluations":  # one point for each evaluation
        _, first, group = np.unique(step, return_index=True, return_inverse=True)
        position, values = position[first], np.bincount(group, values) / np.bincount(group)
    end = position.max(initial=0) if x == "time" else run.end * unit
    return Curve(position, values, end)
