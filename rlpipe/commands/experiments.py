"""Checks the arguments of a command that trains, reads its experiment, and makes its driver.

What is heavy is imported only once the file has been read, so that a typo is answered at once.
"""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from numbers import Integral
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from rlpipe import plugins
from rlpipe.config.commands import LaunchOptions
from rlpipe.config.document import Node, Origin
from rlpipe.config.experiment import RunSpec, keep_stored_names, located, read_experiment
from rlpipe.config.validation import validate
from rlpipe.engines import check_engine
from rlpipe.errors import InputError, as_path, require
from rlpipe.learners.options import BUILT_IN_OPTIONS
from rlpipe.rundir.code import CodeReader, KeptCode
from rlpipe.rundir.experiment_folder import EXPERIMENT, ExperimentFolder
from rlpipe.rundir.folder import RunFolder
from rlpipe.rundir.snapshot import stored_experiment
from rlpipe.system import machine

if TYPE_CHECKING:
    from rlpipe.launch.driver import Driver

Source = Path | Mapping[str, Any]
Variants = str | tuple[str, ...] | None
Overrides = Sequence[tuple[str, Node]]


class Runs(NamedTuple):
    """Holds the runs that a command has been given.

    Attributes:
        options: The command's, with the `out` that holds these runs.
        place: The folder of a single run that is to go on where it is.
        reader: Reads their code.
    """

    specs: list[RunSpec]
    options: LaunchOptions
    place: RunFolder | None
    reader: CodeReader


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


def make_driver(runs: Runs, most_at_once: int) -> "Driver":
    """Makes the command's driver. This is where torch is first imported."""
    specs, options, _, reader = runs
    check_engine(options.engine, options.jobs)
    _require_portable(specs, options, most_at_once)
    machine.prepare_process()
    from rlpipe.launch.driver import Driver

    return Driver(options, reader, specs[0].root.origin.folder, most_at_once)


def _require_portable(specs: list[RunSpec], options: LaunchOptions, runs: int) -> None:
    unsaved = [
        each.name for spec in specs for each in spec.config.references() if each.name.startswith(plugins.UNSAVED)
    ]
    if unsaved and (options.engine != "local" or min(options.jobs or 1, runs) > 1):
        raise InputError(f"{plugins.short_name(unsaved[0])} exists only in this process. Leave out jobs and engine.")


def read_runs(experiment: Source, overrides: Overrides, variant: Variants, options: LaunchOptions) -> Runs:
    """Reads a file, a dict, a run's folder or an experiment's folder. The folders go on where they are."""
    if isinstance(experiment, Path) and experiment.is_dir():
        if ExperimentFolder.at(experiment):
            return _of_experiment_folder(experiment, overrides, variant, options)
        return _of_run_folder(_only_run(experiment), overrides, variant, options)

    kept: RunFolder | KeptCode | None = None
    source: Source | Node = experiment
    if isinstance(experiment, Path):
        run = RunFolder(experiment.parent)
        if experiment == run.config and (run.record.exists() or run.has_progress()):
            kept = run
            source = stored_experiment(run)
        elif experiment.name == EXPERIMENT and (folder := ExperimentFolder.at(experiment.parent)):
            kept = _kept_code(folder)
    return Runs(_read_specs(source, overrides, variant, options.out), options, None, CodeReader(kept))


def _of_experiment_folder(path: Path, overrides: Overrides, variant: Variants, options: LaunchOptions) -> Runs:
    home = path.resolve() if path.name in ("", "..") else path
    folder = ExperimentFolder(home)
    kept = _kept_code(folder)
    renamed = [*overrides, ("name", Node.of(home.name, Origin(str(path), home)))]
    specs = _read_specs(folder.experiment, renamed, variant, home.parent)
    runs = RunFolder.find_all(home)
    if len(specs) == len(runs) == 1 and runs[0].seed == specs[0].config.seed and not variant:
        return _of_run_folder(runs[0], overrides, variant, options)  # which knows if the run has been extended since
    return Runs(specs, options._replace(out=home.parent), None, CodeReader(kept))


def _of_run_folder(run: RunFolder, overrides: Overrides, variant: Variants, options: LaunchOptions) -> Runs:
    specs = _read_specs(stored_experiment(run), overrides, variant, options.out)
    if len(specs) > 1 or variant:
        raise InputError(f"a run's folder can only go on as it is. To start new runs from it, name {run.config}.")
    return Runs(specs, options, run, CodeReader(run))


def _only_run(path: Path) -> RunFolder:
    try:
        return RunFolder.find_one(path)
    except InputError as error:
        if len(RunFolder.find_all(path)) > 1:
            error.add_note(f"It has no {EXPERIMENT} to go on from. Naming the experiment's own file writes one.")
        raise


def _kept_code(folder: ExperimentFolder) -> KeptCode:
    """The files that the code reads are known only once it has run, so their copies are in the runs' folders."""
    record = folder.read_record()
    inputs: dict[str, Path] = {}
    for run in RunFolder.find_all(folder.path):
        with suppress(InputError):  # planning names a damaged run
            inputs |= KeptCode.of(run).inputs
    return KeptCode(folder.files, record.files if record else {}, inputs)


def _read_specs(experiment: Source | Node, overrides: Overrides, variant: Variants, out: Path) -> list[RunSpec]:
    specs = read_experiment(experiment, overrides, variant)
    for name in {spec.config.name for spec in specs}:
        keep_stored_names([spec for spec in specs if spec.config.name == name], out / name)
    for spec in specs:
        if options := BUILT_IN_OPTIONS.get(spec.config.learner.type):
            with located(spec.root):
                validate(options, spec.config.learner.options, ("learner",))
    return specs
