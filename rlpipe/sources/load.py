"""Finds results wherever the user points, and names them apart."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from rlpipe.config.commands import Statements
from rlpipe.errors import InputError, as_path, require
from rlpipe.sources.copies import without_copies
from rlpipe.sources.facts import require_plain_scale, restate, with_doubts
from rlpipe.sources.formats import read_path
from rlpipe.sources.published import PREFIX, read_published
from rlpipe.sources.run import Run


def read_sources(sources: Iterable[str | os.PathLike[str]], stated: Statements | None = None) -> list[Run]:
    """Returns the runs of all sources. Variants of one name from different experiments get their experiment's name."""
    runs: dict[tuple[Path, str], Run] = {}
    unused = {(fact, about) for fact, values in (stated or {}).items() for about in values}
    for source in sources:
        require("each source", source, str | os.PathLike, "a path")
        label, path = _split(os.fspath(source))
        found = read_path(path) if os.path.exists(path) else read_published(str(path).removeprefix(PREFIX))  # noqa: PTH110
        for fact, values in (stated or {}).items():
            named = (
                each for each in values if each and (each in (label, os.fspath(source)) or as_path(fact, each) == path)
            )
            if (about := next(named, None)) in values and any(fact in run.unknown for run in found):
                found = [restate(run, fact, values[about]) if fact in run.unknown else run for run in found]
                unused.discard((fact, about))
        require_plain_scale(found)
        found = _qualified(found) if label else found
        several = len({run.variant for run in found}) > 1
        for run in found:
            if label:  # sources with one label are one variant, wherever they come from
                run = replace(run, variant=f"{label}/{run.variant}" if several else label, experiment="")
            if runs.setdefault((run.path.resolve(), run.name), run) is not run and run.unknown:
                _require_same(runs[run.path.resolve(), run.name], run)
    if not runs:
        raise InputError("name at least one folder or table of results.")
    for fact, about in sorted(unused, key=str):
        which = f'no source "{about}"' if about else "no source"
        raise InputError(f"the {fact} is stated, but there is {which} that leaves it open.")
    distinct: dict[str, Run] = {}
    for run in _qualified(list(runs.values())):
        if (other := distinct.setdefault(run.name, run)) is not run:
            raise InputError(f"{other.path} and {run.path} are both {run.name}. Name them apart with LABEL=PATH.")
    return without_copies(list(map(with_doubts, distinct.values())))


def home_of(source: str | os.PathLike[str]) -> Path:
    """Returns where the things that are made of a source go: into the source if that is a folder, else into the current
    one.
    """
    return path if os.path.isdir(path := as_path("PATH", source)) else Path()  # noqa: PTH112 - this never raises


def warnings_of(runs: Sequence[Run]) -> list[str]:
    return list(dict.fromkeys(warning for run in runs for warning in run.warnings))


def _split(source: str) -> tuple[str | None, Path]:
    """Splits LABEL=PATH. A label may hold "=" and so may a path. The longest path that exists wins."""
    cuts = [position for position, letter in enumerate(source) if letter == "=" and 0 < position < len(source) - 1]
    for label, path in [(None, source), *((source[:cut], source[cut + 1 :]) for cut in cuts)]:
        if os.path.exists(path := os.path.expanduser(path)) or path.startswith(PREFIX):  # noqa: PTH110, PTH111 - these never raise
            return label, Path(path)
    raise InputError(f"{source}: there is no such file or folder.")


def _require_same(one: Run, other: Run) -> None:
    """Refuses two different runs of one name.

    A source may be named twice, but two runs in one file must not hide each other.
    """
    if not np.array_equal(one.episodes["score"], other.episodes["score"]):
        raise InputError(f"{one.path} holds two runs that are both {one.name}. Rename one, or remove it.")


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
