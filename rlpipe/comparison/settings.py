"""Reads the settings that runs were trained with. No plugin's code runs."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from rlpipe.sources.run import Run

_SHOWN_ALREADY = ("variant", "seed", "env.game", "env.id")


def settings_of(run: Run) -> dict[str, Any]:
    """Returns a run's settings, of which another program's run has none."""
    return (run.record and run.record.settings) or {}


def differing_settings(runs: Sequence[Run]) -> dict[str, np.ndarray]:
    """Returns a column with each run's value, for each setting in which the runs differ.

    Where a run lacks a setting, that is NaN among numbers, and else None.
    """
    flat = [dict(flatten_settings(settings_of(run))) for run in runs]
    columns = {}
    for key in dict.fromkeys(key for each in flat for key in each if key not in _SHOWN_ALREADY):
        values = [each.get(key) for each in flat]
        if len({repr(each.get(key)) for each in flat if each}) > 1:
            kinds = {type(value) for value in values}
            numeric = kinds <= {int, float, type(None)} or kinds == {bool}
            if numeric:
                columns[key] = np.array(values, float if None in values else None)
            else:
                columns[key] = np.array(values, object)
    return columns


def flatten_settings(value: Any, key: str = "") -> Iterator[tuple[str, Any]]:
    """Yields each dotted key with its value.

    A list of plugins gives their names joined by +, and the options of each under its name.
    """
    if isinstance(value, dict):
        for name, item in value.items():
            yield from flatten_settings(item, f"{key}.{name}".lstrip("."))
    elif isinstance(value, list) and all(isinstance(item, dict) and "type" in item for item in value):
        names = [item["type"].rpartition(":")[2] for item in value]
        yield key, "+".join(names)
        for position, (name, item) in enumerate(zip(names, value, strict=True)):
            earlier = names[:position].count(name)
            options = {option: each for option, each in item.items() if option != "type"}
            yield from flatten_settings(options, f"{key}.{name}_{earlier + 1}" if earlier else f"{key}.{name}")
    elif value is not None:
        yield key, str(value) if isinstance(value, list) else value
