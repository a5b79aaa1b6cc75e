"""Reads the CSV that Weights & Biases exports from a chart: the x axis, then `RUN - METRIC` for each line."""

import re

import numpy as np

from rlpipe.errors import InputError
from rlpipe.results.sources.run import Name, Run, foreign_run
from rlpipe.rundir.table import Table

_EXTRA = re.compile(r"(__MIN|__MAX| - _step)$", re.IGNORECASE)
_SCORE = re.compile(r"return|rew|score", re.IGNORECASE)


def is_chart_header(names: list[str]) -> bool:
    return len(names) > 1 and all(" - " in name for name in names[1:]) and bool(re.search("step|frame|time", names[0]))


def read_chart(table: Table) -> list[Run]:
    axis, path = table.titles[0], table.path
    if not re.search("step|frame", axis, re.IGNORECASE):
        raise InputError(f'{path}: its x axis is "{axis}". Export the chart with steps on that axis.')
    titles = {position: title for position, title in enumerate(table.titles) if position and not _EXTRA.search(title)}
    lines = {position: title.rpartition(" - ")[::2] for position, title in titles.items()}
    metrics = list(dict.fromkeys(metric for _, metric in lines.values()))
    scores = [metric for metric in metrics if _SCORE.search(metric)]
    if len(scores) != 1:
        raise InputError(
            f"{path} must hold one metric that is a score, a return or a reward, not: {', '.join(metrics)}."
        )
    warnings = [f'{path}: "Step" counts calls to wandb.log, unless the program set it. Export against global_step.']
    warnings = warnings if axis.lower() == "step" else []
    step, runs = table.numbers(0), list[Run]()
    for position, (run, metric) in lines.items():
        score = table.numbers(position, gaps=True)
        if metric == scores[0] and (known := np.isfinite(score)).any():
            twins = sum(other.variant == run for other in runs)
            name = Name.of_cleanrl(run, path.stem) or Name(run, path.stem, twins, path.stem)
            averages = bool(
                re.search("mean|avg|average", metric, re.IGNORECASE) or re.match(r"[\w.]+: ", run)
            )  # a group
            episodes, unit = {"step": step[known], "score": score[known]}, 0.25 if "frame" in axis.lower() else 1
            unknown = ("game", "unit", "rows")
            runs.append(
                foreign_run(path, name, episodes, unknown, unit=unit, averages=averages, warnings=tuple(warnings))
            )
    return runs
