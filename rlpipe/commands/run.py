"""Implements `rlpipe run`."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from rlpipe.config.commands import LaunchOptions

if TYPE_CHECKING:
    pass

from rlpipe.commands.experiments import Overrides, Source, Variants, make_driver, parse_arguments, read_runs


def run(
    experiment: str | os.PathLike[str] | Mapping[str, Any],
    *,
    overrides: Mapping[str, Any] | None = None,
    variant: str | None = None,
    out: str | os.PathLike[str] = "results",
    overwrite: bool | Literal["changed"] = False,
    jobs: int | Literal["auto"] | None = "auto",
    engine: str = "local",
    quiet: bool = False,
) -> list[Path]:
    """Does what `rlpipe run` does, and returns the runs' folders.

    Args:
        experiment: A file, a run's or an experiment's folder, or what a file would hold, as a dict.
        overrides: As `--set`, such as {"learner.lr": 1e-3}.
        overwrite: True as `--overwrite`, or "changed" as `--overwrite-changed`.
        jobs: How many runs train at once. "auto" is as many as the cores and the memory hold.
        quiet: Prints warnings only.

    Raises:
        InputError: For bad input, before anything is created.
        RunError: If a run failed, once the others have ended.
    """
    arguments: dict[str, Any] = {"out": out, "overwrite": overwrite, "jobs": jobs, "engine": engine, "quiet": quiet}
    return run_experiment(*parse_arguments(experiment, {}, overrides=overrides, variant=variant, **arguments))


def run_experiment(experiment: Source, overrides: Overrides, variant: Variants, options: LaunchOptions) -> list[Path]:
    runs = read_runs(experiment, overrides, variant, options)
    specs, options, place, _ = runs
    question = None
    if not variant and len({spec.config.variant for spec in specs}) > 1:  # a part of the variants asks less
        from rlpipe.studies.question import Question

        question = Question.of(specs, options.out)
    driver = make_driver(runs, len(specs))
    from rlpipe.studies.all_at_once import run_all

    return driver.drive(run_all(specs, place or options.out, question, driver, is_partial=bool(variant)))
