"""Draws learning curves: a panel per game, a colour per variant, a band over seeds."""

import math
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, MaxNLocator

from rlpipe.config.commands import PlotOptions
from rlpipe.formatting import counted, format_count
from rlpipe.plots.figures import (
    COLUMN,
    PAGE,
    FigureStyle,
    add_legend,
    count_ticks,
    draw_band,
    draw_level,
    figure,
    game_title,
    line_styles,
    wrapped,
)
from rlpipe.plots.palette import Style, as_dot, as_level, palette_places
from rlpipe.plots.series import Panel, Plotted, Series
from rlpipe.rundir.files import write_atomically
from rlpipe.sources.labels import labelled, read_labels
from rlpipe.sources.published import on_own_games
from rlpipe.sources.run import Run
from rlpipe.tables import as_csv

_BANDS = {
    "ci": "and 95% interval",
    "std": "± one standard deviation",
    "sem": "± one standard error",
    "range": "and range",
}
_X_LABELS = {"steps": "agent steps", "frames": "frames", "time": "training time (minutes)"}
_REFERENCES: dict[str, Style] = {
    "random": {"color": "#777777", "linewidth": 0.8, "linestyle": ":"},
    "human": {"color": "#777777", "linewidth": 0.8, "linestyle": "-."},
}


def draw_curves(
    runs: Sequence[Run], paths: Sequence[Path], options: PlotOptions | None = None, places: dict[str, int] | None = None
) -> Figure:
    """Draws the figure, and saves it to the `paths`. One that ends in .csv gets the numbers.

    `places` in the palette are for a figure that is one of several.
    """
    options = options or PlotOptions()
    runs, places = _select(runs, options.variants, places or palette_places(runs))
    metrics = list(dict.fromkeys(options.y))
    plotted = Plotted(runs, options.x, metrics, options.window, options.band, options.normalize)

    games = len(plotted.games)
    columns = min(options.columns or _columns_for(games), games)
    rows = math.ceil(games / columns)
    is_narrow = columns == 1 and len(places) <= 6 and max(map(len, places)) < 36
    width = COLUMN if is_narrow else PAGE
    height = len(metrics) * (rows * min(0.78 * width / columns, 2.6 if columns == 1 else 2.1) + 0.15)
    look = FigureStyle(options.size, options.font_size, options.title, options.style)
    if columns > 4 and not (look.font_size or look.style or look.size):
        look = look._replace(font_size=6)

    with figure([path for path in paths if path.suffix.lower() != ".csv"], width, height, look) as canvas:
        styles = line_styles(places)
        panel_width, panel_height = canvas.get_size_inches() / (columns, len(metrics) * rows)
        if panel_width < 1.5:
            styles = {variant: style | {"markersize": 2.2} for variant, style in styles.items()}
        keys = _keys(runs, styles, plotted)
        for number, panel in enumerate(plotted.panels):
            block, index = divmod(number, games)
            axes = canvas.add_subplot(len(metrics) * rows, columns, block * rows * columns + index + 1)
            keys |= _draw_panel(axes, panel, styles, options, panel_width)
            if index + columns >= games:
                axes.set_xlabel(wrapped(_X_LABELS[options.x], panel_width))
            if index % columns == 0:
                label = f"human-normalised {panel.metric}" if options.normalize and panel.references else panel.metric
                axes.set_ylabel(wrapped(label, panel_height - 0.2))
        if keys:
            add_legend(canvas, keys, _caption(plotted, options))
    for path in paths:
        if path.suffix.lower() == ".csv":
            write_atomically(path, as_csv(plotted.rows()))
    return canvas


def _columns_for(games: int) -> int:
    return games if games < 5 else math.ceil(math.sqrt(1.3 * games) - 0.2)


def _ticks_for(inches: float) -> int:
    if inches > 2.5:
        return 5
    return 3 if inches > 1.3 else 2


def _caption(plotted: Plotted, options: PlotOptions) -> str | None:
    parts = []
    if any(series.seeds > 1 for panel in plotted.panels for series in panel.series.values()):
        parts.append(f"mean {_BANDS[options.band]} over seeds")
    if plotted.rule:
        parts.append(plotted.rule)
    if any(series.spread for panel in plotted.panels for series in panel.series.values()):
        parts.append("with the range of the stored runs in grey")
    return ", ".join(parts) if parts and options.captions else None


def _select(runs: Sequence[Run], wanted: Sequence[str], places: dict[str, int]) -> tuple[list[Run], dict[str, int]]:
    """Returns the runs of the `wanted` variants under their labels, and the places of those in that order."""
    labels = read_labels(wanted, (run.variant for run in runs))
    return on_own_games(labelled(runs, labels)), {label: places[name] for name, label in labels.items()}


def _draw_panel(
    axes: Axes, panel: Panel, styles: dict[str, Style], options: PlotOptions, width: float
) -> dict[str, Style]:
    """Returns the legend's keys for the lines of random and human play that it shows."""
    axes.set_title(wrapped(game_title(panel.game), width))
    for variant, style in styles.items():
        if variant in panel.series:
            draw_series(axes, panel.series[variant], style)
    if not any(each.band or each.dots or each.levels for each in panel.series.values()):
        axes.text(0.5, 0.5, wrapped("nothing logged yet", width - 0.4), ha="center", transform=axes.transAxes)
    low, high = (
        own if given is None else given
        for own, given in zip(axes.get_ylim(), options.ylim or (None, None), strict=True)
    )
    reach = {"near": high - low, "always": math.inf, "never": -math.inf}[options.references]
    lines = {name: value for name, value in panel.references.items() if low - reach <= value <= high + reach}
    for name, value in lines.items():
        axes.plot([0, 1], [value, value], transform=axes.get_yaxis_transform(), zorder=1, **_REFERENCES[name])
    axes.set_xlim(left=0)
    if options.xlim:
        axes.set_xlim(*options.xlim)
    low, high = axes.set_ylim(*options.ylim) if options.ylim else axes.get_ylim()
    count_ticks(axes.xaxis, _ticks_for(width))
    axes.yaxis.set_major_locator(MaxNLocator(6 if width > 2 else 4, steps=[1, 2, 2.5, 5, 10]))
    if max(abs(low), abs(high)) >= 2000 and high - low > 0.05 * max(abs(low), abs(high)):
        axes.yaxis.set_major_formatter(
            FuncFormatter(lambda value, _: format_count(value).replace("-", "\N{MINUS SIGN}"))
        )
    return {f"{name} play": _REFERENCES[name] for name, value in lines.items() if low <= value <= high}


def draw_series(axes: Axes, series: Series, style: Style) -> None:
    """Draws a variant's curve.

    It is solid where every seed counts. Where fewer do, dotted and marked with their number.
    """
    colour, joined = style["color"], series.band
    for level in series.levels:
        draw_level(axes, level, style)
    for dots in series.dots:
        axes.plot(dots.x, dots.y, **as_dot(style))
    if joined is None:
        return
    if series.spread:
        draw_band(axes, series.spread.x, series.spread.low, series.spread.high, "#888888")
    draw_band(axes, joined.x, joined.low, joined.high, colour, series.extent)
    for part in np.split(np.arange(len(joined.x)), np.flatnonzero(np.diff(joined.seeds)) + 1):
        count, x, mean = joined.seeds[part[0]], joined.x[part], joined.mean[part]
        axes.plot(x, mean, linestyle="-" if count == series.seeds else (0, (1, 1)), **style)
        if count < series.seeds and len(part) > len(joined.x) / 20:
            place = {"xytext": (2, 4), "textcoords": "offset points", "fontsize": "small", "in_layout": False}
            axes.annotate(f"{count} of {series.seeds} seeds", (x[0], mean[0]), color=colour, **place)  # type: ignore[arg-type]


def _keys(runs: Sequence[Run], styles: dict[str, Style], plotted: Plotted) -> dict[str, Style]:
    keys = {}
    for variant, style in styles.items():
        own = [run for run in runs if run.variant == variant]
        drawn = [panel.series[variant] for panel in plotted.panels if variant in panel.series]
        if not drawn:
            continue
        if own[0].is_mean:
            facts = ["published"] if own[0].citation else []
            if own[0].end and "@" not in variant:
                facts.append(f"{format_count(own[0].end)} steps")
            keys[f"{variant} ({', '.join(facts) or 'mean'})"] = as_level(style)
        else:
            seeds = [series.seeds for series in drawn]
            low, high = min(seeds), max(seeds)
            count = counted(high, "seed") if low == high else f"{low} to {high} seeds"
            if own[0].citation:
                count = f"published, {count}"
            if any(run.is_stored for run in own):
                count = f"stored with rlpipe, {count}"
            keys[f"{variant} ({count})"] = as_dot(style) if all(run.is_summary for run in own) else style
    return keys
