"""Planning runs and having an engine train them, for `run`, `compare` and `tune` alike."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TypeVar

from rlpipe.config.sweep import Draft
from rlpipe.errors import RunError
from rlpipe.experiment.engines import Failures, Train, load_engine
from rlpipe.experiment.messages import warn_of_slips
from rlpipe.experiment.plan import Job, Planner, prepare
from rlpipe.experiment.progress import Output
from rlpipe.experiment.request import Request
from rlpipe.rundir.code import CodeReader
from rlpipe.rundir.folder import RunFolder
from rlpipe.system import signals
from rlpipe.system.ranks import join_ranks

_POLL = 30  # seconds between looks at runs that this process does not train itself

T = TypeVar("T")


class Launcher:
    """One command's engine and planner.

    Args:
        source: The experiment file's folder, whose git commit the runs record.
        runs: The most that the command hands to the engine at once.
    """

    def __init__(self, request: Request, train: Train, reader: CodeReader, source: Path, runs: int) -> None:
        self.request, self._source, self._ranks = request, source, join_ranks()
        self.output = Output(quiet=request.quiet or not self._ranks.leads)
        self.engine = load_engine(request.engine)(train, self.output, request.jobs, self._ranks)
        self.planner = Planner(reader, self.engine.runs_here(runs), self._ranks)

    def on_leader(self, work: Callable[[], T]) -> T:
        """Under torchrun, only the first process does `work`, and every process gets its result."""
        return self._ranks.from_leader(work)

    def plan(self, drafts: Sequence[Draft], out: Path | RunFolder) -> list[Job]:
        planned = self.on_leader(lambda: self.planner.plan(drafts, out, self.request.overwrite, self.output.note))
        if self._ranks.leads:
            warn_of_slips(planned, self.output)
        return planned

    def train(self, planned: Sequence[Job]) -> Failures:
        """Prepares the runs' folders, and hands those that are due to the engine, which may only submit them."""
        self.engine.check([job for job in planned if job.is_due])
        with signals.deferred():  # so that all runs have been replaced, or none
            due = self.on_leader(lambda: prepare(planned, self._source, self.output))
        return self.engine.run(due) if due else {}

    def train_to_the_end(self, planned: Sequence[Job]) -> Failures:
        """Waits for every run, wherever it trains. A run that has diverged is a result, and no failure."""
        failures = self.train([job for job in planned if job.action == "skip" or not job.is_done])
        while self.on_leader(lambda: self.engine.is_busy(planned)):
            time.sleep(_POLL)

        def causes() -> Iterator[tuple[RunFolder, str]]:
            for job in planned:
                if (state := job.folder.state()) not in ("finished", "diverged"):
                    yield job.folder, failures.get(job.folder) or job.folder.read_record().error or f"it is {state}."
                elif cause := job.taken_by_another():
                    yield job.folder, cause

        return self.on_leader(lambda: dict(causes()))


@contextmanager
def advising(overwritten: bool) -> Iterator[None]:
    """Notes how to go on, on whatever ends the block early."""
    try:
        yield
    except (KeyboardInterrupt, RunError) as error:
        if overwritten:
            error.add_note("To resume, run the command without --overwrite, which would start afresh once more.")
        elif isinstance(error, KeyboardInterrupt):
            error.add_note("Run the same command again to resume.")
        raise
