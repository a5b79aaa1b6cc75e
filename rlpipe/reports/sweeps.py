"""Draws the change against a number that a study has swept."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import PercentFormatter

from rlpipe.comparison.study import Study
from rlpipe.config.sweep import swept_number
from rlpipe.plots.figures import COLUMN, PAGE, add_legend, figure, line_styles, panel_grid, wrapped
from rlpipe.plots.palette import Style, as_dot
from rlpipe.reports.charts import Target
from rlpipe.verdict import Verdict

Line = dict[float, tuple[float, float, float]]  # the change and the ends of its interval, by the swept number


def draw_sweeps(study: Study, verdicts: Sequence[Verdict], target: Target) -> None:
    """Draws a panel for each swept key, with a line for the variants that differ in that key alone."""
    panels = _lines_by_key(study, verdicts)
    if not panels:
        return
    names = list(dict.fromkeys(name for lines in panels.values() for name in lines))
    rows, columns = panel_grid(len(panels), max_columns=3)
    with figure(target.paths, COLUMN if columns == 1 else PAGE, 2.1 * rows) as canvas:
        styles = line_styles({name: place + 1 for place, name in enumerate(names)})
        for number, (key, lines) in enumerate(panels.items()):
            axes = canvas.add_subplot(rows, columns, number + 1)
            axes.set_xlabel(wrapped(key, canvas.get_figwidth() / columns))
            if number % columns == 0:
                axes.set_ylabel("change in the score")
            _draw_panel(axes, lines, styles, verdicts[0].margin)
        baselines = " or ".join(dict.fromkeys(verdict.baseline for verdict in verdicts))
        note = f"against {baselines}, with 95% intervals; grey is the margin"
        add_legend(canvas, {name or "all": styles[name] for name in names}, note if target.captions else None)


def _lines_by_key(study: Study, verdicts: Sequence[Verdict]) -> dict[str, dict[str, Line]]:
    """A baseline that is itself a point of the sweep is on its line, with no change."""
    changes = {verdict.baseline: (0.0, np.nan, np.nan) for verdict in verdicts}
    for verdict in verdicts:
        if verdict.change is not None:
            changes[verdict.variant] = tuple(np.array([verdict.change, verdict.change_low, verdict.change_high], float))
    found: dict[tuple[str, str], Line] = {}
    for variant, change in changes.items():
        for key, number, rest in swept_number(study.planned_name(variant)):
            found.setdefault((key, rest), {})[number] = change
    panels: dict[str, dict[str, Line]] = {}
    for (key, rest), line in found.items():
        if len(line) > 1:
            panels.setdefault(key, {})[rest] = line
    return panels


def _draw_panel(axes: Axes, lines: dict[str, Line], styles: dict[str, Style], margin: float) -> None:
    numbers = sorted({number for line in lines.values() for number in line})
    estimates = np.array([change for line in lines.values() for change, _, _ in line.values()])
    # A gain has no upper bound, so intervals are cut off a little beyond the largest estimate.
    edge = 1 + 1.5 * estimates.max(initial=0, where=np.isfinite(estimates))
    axes.axhspan(-margin, margin, color="#eeeeee", linewidth=0, zorder=0)
    axes.axhline(0, color="#555555", linewidth=0.6)
    for name, line in lines.items():
        x = np.array(sorted(line))
        intervals = np.array([line[number] for number in x])
        change, low, high = np.minimum(intervals, edge).T
        colour = styles[name]["color"]
        axes.vlines(x, low, high, color=colour, alpha=0.4, linewidth=4)
        axes.plot(x, change, color=colour, marker=as_dot(styles[name])["marker"], markersize=4.5)
        is_cut = (intervals > edge).any(1)
        axes.plot(x[is_cut], np.full(is_cut.sum(), edge), "^", color=colour, markersize=4.5, alpha=0.6)
    if numbers[0] > 0 and numbers[-1] >= 8 * numbers[0]:
        axes.set_xscale("log")
    if len(numbers) <= 6:
        axes.set_xticks(numbers, [f"{number:g}" for number in numbers])
        axes.minorticks_off()
    axes.yaxis.set_major_formatter(PercentFormatter(1, decimals=0))
