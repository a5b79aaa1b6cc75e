"""Implements `rlpipe.load_results`."""

import os
from collections.abc import Mapping
from typing import Literal

import numpy as np

from rlpipe.comparison.pooling import split_unlike
from rlpipe.comparison.settings import differing_settings
from rlpipe.config.commands import SourceOptions
from rlpipe.errors import InputError, warn
from rlpipe.sources.load import read_sources, warnings_of

Stated = str | float | Mapping[str, str | float] | None

_WHOLE = ("step", "length", "env")


def load_results(
    *sources: str | os.PathLike[str],
    table: Literal["episodes", "metrics", "evaluations"] = "episodes",
    game: Stated = None,
    unit: Stated = None,
    rows: Stated = None,
    budget: Stated = None,
    scale: Stated = None,
    settings: bool = False,
) -> dict[str, np.ndarray]:
    """Returns tidy columns of equal length, which `pandas.DataFrame` takes as they are.

    They are `variant`, `game` and `seed`, then those of the `table`, with NaN where a run lacks one. Sources are
    as for `rlpipe plot`, each optionally as `LABEL=PATH`. `game`, `unit`, `rows`, `budget` and `scale` are as its
    flags: a value for all sources that do not say, or a dict of values by label or path. With `settings`, each
    setting in which the runs differ is a column too, under its dotted key.
    """
    if table not in ("episodes", "metrics", "evaluations"):
        raise InputError(f'unknown table "{table}". Choose from: episodes, metrics, evaluations.')
    runs = split_unlike(
        read_sources(sources, SourceOptions(game=game, unit=unit, rows=rows, budget=budget, scale=scale).statements())
    )
    for warning in warnings_of(runs):
        warn(warning)
    tables = [run.table(table) for run in runs]
    counts = [len(columns.get("step", ())) for columns in tables]
    tidy = {key: np.repeat([getattr(run, key) for run in runs], counts) for key in ("variant", "game", "seed")}
    for name in dict.fromkeys(name for columns in tables for name in columns):
        values = np.concatenate(
            [columns.get(name, np.full(count, np.nan)) for columns, count in zip(tables, counts, strict=True)]
        )
        whole = (name in _WHOLE or name == "truncated") and (values % 1 == 0).all()
        tidy[name] = values.astype(bool if name == "truncated" else np.int64) if whole else values
    if settings:
        for key, column in differing_settings(runs).items():
            tidy[f"settings.{key}" if key in tidy else key] = np.repeat(column, counts)
    return tidy
