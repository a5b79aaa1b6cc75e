"""Checks the arguments of a command that trains, reads its experiment, and makes its driver.

What is heavy is imported only once the file has been read, so that a typo is answered at once.
"""

from collections.abc import Mapping, Sequence
from numbers import Integral
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rlpipe import plugins
from rlpipe.config.commands import LaunchOptions
from rlpipe.config.document import Node, Origin
from rlpipe.config.experiment import RunSpec, keep_stored_names, located, read_experiment
from rlpipe.config.validation import validate
from rlpipe.engines import check_engine
from rlpipe.errors import InputError, as_path, require
from rlpipe.learners.options import BUILT_IN_OPTIONS
from rlpipe.rundir.code import CodeReader
from rlpipe.rundir.folder import RunFolder
from rlpipe.rundir.snapshot import stored_experiment
from rlpipe.system import machine

if TYPE_CHECKING:
    from rlpipe.launch.driver import Driver

Source = Path | Mapping[str, Any]
Variants = str | tuple[str, ...] | None
Overrides = Sequence[tuple[str, Node]]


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


def make_driver(specs: list[RunSpec], options: LaunchOptions, reader: CodeReader, runs: int) -> "Driver":
    """Makes the command's driver. This is where torch is first imported."""
    check_engine(options.engine, options.jobs)
    _require_portable(specs, options, runs)
    machine.prepare_process()
    from rlpipe.launch.driver import Driver

    return Driver(options, reader, specs[0].root.origin.folder, runs)


def _require_portable(specs: list[RunSpec], options: LaunchOptions, runs: int) -> None:
    unsaved = [
        each.name for spec in specs for each in spec.config.references() if each.name.startswith(plugins.UNSAVED)
    ]
    if unsaved and (options.engine != "local" or min(options.jobs or 1, runs) > 1):
        raise InputError(f"{plugins.short_name(unsaved[0])} exists only in this process. Leave out jobs and engine.")


def read_runs(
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
    for name in {spec.config.name for spec in specs}:
        keep_stored_names([spec for spec in specs if spec.config.name == name], out / name)
    for spec in specs:
        if options := BUILT_IN_OPTIONS.get(spec.config.learner.type):
            with located(spec.root):
                validate(options, spec.config.learner.options, ("learner",))
    if place and (len(specs) > 1 or variant):
        raise InputError(f"a run's folder can only go on as it is. To start new runs from it, name {place.config}.")
    return specs, place, CodeReader(stored)
