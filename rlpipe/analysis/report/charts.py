"""The figures of a report that aggregate over games."""

from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from rlpipe.analysis.figures import add_legend, as_dot, count_ticks, figure, game_title, line_styles
from rlpipe.analysis.report.study import Study
from rlpipe.analysis.statistics import Estimate, bootstrap, iqm, profile

TITLES = {"iqm": "IQM", "median": "Median", "mean": "Mean", "optimality_gap": "Optimality gap"}


def draw_aggregates(study: Study, estimates: Mapping[str, Mapping[str, Estimate]], paths: Sequence[Path]) -> None:
    with figure(paths, 7 + _label_width(study), 1.0 + 0.3 * len(study.variants)) as canvas:
        for axes, (metric, by_variant) in zip(
            canvas.subplots(1, len(estimates), sharey=True), estimates.items(), strict=True
        ):
            _intervals(axes, study, by_variant)
            axes.set_title(TITLES[metric])
        canvas.supxlabel(f"human-normalised score, {_over(study.rated)}", fontsize=9)


def draw_improvement(study: Study, estimates: Mapping[str, Estimate], paths: Sequence[Path]) -> None:
    with figure(paths, 3.6 + _label_width(study), 0.95 + 0.3 * len(estimates)) as canvas:
        label = f"probability of improvement over {study.baseline}\n{_over(study.coverage('improvement'))}"
        axes = canvas.add_subplot(xlim=(-0.02, 1.02), xlabel=label)
        axes.axvline(0.5, color="#777777", linestyle=":", linewidth=1)
        _intervals(axes, study, estimates)
        axes.set_xticks([0, 0.25, 0.5, 0.75, 1])


def draw_profiles(study: Study, paths: Sequence[Path]) -> None:
    scores = {variant: study.normalized(variant) for variant in study.variants}
    runs = np.concatenate([game for games in scores.values() for game in games])
    # A few games score hundreds of times the human's, and would squeeze all the rest into a corner.
    low, high = min(0, np.percentile(runs, 2)), min(runs.max(), max(2, np.percentile(runs, 90)))
    thresholds = np.linspace(low, max(high, low + 0.01) + 0.05 * abs(high - low), 150)
    shares = partial(profile, thresholds=thresholds)
    curves = {variant: (thresholds, bootstrap(shares, games)) for variant, games in scores.items()}
    _bands(study, curves, paths, "human-normalised score τ", "share of runs with a score above τ", steps=False)


def draw_iqm_curves(study: Study, paths: Sequence[Path]) -> None:
    """Each variant from where all its runs have ended a game, as far as its shortest run."""
    curves = {}
    for variant in study.variants:
        runs = [run for game in study.rated for run in study.cells[variant, game]]
        if any("budget" in run.unknown for run in runs):
            continue
        start, end = max(run.games["step"][0] for run in runs), min(map(study.length, runs))
        steps = np.linspace(max(start, 1), max(start, end, 1), 25)
        curves[variant] = steps, bootstrap(iqm, study.normalized_over(variant, steps))
    if curves:
        _bands(study, curves, paths, "agent steps", "IQM of human-normalised scores", steps=True)


def _intervals(axes: Axes, study: Study, estimates: Mapping[str, Estimate]) -> None:
    styles = line_styles(study.variants)
    axes.use_sticky_edges = False
    axes.margins(x=0.08)
    for row, (variant, (value, low, high)) in enumerate(estimates.items()):
        axes.barh(row, high - low, left=low, height=0.6, color=styles[variant]["color"], alpha=0.7)
        axes.vlines(value, row - 0.3, row + 0.3, color="black", linewidth=1.5)
    axes.set_yticks(range(len(estimates)), list(estimates))
    axes.set_ylim(len(estimates) - 0.4, -0.6)
    axes.xaxis.set_major_locator(MaxNLocator(3))
    axes.tick_params(axis="y", length=0)
    axes.spines["left"].set_visible(False)
    axes.grid(visible=False, axis="y")


def _bands(
    study: Study, curves: Mapping[str, tuple[np.ndarray, Estimate]], paths: Sequence[Path], x: str, y: str, steps: bool
) -> None:
    styles = line_styles(study.variants)
    with figure(paths, 4.6, 3.4) as canvas:
        axes = canvas.add_subplot(xlabel=x, ylabel=y)
        for variant, (position, (value, low, high)) in curves.items():
            axes.fill_between(position, low, high, color=styles[variant]["color"], alpha=0.18, linewidth=0)
            axes.plot(position, value, markevery=0.1, **styles[variant])
            if position[0] == position[-1]:  # final scores only
                styles[variant] = as_dot(styles[variant])
                axes.plot(position[0], value[0], **styles[variant])
                axes.vlines(position[0], low[0], high[0], color=styles[variant]["color"])
        if steps:
            axes.set_xlim(left=0)
            count_ticks(axes.xaxis)
        add_legend(
            canvas,
            {variant: styles[variant] for variant in curves},
            f"{_over(study.rated)}; bands are 95% bootstrap intervals",
        )


def _over(games: Sequence[str]) -> str:
    return f"on {', '.join(map(game_title, games))}" if len(games) < 3 else f"on {len(games)} games"


def _label_width(study: Study) -> float:
    return 0.07 * max(map(len, study.variants))
