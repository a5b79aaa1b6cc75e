"""Defines the work that an engine does: training a run, or evaluating one of its checkpoints.

A job is pickled to wherever it runs. This module loads no torch, so that a worker can prepare its process first.
"""

import traceback
import warnings
from abc import ABC, abstractmethod
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, NamedTuple, Self

from rlpipe.config.schema import Config
from rlpipe.errors import InputError, ResultWarning, RunError
from rlpipe.progress.output import Output, RunProgress
from rlpipe.rundir.eval_json import EvaluationEntry, EvaluationRequest
from rlpipe.rundir.folder import RunFolder

if TYPE_CHECKING:
    from rlpipe.system.ranks import Ranks


class OutOfMemoryError(RunError):
    """A job could not get the memory or the GPU that it needed, and may succeed beside fewer others."""


class Message(NamedTuple):
    """Holds what a job in a worker has to say to the user while it runs."""

    text: str
    is_warning: bool


class Outcome(NamedTuple):
    """Holds what a job returned, or else its `error`."""

    job: "Job"
    result: Any = None
    error: InputError | RunError | None = None


@dataclass(frozen=True)
class Job(ABC):
    """Is one piece of work for an engine. `config` tells an engine which device and how many threads the job needs."""

    folder: RunFolder
    config: Config

    @abstractmethod
    def run(self, output: Output, cores: int, ranks: "Ranks") -> Any: ...

    def attempt(self, output: Output, cores: int, ranks: "Ranks") -> Outcome:
        """Runs the job, so that its failure stops no other."""
        try:
            return Outcome(self, self.run(output, cores, ranks))
        except Exception as error:
            if ranks.size > 1:  # the other ranks cannot know, so they must not be left waiting
                raise
            if isinstance(error, InputError):
                return Outcome(self, error=InputError(str(error)))
            kind = OutOfMemoryError if _lacked_memory(error) else RunError
            return Outcome(self, error=kind(str(error) if isinstance(error, RunError) else traceback.format_exc()))

    def from_anywhere(self) -> Self:
        """Returns the job with absolute paths, for a process that works in another folder."""
        return replace(self, folder=RunFolder(self.folder.path.absolute()))

    def in_foreground(self, output: Output, number: int, count: int) -> AbstractContextManager[Output]:
        """Returns what shows the job while it has the terminal to itself, as the `number`th of `count`."""
        return nullcontext(output)

    def lost(self, cause: str, was_stopped: bool) -> Outcome:
        """Returns the outcome once the job's process has died. `was_stopped` says that a signal asked it to."""
        return Outcome(self, error=RunError(cause))


class Training(Job):
    def run(self, output: Output, cores: int, ranks: "Ranks") -> None:
        from rlpipe.session.train_run import train_run

        train_run(self.folder, output, cores, ranks)

    def in_foreground(self, output: Output, number: int, count: int) -> AbstractContextManager[Output]:
        position = f" ({number} of {count})" if count > 1 else ""
        output.note(f"Training {self.folder.path}{position}")
        return RunProgress(output, self.config.steps)

    def lost(self, cause: str, was_stopped: bool) -> Outcome:
        record = self.folder.read_record()
        if record.state in ("finished", "failed"):
            return Outcome(self, error=RunError(record.error) if record.error else None)
        if record.state != "interrupted" and not self.folder.is_locked():
            if was_stopped:  # before it had anything to save
                self.folder.update_record(state="interrupted", error=None)
            else:
                self.folder.update_record(state="failed", error=cause)
        return super().lost(cause, was_stopped)


class Evaluated(NamedTuple):
    """Holds an evaluation's entry for eval.json. `not_saved` says why it is not in that file, if it is not."""

    entry: EvaluationEntry
    was_played_before: bool
    warnings: list[str]
    not_saved: str | None


@dataclass(frozen=True)
class Evaluation(Job):
    request: EvaluationRequest

    def from_anywhere(self) -> Self:
        request = self.request._replace(checkpoint=self.request.checkpoint.absolute())
        return replace(super().from_anywhere(), request=request)

    def run(self, output: Output, cores: int, ranks: "Ranks") -> Evaluated:
        from rlpipe.agent.load import load_agent
        from rlpipe.agent.score_checkpoint import run_evaluation, save_evaluation

        not_saved = None
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always", ResultWarning)
            agent = load_agent(self.request.checkpoint, self.config.device)
            entry, was_played_before = run_evaluation(self.request, agent)
            try:
                save_evaluation(entry, agent)
            except (InputError, RunError) as error:
                not_saved = str(error)
        messages = [str(each.message) for each in caught if each.category is ResultWarning]
        return Evaluated(entry, was_played_before, messages, not_saved)


def _lacked_memory(error: BaseException | None) -> bool:
    import torch

    while error:
        if isinstance(error, MemoryError | torch.OutOfMemoryError | torch.AcceleratorError):
            return True
        error = error.__cause__
    return False
