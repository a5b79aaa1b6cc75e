"""Draws the figures of a report that aggregate over games. Each is as wide as a paper's column, or as its page."""

import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from rlpipe.comparison.study import Study
from rlpipe.config.schema import DEFAULT_CONDITION
from rlpipe.config.strengths import strength_of
from rlpipe.plots.figures import (
    COLUMN,
    PAGE,
    add_legend,
    count_ticks,
    draw_band,
    draw_level,
    figure,
    game_title,
    line_styles,
    panel_grid,
    wrapped,
)
from rlpipe.plots.palette import Style, as_dot, as_level
from rlpipe.plots.smoothing import Curve, smooth_to_final_score
from rlpipe.reports.robustness import Robustness
from rlpipe.scores.human import normalize
from rlpipe.scores.statistics import bootstrap, iqm, profile
from rlpipe.sources.run import Run
from rlpipe.verdict import Verdict
from rlpipe.verdict.interval import Interval

TITLES = {"iqm": "IQM", "median": "Median", "mean": "Mean", "optimality_gap": "Optimality gap"}
_LABEL = 26  # letters on a line of a row's label


class Target(NamedTuple):
    """Holds the files that a figure goes to, and whether it says in words what it shows."""

    paths: Sequence[Path]
    captions: bool


def draw_changes(study: Study, verdicts: Sequence[Verdict], target: Target) -> None:
    """Draws a panel for each variant, with a row for each game and one for all of them together."""
    games = sorted({change.game for verdict in verdicts for change in verdict.changes})
    labels = list(map(game_title, games))
    if len(games) > 1:
        labels.append("All games")
    panels = [_change_rows(verdict, games) for verdict in verdicts]
    numbers = np.array([row for panel in panels for row in panel.values()])
    # A gain has no upper bound, so intervals are cut off a little beyond the largest estimate.
    edge = 1 + 1.5 * numbers[:, 0].max(initial=0, where=np.isfinite(numbers[:, 0]))
    rows, columns = panel_grid(len(verdicts), max_columns=3)
    with figure(target.paths, COLUMN if columns == 1 else PAGE, 0.45 + rows * (0.55 + 0.15 * len(labels))) as canvas:
        styles, first = line_styles(study.places), None
        canvas.get_layout_engine().set(wspace=0.08)  # type: ignore[union-attr, call-arg]
        for number, (verdict, panel) in enumerate(zip(verdicts, panels, strict=True)):
            axes = canvas.add_subplot(rows, columns, number + 1, sharex=first)
            first = first or axes
            axes.set_title(wrapped(f"{verdict.variant}: {verdict.verdict}", (canvas.get_figwidth() - 1.2) / columns))
            if len(games) > 1:
                axes.axhline(len(games) - 0.5, color="#bbbbbb", linewidth=0.5)
            axes.axvspan(-verdict.margin, verdict.margin, color="#eeeeee", linewidth=0, zorder=0)
            axes.axvline(0, color="#555555", linewidth=0.6)
            for row, interval in panel.items():
                _draw_row(axes, row, Interval(*np.minimum(interval, edge)), styles[verdict.variant])
                if (interval > edge).any():
                    axes.plot(edge, row, marker=">", markersize=4.5, color=styles[verdict.variant]["color"], alpha=0.6)
            _label_rows(axes, labels if number % columns == 0 else [""] * len(labels))
            if edge > 5:  # a few large gains would squeeze all the other games together
                axes.set_xscale("symlog", linthresh=1)
            axes.xaxis.set_major_formatter(PercentFormatter(1, decimals=0 if edge > 5 else None))
        score = "score above random play" if verdicts[0].normalized else "score"
        baselines = " or ".join(dict.fromkeys(verdict.baseline for verdict in verdicts))
        _caption(canvas, target, f"change from the {score} of {baselines}, with 95% intervals; grey is the margin")


def _change_rows(verdict: Verdict, games: Sequence[str]) -> dict[int, np.ndarray]:
    """Returns the change and the ends of its interval, by row. An end that is not known is NaN."""
    rows = {games.index(game): numbers for game, *numbers in verdict.changes}
    if len(games) > 1:
        rows[len(games)] = [verdict.change, verdict.change_low, verdict.change_high]
    return {row: np.array(numbers, float) for row, numbers in rows.items()}


def draw_aggregates(study: Study, estimates: Mapping[str, Mapping[str, Interval]], target: Target) -> None:
    with figure(target.paths, PAGE, 0.55 + _height(study.variants)) as canvas:
        _panels(canvas, study, {TITLES[metric]: each for metric, each in estimates.items()}, len(estimates))
        _caption(canvas, target, f"human-normalised score, {_over(study.rated)}")


def draw_improvement(study: Study, estimates: Mapping[str, Interval], target: Target) -> None:
    with figure(target.paths, COLUMN, 0.55 + _height(list(estimates))) as canvas:
        (axes,) = _panels(canvas, study, {"": estimates}, 1)
        axes.axvline(0.5, color="#777777", linestyle=":", linewidth=0.8)
        axes.set(xlim=(-0.04, 1.04), xticks=[0, 0.5, 1])
        _caption(
            canvas, target, f"probability of improvement over {study.baseline}, {_over(study.coverage('improvement'))}"
        )


def draw_robustness(study: Study, robustness: Robustness, target: Target) -> None:
    kept = robustness.kept
    rows, columns = panel_grid(len(kept), max_columns=4)
    variants = list(next(iter(kept.values())))
    with figure(target.paths, COLUMN if len(kept) == 1 else PAGE, 0.2 + rows * (0.35 + _height(variants))) as canvas:
        panels = _panels(canvas, study, kept, columns)
        limits = [0, 1.04, *(limit for axes in panels if axes.lines for limit in axes.get_xlim())]
        for axes in panels:
            axes.axvline(1, color="#777777", linestyle=":", linewidth=0.8)
            axes.set_xlim(min(limits), max(limits))
            axes.xaxis.set_major_formatter(PercentFormatter(1, decimals=0))
        score = "score above random play" if robustness.normalized else "score"
        _caption(canvas, target, f"share of the {score} that is kept, {_over(robustness.games)}")


def draw_strengths(study: Study, robustness: Robustness, target: Target) -> None:
    """Draws a panel for each condition that lists strengths, with each variant's score against the strength."""
    families: dict[tuple[str, str], dict[float, Mapping[str, Interval]]] = {}
    for name, scores in robustness.scores.items():
        if strength := strength_of(name):
            families.setdefault((strength.family, strength.option), {})[strength.value] = scores
    if not families:
        return
    rows, columns = panel_grid(len(families), max_columns=3)
    trained = robustness.scores[DEFAULT_CONDITION]
    with figure(target.paths, COLUMN if columns == 1 else PAGE, 2.1 * rows) as canvas:
        styles = {variant: line_styles(study.places)[variant] for variant in trained}
        for number, ((family, option), by_strength) in enumerate(families.items()):
            axes = canvas.add_subplot(rows, columns, number + 1, xlabel=option)
            axes.set_title(wrapped(family, canvas.get_figwidth() / columns))
            if number % columns == 0:
                axes.set_ylabel("human-normalised IQM" if robustness.normalized else "IQM of the score")
            strengths = np.array(sorted(by_strength))
            for variant, style in styles.items():
                value, low, high = np.array([by_strength[each][variant] for each in strengths]).T
                draw_level(axes, float(trained[variant].value), style | {"marker": ""})
                axes.plot(strengths, value, color=style["color"], marker=as_dot(style)["marker"])
                if np.isfinite(value).any():
                    draw_band(axes, strengths, low, high, style["color"], (np.nanmin(value), np.nanmax(value)))
        note = f"{_over(robustness.games)}; bands are 95% intervals; dashed: as trained"
        add_legend(canvas, styles, note if target.captions else None)


def draw_profiles(study: Study, target: Target) -> None:
    scores = {variant: study.normalized(variant) for variant in study.variants}
    runs = np.concatenate([game for games in scores.values() for game in games])
    # A few games score hundreds of times the human's, and would squeeze all the rest into a corner.
    low, high = min(0, np.percentile(runs, 2)), min(runs.max(), max(2, np.percentile(runs, 90)))
    thresholds = np.linspace(low, max(high, low + 0.01) + 0.05 * abs(high - low), 150)
    curves = {variant: (thresholds, profile(games, thresholds)) for variant, games in scores.items()}
    _bands(study, curves, target, "human-normalised score τ", "share of runs above τ")


def draw_iqm_curves(study: Study, target: Target) -> None:
    """Draws each variant's logs from where all its runs have ended an episode, as far as its shortest run."""
    curves = {}

    def at(steps: np.ndarray, run: Run) -> np.ndarray:
        count = study.episodes_logged(run)
        curve = Curve(run.episodes["step"][:count], run.episodes["score"][:count], min(study.length(run), run.end))
        if count and not (run.averages or run.is_summary):
            curve = smooth_to_final_score(curve, curve.x, curve.end)
        scores = curve._replace(end=np.inf).at(steps) if count else np.full(len(steps), np.nan)
        if study.has_diverged(run):
            scores[(steps > run.end) | (count == 0)] = study.score(run)
        return normalize(run.game, scores)

    for variant in study.variants:
        runs = [run for game in study.rated for run in study.cells[variant, game]]
        if variant in study.means:
            curves[variant] = np.empty(0), bootstrap(iqm, study.normalized(variant))
        elif all(study.episodes_logged(run) or study.has_diverged(run) for run in runs):
            steps = np.linspace(0, min(map(study.length, runs)), 26)[1:]
            scores = [np.array([at(steps, run) for run in study.cells[variant, game]]).T for game in study.rated]
            if (begun := ~np.isnan(np.concatenate(scores, -1)).any(-1)).any():
                curves[variant] = steps[begun], bootstrap(iqm, [each[begun] for each in scores])
    if curves.keys() - study.means:
        _bands(study, curves, target, "agent steps", "human-normalised IQM", against_steps=True)


def _panels(canvas: Figure, study: Study, titled: Mapping[str, Mapping[str, Interval]], columns: int) -> list[Axes]:
    """Draws a row for each variant, with its marker at the value and a bar over the interval."""
    styles, panels = line_styles(study.places), []
    canvas.get_layout_engine().set(wspace=0.08)  # type: ignore[union-attr, call-arg]
    for number, (title, estimates) in enumerate(titled.items()):
        axes = canvas.add_subplot(math.ceil(len(titled) / columns), columns, number + 1)
        axes.set_title(wrapped(title, (canvas.get_figwidth() - 1.6) / columns))
        for row, (variant, estimate) in enumerate(estimates.items()):
            hollow: Style = {"markerfacecolor": "white"} if variant in study.means else {}
            _draw_row(axes, row, estimate, styles[variant] | hollow)
        _label_rows(axes, [variant if number % columns == 0 else "" for variant in estimates])
        panels.append(axes)
    return panels


def _draw_row(axes: Axes, row: int, estimate: Interval, style: Style) -> None:
    value, low, high = estimate
    if low < high:
        axes.barh(row, high - low, left=low, height=0.6, color=style["color"], alpha=0.4)
    if np.isnan(value):
        axes.text(0.5, row, "no value", ha="center", va="center", transform=axes.get_yaxis_transform())
    else:
        axes.plot(value, row, markersize=4.5, **as_dot(style))


def _label_rows(axes: Axes, labels: Sequence[str]) -> None:
    axes.use_sticky_edges = False
    axes.margins(x=0.08)
    axes.set_yticks(range(len(labels)), [wrapped(label, _LABEL * 0.0625) for label in labels], linespacing=0.95)
    axes.set_ylim(len(labels) - 0.4, -0.6)
    axes.xaxis.set_major_locator(MaxNLocator(3, steps=[1, 2, 2.5, 5, 10]))
    axes.tick_params(axis="y", length=0)
    axes.spines["left"].set_visible(False)
    axes.grid(visible=False, axis="y")


def _bands(
    study: Study,
    curves: Mapping[str, tuple[np.ndarray, Interval]],
    target: Target,
    x: str,
    y: str,
    against_steps: bool = False,
) -> None:
    with figure(target.paths, COLUMN, 2.4) as canvas:
        axes, styles, keys = canvas.add_subplot(xlabel=x, ylabel=y), line_styles(study.places), {}
        for variant, (position, (value, low, high)) in curves.items():
            keys[variant] = style = as_level(styles[variant]) if variant in study.means else styles[variant]
            if not len(position):
                draw_level(axes, float(value), style)
            elif position[0] == position[-1]:  # final scores only
                keys[variant] = as_dot(style)
                axes.plot(position[0], value[0], **keys[variant])
                axes.vlines(position[0], low[0], high[0], color=style["color"])
            else:
                draw_band(axes, position, low, high, style["color"], (value.min(), value.max()))
                axes.plot(position, value, **style)
        if against_steps:
            axes.set_xlim(left=0)
            count_ticks(axes.xaxis)
        games = _over(study.rated)
        if against_steps:
            games = f"logs averaged over a tenth of their steps, {games}"
        means = "; dashed: means of a table" if study.means else ""
        add_legend(canvas, keys, f"{games}; bands are 95% intervals{means}" if target.captions else None)


def _caption(canvas: Figure, target: Target, text: str) -> None:
    if target.captions:
        canvas.supxlabel(wrapped(text, canvas.get_figwidth()), fontsize="medium")


def _over(games: Sequence[str]) -> str:
    return f"on {', '.join(map(game_title, games))}" if len(games) < 3 else f"on {len(games)} games"


def _height(variants: Sequence[str]) -> float:
    lines = max(math.ceil(len(variant) / (0.85 * _LABEL)) if len(variant) > _LABEL else 1 for variant in variants)
    return len(variants) * (0.06 + 0.11 * lines)
