"""Asks a command for its next runs, has an engine train them, and hands back how that went.

`run`, `compare` and `tune` are three ways to choose the next runs. Each is a generator, which yields a `Round`, is
resumed with the runs that failed in it, and returns the command's result.
"""

import time
from collections.abc import Generator, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from rlpipe.config.commands import EvalOptions, LaunchOptions
from rlpipe.config.experiment import RunSpec
from rlpipe.config.schema import DEFAULT_CONDITION
from rlpipe.engines import load_engine
from rlpipe.engines.jobs import Training
from rlpipe.errors import InputError, RunError
from rlpipe.formatting import counted
from rlpipe.launch.evaluations import plan_evaluations
from rlpipe.launch.messages import Failures, tell_warnings
from rlpipe.planning.parallelism import runs_at_once, tie_to_this_process
from rlpipe.planning.planned_run import PlannedRun
from rlpipe.planning.planner import Planner
from rlpipe.planning.prepare import prepare
from rlpipe.progress.board import watching
from rlpipe.progress.output import Output
from rlpipe.rundir.code import CodeReader
from rlpipe.rundir.folder import RunFolder
from rlpipe.session.train_run import draw_curve_or_warn
from rlpipe.system import machine, signals
from rlpipe.system.ranks import ALONE, join_ranks

_POLL = 30  # seconds between looks at runs that this process does not train itself

T = TypeVar("T")


class Round(NamedTuple):
    """Holds the runs to train next.

    Attributes:
        needs_results: Whether to wait for every run, wherever it trains. A run that diverges is then a result, and no
            failure. Otherwise an engine may only submit the runs.
    """

    runs: Sequence[PlannedRun]
    needs_results: bool = True


Rounds = Generator[Round, Failures, T]


class _End(NamedTuple):
    result: Any


class Driver:
    """Holds one command's engine and planner.

    Under torchrun, only the first process chooses, plans and prepares. The others join it in training.

    Args:
        source: The experiment file's folder, whose git commit the runs record.
        runs: The most that the command hands to the engine at once.
    """

    def __init__(self, options: LaunchOptions, reader: CodeReader, source: Path, runs: int) -> None:
        self.options = options
        self._source = source
        self._ranks = join_ranks()
        self.output = Output(quiet=options.quiet or not self._ranks.leads)
        self.engine = load_engine(options.engine)(self.output, options.jobs, self._ranks)
        self.planner = Planner(reader, self.engine.jobs_here(runs), self._ranks)

    def drive(self, rounds: Rounds[T]) -> T:
        """Trains each round that `rounds` yields, and returns what it returns."""
        with closing(rounds):
            wanted = self._ask(rounds, None)
            with _advising(self.options.overwrite is True):
                while isinstance(wanted, Round):
                    failures = self._train_to_the_end(wanted.runs) if wanted.needs_results else self._train(wanted.runs)
                    wanted = self._ask(rounds, failures)
        return wanted.result

    def plan(self, specs: Sequence[RunSpec], out: Path | RunFolder) -> list[PlannedRun]:
        planned = self.planner.plan(specs, out, self.options.overwrite, self.output.note)
        tell_warnings(planned, self.output)
        return planned

    def require_trainable(self, planned: Sequence[PlannedRun]) -> None:
        """Refuses what the engine cannot run."""
        self.engine.check([Training(run.folder, run.config) for run in planned if run.is_due])

    def at_once(self, runs: Sequence[PlannedRun]) -> int:
        """Returns how many of these runs would share this machine at once, or 0 if they would train elsewhere."""
        if self.options.jobs or self.options.engine != "local" or self._ranks.size > 1:
            return self.engine.jobs_here(max(1, len(runs)))
        count = runs_at_once(runs)
        for run in runs:
            if count > 1 and (tie := tie_to_this_process(run, self.planner.imported)):
                self.output.note(f"The runs take turns in this process, since {tie}.")
                return 1
        return count

    def _is_busy(self, folders: Sequence[RunFolder]) -> bool:
        return bool(self.engine.queued(folders)) or any(folder.state() == "running" for folder in folders)

    def evaluate(self, folders: Sequence[RunFolder]) -> None:
        """Plays each finished run as it was trained, unless that has been done."""
        folders = [folder for folder in folders if folder.state() == "finished" and not folder.cleaned.exists()]
        options = EvalOptions(condition=[DEFAULT_CONDITION])
        jobs = plan_evaluations([folder.path for folder in folders], options, self.output)
        engine = load_engine(self.options.engine)(self.output, self.options.jobs, ALONE)
        for job, result, error in list(engine.run(jobs)):
            if cause := error or result.not_saved:
                raise RunError(f"{job.folder.path} could not be evaluated: {cause}")
        while not engine.waits and self._is_busy(folders):
            time.sleep(_POLL)

    def _ask(self, rounds: Rounds[Any], failures: Any) -> Round | _End:
        def resume() -> Round | _End:
            try:
                return rounds.send(failures)
            except StopIteration as end:
                return _End(end.value)

        return self._ranks.from_leader(resume)

    def _train(self, planned: Sequence[PlannedRun]) -> Failures:
        """Prepares the runs' folders, and hands those that are due to the engine, which may only submit them."""
        self.require_trainable(planned)
        queued = self._already_queued([run for run in planned if run.is_due])
        at_once = self.at_once([run for run in planned if run.needs_training])
        threads = max(1, machine.usable_cores() // at_once) if at_once else None
        with signals.deferred():  # so that all runs have been replaced, or none
            due = self._ranks.from_leader(lambda: prepare(planned, self._source, self.output, threads))
        self._ranks.from_leader(lambda: self._draw_copied(planned))
        jobs = [Training(run.folder, run.config) for run in due if run.folder not in queued]
        if not jobs:
            return {}

        failures: Failures = {}
        engine, in_turn = self.engine.sharing(at_once), at_once == 1
        if at_once > 1:
            self.output.note(f"Training {counted(len(jobs), 'run')}, {at_once} at once.")
        with ExitStack() as stack:
            if self.engine.waits and not in_turn:
                stack.enter_context(watching([job.folder for job in jobs], self.output))
            for job, _, error in stack.enter_context(closing(engine.run(jobs))):
                if error:
                    failures[job.folder] = str(error)
                    if in_turn and job is not jobs[-1]:
                        self.output.warn(f"{job.folder.path} failed. Its cause is given at the end.")
        return failures

    def _train_to_the_end(self, planned: Sequence[PlannedRun]) -> Failures:
        failures = self._train([run for run in planned if run.action == "skip" or not run.is_done])
        if busy := [run.folder for run in planned if run.action == "busy"]:
            self.output.note(f"Waiting for the process that trains {busy[0].path}. {busy[0].advice_if_busy}")
        while self._ranks.from_leader(lambda: self._is_busy([run.folder for run in planned])):
            time.sleep(_POLL)

        def causes() -> Iterator[tuple[RunFolder, str]]:
            for run in planned:
                if (state := run.folder.state()) not in ("finished", "diverged"):
                    yield run.folder, failures.get(run.folder) or run.folder.read_record().error or f"it is {state}."
                elif cause := run.taken_by_another():
                    yield run.folder, cause

        return self._ranks.from_leader(lambda: dict(causes()))

    def _draw_copied(self, planned: Sequence[PlannedRun]) -> None:
        for run in planned:
            if run.twin and run.folder.state() == "finished":
                draw_curve_or_warn(run.folder, self.output)

    def _already_queued(self, due: Sequence[PlannedRun]) -> list[RunFolder]:
        queued = self.engine.queued([run.folder for run in due])
        for run in due:
            if run.folder in queued and (changes := run.changes_by_others()):
                problem = f"{run.folder.path} is in the queue with other settings. Cancel that job first:"
                raise InputError("\n  ".join([problem, *changes]))
        if queued:
            self.output.note(f"Already in the queue: {len(queued)} of these runs.")
        return queued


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
