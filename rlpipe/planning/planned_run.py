"""Defines a run as it has been planned: its settings, its folder, and what is to be done with it."""

import uuid
from dataclasses import dataclass, field
from pathlib import Path

from rlpipe.agent.transfer import Transfer
from rlpipe.config.schema import Config
from rlpipe.formatting import folder_name
from rlpipe.planning.recipes import Checked
from rlpipe.planning.reuse import Twin
from rlpipe.rundir import trash
from rlpipe.rundir.folder import RunFolder
from rlpipe.rundir.identity import Identity
from rlpipe.rundir.record import RunRecord
from rlpipe.rundir.snapshot import Snapshot
from rlpipe.train.checkpoint import load_checkpoint, save_milestone, save_tensors


@dataclass(frozen=True)
class PlannedRun:
    """Holds a run and its `action`: start, resume, extend, overwrite, skip (it is finished) or busy (it is being
    trained).

    Attributes:
        found: What the folder's record was when this was decided.
        differences: These tell it from the run that its folder holds.
        overwritten: Whether the command has `--overwrite`.
        twin: The same run, finished in another experiment. It is copied, and this one is not trained.
    """

    folder: RunFolder
    snapshot: Snapshot
    checked: Checked
    action: str
    found: RunRecord
    differences: list[str] = field(default_factory=list)
    transfer: Transfer | None = None
    twin: Twin | None = None
    overwritten: bool = False

    @property
    def config(self) -> Config:
        return self.snapshot.config

    @property
    def is_due(self) -> bool:
        return self.action not in ("skip", "busy")

    @property
    def needs_training(self) -> bool:
        return self.is_due and not self.twin

    @property
    def steps_left(self) -> int:
        done = self.found.checkpoint_step if self.action in ("resume", "extend") else 0
        return max(0, self.config.steps - done)

    @property
    def is_done(self) -> bool:
        """Returns whether the run has its result. One that has diverged would only do so again."""
        return self.action == "skip" or (
            self.action == "resume" and self.found.has_diverged and self.found.steps == self.config.steps
        )

    @property
    def record_when_done(self) -> RunRecord:
        """Returns its record as far as that says which run it is. It has every budget that the run will have had."""
        if self.action == "skip":
            return self.found
        return self.snapshot.added_to(RunRecord() if self.action in ("start", "overwrite") else self.found)

    def taken_by_another(self) -> str | None:
        """Says so if the folder no longer holds this run."""
        changes = self.changes_by_others()
        return "\n  ".join(["another command has put another run in its place:", *changes]) if changes else None

    def changes_by_others(self) -> list[str]:
        """Lists how the run that the folder holds by now is not this one, as after another command has taken it."""
        stored = self.folder.read_record()
        wanted = self.snapshot.added_to(stored)
        lines = [each.describe() for each in Identity.of(stored).differences(Identity.of(wanted))]
        if self.is_due and stored.steps != wanted.steps:
            lines.append(f"steps: {stored.steps} there, {wanted.steps} here")
        return lines

    def prepare(self, commit: str | None, threads: int | None = None) -> None:
        """Makes the folder, whose lock the caller holds, all that an engine needs to train the run.

        `threads` is its share of this machine. A run that was queued with less keeps that, so that a study which is
        interrupted ends as an unbroken one does.
        """
        folder = self.folder
        if not folder.has_progress():
            trash.clear(folder)
        elif self.action == "extend":
            self._keep_final_agent()
        earlier = folder.read_record()
        record = self.snapshot.added_to(earlier)
        record.state, record.error, record.diverged = "pending", None, False
        record.warnings = list(dict.fromkeys([*earlier.warnings, *self.checked.warnings]))
        record.overwritten = earlier.overwritten or self.overwritten
        record.threads = threads
        if threads and self.found.threads and self.found.state != "finished":
            record.threads = min(threads, self.found.threads)
        if earlier.id is None:
            record.id, record.git_commit = uuid.uuid4().hex, earlier.git_commit or commit
        if self.transfer:
            record.init_from = self.transfer.facts
        # The record comes first, so that a crash in between cannot leave an extended run marked as finished.
        record.write(folder.record)
        self.snapshot.write(folder)
        if self.transfer:
            save_tensors(folder.initial_weights, self.transfer.weights())

    def _keep_final_agent(self) -> None:
        checkpoint = load_checkpoint(self.folder, warn=lambda message: None)  # resuming will say it
        if checkpoint and self.found.steps and checkpoint["step"] >= self.found.steps:
            save_milestone(self.folder, self.found.steps, checkpoint)


def place_of(config: Config) -> Path:
    """Returns a run's folder, relative to OUT."""
    return Path(config.name, config.variant, folder_name(config.env.label), f"seed-{config.seed}")
