"""Reads an experiment, plans its runs, and has an engine train each, for `rlpipe run`.

What is heavy is imported only once the file has been read, so that a typo is answered at once.
"""

import os
from collections.abc import Mapping, Sequence
from numbers import Integral
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from rlpipe import plugins
from rlpipe.config.commands import LaunchOptions
from rlpipe.config.document import Node, Origin
from rlpipe.config.sweep import RunSpec, keep_stored_names, located, read_experiment
from rlpipe.config.validation import validate
from rlpipe.errors import InputError, as_path, require
from rlpipe.launch.engines import check_engine
from rlpipe.learners.options import BUILT_IN_OPTIONS
from rlpipe.rundir.code import CodeReader
from rlpipe.rundir.folder import RunFolder
from rlpipe.rundir.snapshot import stored_experiment
from rlpipe.system import machine

if TYPE_CHECKING:
    from rlpipe.launch.launcher import Launcher
    from rlpipe.verdict import Verdict

Source = Path | Mapping[str, Any]
Variants = str | tuple[str, ...] | None
Overrides = Sequence[tuple[str, Node]]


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
        experiment: A file, a run's folder, or what a file would hold, as a dict.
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


def parse_arguments(
    experiment: Any,
    settings: Mapping[str, Any],
    /,
    overrides: Any = None,
    variant: Any = None,
    out: Any = "results",
    overwrite: Any = False,
    jobs: Any = None,
    engine: Any = "local",
    quiet: Any = False,
    **unknown: Any,
) -> tuple[Source, Overrides, Variants, LaunchOptions]:
    """Checks the arguments of `run`. `settings` are overrides that come after those given."""
    if unknown:
        raise InputError(f'an experiment takes no option "{min(unknown)}".')
    require("overrides", overrides, Mapping | None, 'a dict, such as {"learner.lr": 1e-3}')
    require("variant", variant, str | Integral | None, "a name")
    if isinstance(jobs, str) and jobs == "auto":
        jobs = None
    require("jobs", jobs, Integral | None, 'a whole number or "auto"')
    require("engine", engine, str, "a name")
    if overwrite not in (True, False, None, "changed"):
        raise InputError(f'overwrite must be True, False or "changed", not {overwrite!r}.')
    origin = Origin("overrides", Path.cwd())
    assignments = [(str(key), Node.of(value, origin)) for key, value in {**(overrides or {}), **settings}.items()]
    source = experiment if isinstance(experiment, Mapping) else as_path("experiment", experiment)
    options = LaunchOptions(as_path("out", out), "changed" if overwrite == "changed" else bool(overwrite), jobs, engine)
    return source, assignments, variant, options._replace(quiet=bool(quiet))


def run_experiment(experiment: Source, overrides: Overrides, variant: Variants, options: LaunchOptions) -> list[Path]:
    specs, place, reader = _read(experiment, overrides, variant, options.out)
    question = None
    if not variant and len({spec.config.variant for spec in specs}) > 1:  # a part of the variants asks less
        from rlpipe.launch.question import Question

        question = Question.of(specs, options.out)
    launcher = _launcher(specs, options, reader, len(specs))
    from rlpipe.launch.launcher import advising
    from rlpipe.launch.messages import compare_variants, conclude, list_runs, tell_duration

    planned, output = launcher.plan(specs, place or options.out), launcher.output
    if options.dry_run:
        compare_variants(planned, output)
        list_runs(planned, output)
        tell_duration(planned, launcher.at_once([run for run in planned if run.needs_training]), output)
    else:
        with advising(options.overwrite is True):
            if question:
                launcher.on_leader(question.record_terms)
            conclude(planned, launcher.train(planned), output, waited=launcher.engine.waits)
    return [run.folder.path for run in planned]


def compare_experiment(
    experiment: Source, overrides: Overrides, variant: Variants, options: LaunchOptions
) -> list["Verdict"]:
    """Trains in rounds. Whichever variants are picked, the baseline is among them."""
    specs, _, reader = _read(experiment, overrides, None, options.out)
    from rlpipe.launch.question import Question

    question = Question.of(specs, options.out)
    question.require_answerable()
    judged = [arm.name for arm in question.plan.variants]
    if variant:
        picked = {spec.config.variant for spec in _read(experiment, overrides, variant, options.out)[0]}
        judged = [name for name in judged if name in picked]
        if not judged:
            raise InputError("there is nothing to compare: --variant picks only the baseline.")
    launcher = _launcher(specs, options, reader, len(question.cells) * question.max_seeds)
    from rlpipe.launch.rounds import compare_in_rounds

    return compare_in_rounds(question, judged, launcher)


def _launcher(specs: list[RunSpec], options: LaunchOptions, reader: CodeReader, runs: int) -> "Launcher":
    """Makes the command's launcher. This is where torch is first imported."""
    check_engine(options.engine, options.jobs)
    _require_portable(specs, options, runs)
    machine.prepare_process()
    from rlpipe.launch.launcher import Launcher

    return Launcher(options, reader, specs[0].root.origin.folder, runs)


def _require_portable(specs: list[RunSpec], options: LaunchOptions, runs: int) -> None:
    unsaved = [
        each.name for spec in specs for each in spec.config.references() if each.name.startswith(plugins.UNSAVED)
    ]
    if unsaved and (options.engine != "local" or min(options.jobs or 1, runs) > 1):
        raise InputError(f"{plugins.short_name(unsaved[0])} exists only in this process. Leave out jobs and engine.")


def _read(
    experiment: Source, overrides: Overrides, variant: Variants, out: Path
) -> tuple[list[RunSpec], RunFolder | None, CodeReader]:
    """Returns the runs, the folder of a single run that is to go on where it is, and a reader of their code."""
    place = stored = None
    if isinstance(experiment, Path) and experiment.is_dir():
        place = RunFolder.find_one(experiment)
        experiment = place.config
    if isinstance(experiment, Path) and experiment.name == "config.yaml":
        folder = RunFolder(experiment.parent)
        if folder.record.exists() or folder.has_progress():
            stored = folder
    specs = read_experiment(stored_experiment(stored) if stored else experiment, overrides, variant)
    keep_stored_names(specs, lambda spec: out / spec.config.name)
    for spec in specs:
        if options := BUILT_IN_OPTIONS.get(spec.config.learner.type):
            with located(spec.root):
                validate(options, spec.config.learner.options, ("learner",))
    if place and (len(specs) > 1 or variant):
        raise InputError(f"a run's folder can only go on as it is. To start new runs from it, name {place.config}.")
    return specs, place, CodeReader(stored)
