"""Reads the CSV that Weights & Biases exports from a chart: the x axis, then `RUN - METRIC` for each line."""

import re

import numpy as np

from rlpipe.config.text import without_gz
from rlpipe.errors import InputError
from rlpipe.rundir.table import Table
from rlpipe.sources.extra_rows import drop_rows_without_data
from rlpipe.sources.log_table import AVERAGE, axis_facts, find_axis, is_score
from rlpipe.sources.names import Name, cleanrl_name
from rlpipe.sources.run import Run, foreign_run

_EXTRA = re.compile(r"(__MIN|__MAX| - _step)$", re.IGNORECASE)


def is_chart_header(names: list[str]) -> bool:
    plain = [name for name in names if " - " not in name]
    has_axis = find_axis(plain) is not None or any("time" in name for name in plain)
    return has_axis and len(plain) < len(names) and "game" not in plain


def read_chart(table: Table) -> list[Run]:
    """Reads the axis and the lines wherever they stand. Any other column, such as one of notes, is passed over."""
    path, axis = table.path, find_axis(table.names)
    if axis is None:
        raise InputError(f"{path}: its x axis does not count steps. Export the chart against global_step.")
    titles = {position: title for position, title in enumerate(table.titles) if " - " in title}
    lines = {position: title.rpartition(" - ")[::2] for position, title in titles.items() if not _EXTRA.search(title)}
    metrics = list(dict.fromkeys(metric for _, metric in lines.values()))
    scores = [metric for metric in metrics if is_score(metric)]
    if len(scores) != 1:
        listed = ", ".join(metrics)
        raise InputError(f"{path} must hold one metric that is a score, a return or a reward, not: {listed}.")
    notes = drop_rows_without_data(table, keys=[axis], numbers=[axis, *lines])
    step, (unit, warnings), stem = table.numbers(axis), axis_facts(table, axis), without_gz(path).stem
    runs: list[Run] = []
    for position, (run, metric) in lines.items():
        if metric != scores[0] or not (known := np.isfinite(score := table.numbers(position, gaps=True))).any():
            continue
        name = cleanrl_name(run, stem) or Name(run, stem, sum(other.variant == run for other in runs), stem)
        is_group = re.match(r"[\w.]+: ", run)
        facts = {"unit": unit, "averages": bool(AVERAGE.search(metric) or is_group), "warnings": (*warnings, *notes)}
        episodes = {"step": step[known], "score": score[known]}
        runs.append(foreign_run(path, name, episodes, ("game", "unit", "rows"), **facts))
    return runs
