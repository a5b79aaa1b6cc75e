"""`rlpipe run`: read the experiment, plan its runs, and have an engine train each.

What is heavy is imported only once the file has been read, so that a typo is answered at once.
"""

import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from numbers import Integral
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

from rlpipe import plugins
from rlpipe.config.document import Node, Origin
from rlpipe.config.sweep import Draft, keep_stored_names, located, read_experiment
from rlpipe.config.validation import validate
from rlpipe.errors import InputError, RunError, as_path, require
from rlpipe.experiment.engines import check_engine, load_engine
from rlpipe.learners.options import STOCK_OPTIONS
from rlpipe.rundir.code import CodeReader
from rlpipe.rundir.folder import RunFolder
from rlpipe.rundir.snapshot import stored_overrides
from rlpipe.system import machine, signals

if TYPE_CHECKING:
    from rlpipe.experiment.plan import Overwrite
    from rlpipe.system.ranks import Ranks
    from rlpipe.training.recorder import Observer

Source = Path | Mapping[str, Any]
Variants = str | tuple[str, ...] | None
Overrides = Iterable[tuple[str, Node]]


class Request(NamedTuple):
    """The flags of `rlpipe run` that are not settings."""

    out: Path
    overwrite: "Overwrite"
    jobs: int | None
    engine: str
    dry_run: bool = False
    quiet: bool = False


def run(
    experiment: str | os.PathLike[str] | Mapping[str, Any],
    *,
    overrides: Mapping[str, Any] | None = None,
    variant: str | None = None,
    out: str | os.PathLike[str] = "results",
    overwrite: bool | Literal["changed"] = False,
    jobs: int | None = None,
    engine: str = "local",
    quiet: bool = False,
) -> list[Path]:
    """Does what `rlpipe run` does, and returns the runs' folders.

    Args:
        experiment: A file, a run's folder, or what a file would hold, as a dict.
        overrides: As `--set`, such as {"learner.lr": 1e-3}.
        overwrite: True as `--overwrite`, or "changed" as `--overwrite-changed`.
        quiet: Prints warnings only.

    Raises:
        InputError: For bad input, before anything is created.
        RunError: If a run failed, once the others have ended.
    """
    require("overrides", overrides, Mapping | None, 'a dict, such as {"learner.lr": 1e-3}')
    require("variant", variant, str | Integral | None, "a name")
    require("jobs", jobs, Integral | None, "a whole number")
    require("engine", engine, str, "a name")
    if overwrite not in (True, False, None, "changed"):
        raise InputError(f'overwrite must be True, False or "changed", not {overwrite!r}.')
    origin = Origin("overrides", Path.cwd())
    assignments = [(str(key), Node.of(value, origin)) for key, value in (overrides or {}).items()]
    source = experiment if isinstance(experiment, Mapping) else as_path("experiment", experiment)
    request = Request(as_path("out", out), "changed" if overwrite == "changed" else bool(overwrite), jobs, engine)
    return run_experiment(source, assignments, variant, request._replace(quiet=bool(quiet)))


def run_experiment(experiment: Source, overrides: Overrides, variant: Variants, request: Request) -> list[Path]:
    drafts, place, reader = _read(experiment, overrides, variant)
    keep_stored_names(drafts, lambda draft: request.out / draft.config.name)
    check_engine(request.engine, request.jobs)
    _require_portable(drafts, request)
    machine.prepare_process()
    from rlpipe.experiment.messages import compare_variants, conclude, foretell, list_runs, warn_of_slips
    from rlpipe.experiment.plan import Planner, prepare
    from rlpipe.experiment.progress import Output
    from rlpipe.system.ranks import join_ranks

    ranks = join_ranks()
    output = Output(quiet=request.quiet or not ranks.leads)
    engine = load_engine(request.engine)(train_run, output, request.jobs, ranks)
    out, sharing = place or request.out, engine.runs_here(len(drafts))
    planner = Planner(reader, sharing, ranks)
    planned = ranks.from_leader(lambda: planner.plan(drafts, out, request.overwrite, output.note))
    if ranks.leads:
        warn_of_slips(planned, output)
    if request.dry_run:
        compare_variants(planned, output)
        list_runs(planned, output)
        foretell(planned, sharing, output)
        return [job.folder.path for job in planned]
    engine.check([job for job in planned if job.is_due])
    with _advising(request.overwrite is True):
        with signals.deferred():  # so that all runs have been replaced, or none
            due = ranks.from_leader(lambda: prepare(planned, drafts[0].root.origin.folder, output))
        conclude(planned, engine.run(due) if due else {}, output, waited=engine.waits)
    return [job.folder.path for job in planned]


def train_run(folder: RunFolder, observer: "Observer", cores: int, ranks: "Ranks") -> None:
    """What every engine does with a prepared folder, in this process or another."""
    from rlpipe.evaluation.play import play_during_training
    from rlpipe.training.session import open_session

    with open_session(folder, observer, cores, ranks) as session:
        if session:
            session.train(evaluate=play_during_training, conclude=draw_curve)


def draw_curve(folder: RunFolder) -> None:
    from rlpipe.results.plot import draw_curves
    from rlpipe.results.sources.run_folder import read_run

    draw_curves([read_run(folder)], [folder.curve])


@contextmanager
def _advising(overwritten: bool) -> Iterator[None]:
    """Notes how to go on, on whatever ends the block early."""
    try:
        yield
    except (KeyboardInterrupt, RunError) as error:
        if overwritten:
            error.add_note("To resume, run the command without --overwrite, which would start afresh once more.")
        elif isinstance(error, KeyboardInterrupt):
            error.add_note("Run the same command again to resume.")
        raise


def _require_portable(drafts: list[Draft], request: Request) -> None:
    unsaved = [
        each.name for draft in drafts for each in draft.config.references() if each.name.startswith(plugins.UNSAVED)
    ]
    if unsaved and (request.engine != "local" or min(request.jobs or 1, len(drafts)) > 1):
        raise InputError(f"{plugins.short_name(unsaved[0])} exists only in this process. Leave out jobs and engine.")


def _read(
    experiment: Source, overrides: Overrides, variant: Variants
) -> tuple[list[Draft], RunFolder | None, CodeReader]:
    """Returns the runs, the folder of a single run that is to go on where it is, and a reader of their code."""
    place = stored = None
    if isinstance(experiment, Path) and experiment.is_dir():
        place = RunFolder.find_one(experiment)
        experiment = place.config
    if isinstance(experiment, Path) and experiment.name == "config.yaml":
        folder = RunFolder(experiment.parent)
        if folder.record.exists() or folder.has_progress():
            stored, overrides = folder, [*stored_overrides(folder), *overrides]
    drafts = read_experiment(experiment, overrides, variant)
    for draft in drafts:
        if options := STOCK_OPTIONS.get(draft.config.learner.type):
            with located(draft.root):
                validate(options, draft.config.learner.options, ("learner",))
    if place and (len(drafts) > 1 or variant):
        raise InputError(f"a run's folder can only go on as it is. To start new runs from it, name {place.config}.")
    return drafts, place, CodeReader(stored)
