"""Draws what went on inside each variant's network during training, beside the baseline's."""

import math
from collections.abc import Sequence
from dataclasses import replace

from rlpipe.comparison.study import Study
from rlpipe.plots.figures import PAGE, add_legend, count_ticks, figure, game_title, line_styles, wrapped
from rlpipe.plots.learning_curves import draw_series
from rlpipe.plots.series import Plotted
from rlpipe.reports.charts import Target
from rlpipe.rundir.folder import RunFolder
from rlpipe.sources.run import Run

METRICS = {
    "dormant_units": "dormant units",
    "feature_rank": "feature rank",
    "feature_norm": "feature norm",
    "weight_norm": "weight norm",
    "obs_std": "input's std",
    "reward_scale": "reward's scale",
    "entropy": "entropy",
    "explained_variance": "explained variance",
}
_COLUMNS = 4


def draw_diagnostics(study: Study, target: Target) -> None:
    """Draws a panel for each metric that the runs have logged, on each of the study's `diagnosed` games."""
    runs = [_with_metrics(run, study.steps) for run in study.runs if run.game in study.diagnosed and _has_metrics(run)]
    metrics = [name for name in METRICS if any(name in run.table("metrics") for run in runs)]
    if not metrics:
        return
    plotted = Plotted(runs, "steps", metrics, window=None, band="ci", normalized=False)
    several = len(plotted.games) > 1
    columns = len(plotted.games) if several else min(_COLUMNS, len(metrics))
    rows = math.ceil(len(plotted.panels) / columns)
    with figure(target.paths, PAGE, rows * (1.0 if several else 1.4) + 0.3) as canvas:
        styles = _styles(study, runs)
        for number, panel in enumerate(plotted.panels):
            axes = canvas.add_subplot(rows, columns, number + 1)
            for variant, series in panel.series.items():
                draw_series(axes, series, styles[variant])
            if not several:
                axes.set_title(METRICS[panel.metric])
            elif number < columns:
                axes.set_title(wrapped(game_title(panel.game), PAGE / columns))
            if several and number % columns == 0:
                axes.set_ylabel(wrapped(METRICS[panel.metric], 0.9))
            if number + columns >= len(plotted.panels):
                axes.set_xlabel("agent steps")
            axes.set_xlim(left=0)
            count_ticks(axes.xaxis, 3)
        where = "" if several else f"{game_title(plotted.games[0])}: "
        add_legend(canvas, styles, f"{where}mean and 95% interval, {plotted.rule}" if target.captions else None)


def _styles(study: Study, runs: Sequence[Run]) -> dict[str, dict[str, object]]:
    styles = line_styles(study.places)
    return {run.variant: styles[run.variant] | {"markersize": 2.2} for run in runs}


def _has_metrics(run: Run) -> bool:
    if run.is_in_table:
        return bool(run.table("metrics"))
    return run.record is not None and RunFolder(run.path).metrics.exists()


def _with_metrics(run: Run, steps: int | None) -> Run:
    """Returns the run with its metrics up to `steps`, which are read only once."""
    metrics, end = run.table("metrics"), min(run.end, steps or run.end)
    kept = {name: column[metrics["step"] <= end] for name, column in metrics.items()}
    return replace(run, read_log=lambda name: kept, end=end)
