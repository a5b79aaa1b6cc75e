"""`rlpipe run`: read the experiment, plan its runs, and have an engine train each.

What is heavy is imported only once the file has been read, so that a typo is answered at once.
"""

import os
from collections.abc import Mapping, Sequence
from numbers import Integral
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from rlpipe import plugins
from rlpipe.config.document import Node, Origin
from rlpipe.config.sweep import Draft, keep_stored_names, located, read_experiment
from rlpipe.config.validation import validate
from rlpipe.errors import InputError, as_path, require
from rlpipe.experiment.comparing import Contest
from rlpipe.experiment.engines import check_engine
from rlpipe.experiment.request import Request
from rlpipe.learners.options import STOCK_OPTIONS
from rlpipe.rundir.code import CodeReader
from rlpipe.rundir.folder import RunFolder
from rlpipe.rundir.snapshot import stored_overrides
from rlpipe.system import machine

if TYPE_CHECKING:
    from rlpipe.experiment.launcher import Launcher
    from rlpipe.results.verdict import Verdict
    from rlpipe.system.ranks import Ranks
    from rlpipe.training.recorder import Observer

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
) -> tuple[Source, Overrides, Variants, Request]:
    """Checks the arguments of `run`. `settings` are overrides that come after those given."""
    if unknown:
        raise InputError(f'an experiment takes no option "{min(unknown)}".')
    require("overrides", overrides, Mapping | None, 'a dict, such as {"learner.lr": 1e-3}')
    require("variant", variant, str | Integral | None, "a name")
    require("jobs", jobs, Integral | None, "a whole number")
    require("engine", engine, str, "a name")
    if overwrite not in (True, False, None, "changed"):
        raise InputError(f'overwrite must be True, False or "changed", not {overwrite!r}.')
    origin = Origin("overrides", Path.cwd())
    assignments = [(str(key), Node.of(value, origin)) for key, value in {**(overrides or {}), **settings}.items()]
    source = experiment if isinstance(experiment, Mapping) else as_path("experiment", experiment)
    request = Request(as_path("out", out), "changed" if overwrite == "changed" else bool(overwrite), jobs, engine)
    return source, assignments, variant, request._replace(quiet=bool(quiet))


def run_experiment(experiment: Source, overrides: Overrides, variant: Variants, request: Request) -> list[Path]:
    drafts, place, reader = _read(experiment, overrides, variant, request.out)
    contest = None if variant else Contest.of(drafts, request.out)  # a part of the variants is not the whole contest
    launcher = _launcher(drafts, request, reader, len(drafts))
    from rlpipe.experiment.launcher import advising
    from rlpipe.experiment.messages import compare_variants, conclude, foretell, list_runs

    planned, output = launcher.plan(drafts, place or request.out), launcher.output
    if request.dry_run:
        compare_variants(planned, output)
        list_runs(planned, output)
        foretell(planned, launcher.engine.runs_here(len(drafts)), output)
    else:
        with advising(request.overwrite is True):
            if contest:
                launcher.on_leader(contest.record)
            conclude(planned, launcher.train(planned), output, waited=launcher.engine.waits)
    return [job.folder.path for job in planned]


def compare_experiment(
    experiment: Source, overrides: Overrides, variant: Variants, request: Request
) -> list["Verdict"]:
    """Trains in rounds. Whichever variants are picked, the baseline is among them."""
    drafts, _, reader = _read(experiment, overrides, None, request.out)
    contest = Contest.of(drafts, request.out)
    if variant:
        picked = {draft.config.variant for draft in _read(experiment, overrides, variant, request.out)[0]}
        drafts = [draft for draft in drafts if draft.config.variant in (contest.baseline, *picked)]
    cells = {(draft.config.variant, draft.config.env.label) for draft in drafts}
    launcher = _launcher(drafts, request, reader, len(cells) * contest.max_seeds)
    from rlpipe.experiment.rounds import compare_in_rounds

    return compare_in_rounds(drafts, contest, launcher)


def _launcher(drafts: list[Draft], request: Request, reader: CodeReader, runs: int) -> "Launcher":
    """This is where torch is first imported."""
    check_engine(request.engine, request.jobs)
    _require_portable(drafts, request, runs)
    machine.prepare_process()
    from rlpipe.experiment.launcher import Launcher

    return Launcher(request, train_run, reader, drafts[0].root.origin.folder, runs)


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


def _require_portable(drafts: list[Draft], request: Request, runs: int) -> None:
    unsaved = [
        each.name for draft in drafts for each in draft.config.references() if each.name.startswith(plugins.UNSAVED)
    ]
    if unsaved and (request.engine != "local" or min(request.jobs or 1, runs) > 1):
        raise InputError(f"{plugins.short_name(unsaved[0])} exists only in this process. Leave out jobs and engine.")


def _read(
    experiment: Source, overrides: Overrides, variant: Variants, out: Path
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
    keep_stored_names(drafts, lambda draft: out / draft.config.name)
    for draft in drafts:
        if options := STOCK_OPTIONS.get(draft.config.learner.type):
            with located(draft.root):
                validate(options, draft.config.learner.options, ("learner",))
    if place and (len(drafts) > 1 or variant):
        raise InputError(f"a run's folder can only go on as it is. To start new runs from it, name {place.config}.")
    return drafts, place, CodeReader(stored)
