"""Keeps in a run's record what only training can show: warnings, idle stages, and what its code reads."""

from typing import Any

from rlpipe.checks.behaviour import measure_behaviour
from rlpipe.checks.monitor import Monitor
from rlpipe.errors import RunError
from rlpipe.progress.output import Output
from rlpipe.rundir.code import RunCode
from rlpipe.rundir.folder import RunFolder
from rlpipe.rundir.identity import input_differences
from rlpipe.rundir.kept_inputs import with_inputs, write_copies
from rlpipe.rundir.record import RunRecord
from rlpipe.train.loop import Trainer, Update


class Findings:
    """Writes the record only when there is something new, which is seldom after the first update."""

    def __init__(self, folder: RunFolder, trainer: Trainer, code: RunCode, output: Output) -> None:
        self._folder = folder
        self._trainer = trainer
        self._code = code
        self._output = output
        self._monitor = Monitor(trainer.parts)
        self._written: tuple[Any, ...] = ()
        self._record_inputs()
        if trainer.step == 0:
            folder.update_record(behaviour=measure_behaviour(trainer.config))

    def note(self, update: Update) -> None:
        warnings = self._monitor.warnings(update)
        for warning in warnings:
            self._output.warn(warning)
        idle = self._trainer.idle_stages.places
        follows_budget = self._trainer.parts.follows_budget
        inputs = self._code.inputs
        files = [file.sha256 for file in inputs.files.values()]
        state = (idle, follows_budget, files, dict(inputs.variables), inputs.unseen)
        if not warnings and state == self._written:
            return
        record = self._record_inputs()
        self._folder.update_record(
            warnings=list(dict.fromkeys([*record.warnings, *warnings])),
            idle_stages=idle,
            follows_budget=record.follows_budget or follows_budget,
        )
        self._written = state

    def _record_inputs(self) -> RunRecord:
        """Adds what the code has read by now. It stops a run that has read something else than it was planned with."""
        record = self._folder.read_record()
        if changed := input_differences(record, with_inputs(RunRecord(), self._code)):
            raise RunError(
                f"{changed[0].describe()} since this run was planned. Undo that, or add --overwrite-changed."
            )
        if (extended := with_inputs(record, self._code)) != record:
            write_copies(self._folder, extended, self._code)
            extended.write(self._folder.record)
        return extended
