"""Finding results wherever the user points, and naming them apart."""

import os
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Literal

import numpy as np

from rlpipe.analysis.sources.record import Run
from rlpipe.analysis.sources.run_folder import read_run
from rlpipe.analysis.sources.sb3_monitor import PATTERN, read_monitor_runs
from rlpipe.analysis.sources.score_table import read_score_table
from rlpipe.errors import InputError
from rlpipe.store.folder import RunFolder

_WHOLE = ("step", "length", "env")


def load_results(
    *sources: str | os.PathLike[str], table: Literal["episodes", "metrics", "evaluations"] = "episodes"
) -> dict[str, np.ndarray]:
    """Tidy columns of equal length, which `pandas.DataFrame` takes as they are.

    They are `variant`, `game` and `seed`, then those of the `table`, with NaN where a run lacks one. Sources are
    as for `rlpipe plot`: folders of runs, Monitor folders or tables of scores, each optionally as `LABEL=PATH`.
    """
    if table not in ("episodes", "metrics", "evaluations"):
        raise InputError(f'unknown table "{table}". Choose from: episodes, metrics, evaluations.')
    runs = read_sources(os.fspath(source) for source in sources)
    tables = [run.table(table) for run in runs]
    counts = [len(columns.get("step", ())) for columns in tables]
    tidy = {key: np.repeat([getattr(run, key) for run in runs], counts) for key in ("variant", "game", "seed")}
    for name in dict.fromkeys(name for columns in tables for name in columns):
        values = np.concatenate(
            [columns.get(name, np.full(count, np.nan)) for columns, count in zip(tables, counts, strict=True)]
        )
        whole = (name in _WHOLE or name == "truncated") and (values % 1 == 0).all()
        tidy[name] = values.astype(bool if name == "truncated" else np.int64) if whole else values
    return tidy


def read_sources(sources: Iterable[str]) -> list[Run]:
    """The runs of all sources. Variants of one name from different experiments get their experiment's name."""
    runs: dict[tuple[Path, str], Run] = {}
    for source in sources:
        label, path = _split(source)
        found = _qualified(_read(path)) if label else _read(path)
        several = len({run.variant for run in found}) > 1
        for run in found:
            if label:  # sources with one label are one variant, wherever they come from
                run = replace(run, variant=f"{label}/{run.variant}" if several else label, experiment="")
            runs.setdefault((run.path.resolve(), run.name), run)
    if not runs:
        raise InputError("name at least one folder or table of results.")
    named: dict[str, Run] = {}
    for run in _qualified(list(runs.values())):
        if (other := named.setdefault(run.name, run)) is not run:
            raise InputError(f"{other.path} and {run.path} are both {run.name}. Name them apart with LABEL=PATH.")
    return list(named.values())


def _split(source: str) -> tuple[str | None, Path]:
    """A label may hold "=" and so may a path. The longest path that exists wins."""
    cuts = [position for position, letter in enumerate(source) if letter == "=" and 0 < position < len(source) - 1]
    for label, path in [(None, source), *((source[:cut], source[cut + 1 :]) for cut in cuts)]:
        if os.path.exists(path := os.path.expanduser(path)):  # noqa: PTH110, PTH111 - these never raise
            return label, Path(path)
    raise InputError(f"{source}: there is no such file or folder.")


def _read(path: Path) -> list[Run]:
    if path.is_file() and RunFolder(path.parent).record.exists():
        path = path.parent
    if path.is_file():
        return read_monitor_runs(path) if path.match(PATTERN) else read_score_table(path)
    if runs := [*map(read_run, RunFolder.find_all(path)), *read_monitor_runs(path)]:
        return runs
    raise InputError(f"{path}: there are no runs here, neither rlpipe's (run.json) nor Monitor logs ({PATTERN}).")


def _qualified(runs: list[Run]) -> list[Run]:
    experiments: dict[str, set[str]] = {}
    for run in runs:
        experiments.setdefault(run.variant, set()).add(run.experiment)
    return [
        replace(run, variant=f"{run.experiment}/{run.variant}".removesuffix("/default"))
        if len(experiments[run.variant]) > 1 and run.experiment
        else run
        for run in runs
    ]
