"""Learning curves: a panel per game, a colour per variant, a band over seeds."""

import itertools
import math
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from rlpipe.analysis.curves import Curve, over_seeds, smooth
from rlpipe.analysis.figures import add_legend, as_dot, count_ticks, figure, game_title, line_styles
from rlpipe.analysis.sources.record import Run
from rlpipe.errors import InputError, suggest

_LEVEL: dict[str, Any] = {"linestyle": ":"}  # of a score whose budget is not known
_BANDS = {"std": "± one standard deviation", "sem": "± one standard error", "range": "and range"}


def draw_curves(
    runs: Sequence[Run],
    paths: Sequence[Path],
    *,
    x: str = "steps",
    y: str | Sequence[str] = "score",
    window: int | None = None,
    band: str = "std",
    usual_window: int = 20,
) -> None:
    """`x` is steps, frames or time. Each `y` is a column of episodes.csv or metrics.csv, or `eval_score`."""
    metrics, games = list(dict.fromkeys([y] if isinstance(y, str) else y)), sorted({run.game for run in runs})
    sources = {metric: _find_column(runs, metric) for metric in metrics}
    styles = line_styles(list(dict.fromkeys(run.variant for run in runs)))
    columns = len(games) if len(games) < 4 else math.ceil(math.sqrt(len(games)))
    rows, (width, height) = math.ceil(len(games) / columns), (5.5, 3.3) if len(games) == 1 else (3.1, 2.4)
    with figure(paths, columns * width, len(metrics) * rows * height + 0.5) as canvas:
        for (block, metric), (index, game) in itertools.product(enumerate(metrics), enumerate(games)):
            place = block * rows * columns + index + 1
            axes = canvas.add_subplot(len(metrics) * rows, columns, place, title=game_title(game))
            table, column = sources[metric]
            own = [(run, _curve(run, table, column, x)) for run in runs if run.game == game]
            # Unless the window is given, it is smaller where the runs have only just begun.
            usual, longest = 1 if table == "evaluations" else usual_window, [len(c.y) for r, c in own if not r.averages]
            size = window or max(1, min(usual, max(longest, default=0) // 4))
            for variant, style in styles.items():
                if group := [(run, curve) for run, curve in own if run.variant == variant]:
                    _draw_variant(axes, group, size, band, style)
            unit = "games" if table == "episodes" else "updates" if table == "metrics" else "evaluations"
            axes.set_ylabel(metric + (f" (mean of {size} {unit})" if size > 1 and longest else ""))
            axes.set_xlabel({"steps": "agent steps", "frames": "frames", "time": "training time (minutes)"}[x])
            axes.set_xlim(left=0)
            count_ticks(axes.xaxis)
            if not any(len(curve.y) for _, curve in own):
                axes.text(0.5, 0.5, f"no {unit} have ended yet", ha="center", transform=axes.transAxes)
        cells = Counter((run.variant, run.game) for run in runs)
        seeds = {variant: {count for cell, count in cells.items() if cell[0] == variant} for variant in styles}
        for variant in styles.keys() - {run.variant for run in runs if not run.is_summary}:
            timeless = any("budget" in run.unknown for run in runs if run.variant == variant)
            styles[variant] = styles[variant] | _LEVEL if timeless else as_dot(styles[variant])
        note = f"mean {_BANDS[band]} over seeds" if max(map(max, seeds.values())) > 1 else None
        add_legend(canvas, {f"{variant} ({_count(seeds[variant])})": style for variant, style in styles.items()}, note)


def _draw_variant(axes: Axes, group: list[tuple[Run, Curve]], window: int, band: str, style: dict[str, Any]) -> None:
    """Solid where every seed counts. Where fewer do, dashed and marked with their number."""
    colour, curves, smoothed = style["color"], [curve for _, curve in group], []
    for run, curve in group:
        size = 1 if run.averages else window
        if "budget" in run.unknown:
            for score in curve.y:
                axes.axhline(score, **style | _LEVEL)
            continue
        smoothed.append(smooth(curve, size))
        if len(curve.y) <= size:  # too young for a line
            axes.plot(curve.x, curve.y, "o", color=colour, alpha=0.8, markeredgewidth=0)
    if not (smoothed := [curve for curve in smoothed if len(curve.y)]):
        return
    joined = over_seeds(smoothed, band)
    axes.fill_between(joined.x, joined.low, joined.high, color=colour, alpha=0.18, linewidth=0)
    for part in np.split(np.arange(len(joined.x)), np.flatnonzero(np.diff(joined.seeds)) + 1):
        count, x, mean = joined.seeds[part[0]], joined.x[part], joined.mean[part]
        axes.plot(x, mean, linestyle="-" if count == len(curves) else (0, (2, 1)), markevery=0.1, **style)
        if count < len(curves) and len(part) > len(joined.x) / 20:
            place = {"xytext": (2, 4), "textcoords": "offset points"}
            axes.annotate(f"{count} of {len(curves)} seeds", (x[0], mean[0]), color=colour, fontsize=7, **place)  # type: ignore[arg-type]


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
    position = columns["seconds"][known] / 60 if x == "time" else step * (run.frame_skip if x == "frames" else 1)
    if table == "evaluations":  # one point for each evaluation
        _, first, group = np.unique(step, return_index=True, return_inverse=True)
        position, values = position[first], np.bincount(group, values) / np.bincount(group)
    end = position.max(initial=0) if x == "time" else run.end * (run.frame_skip if x == "frames" else 1)
    return Curve(position, values, end)


def _count(seeds: set[int]) -> str:
    low, high = min(seeds), max(seeds)
    return "1 seed" if high == 1 else f"{high} seeds" if low == high else f"{low} to {high} seeds"
