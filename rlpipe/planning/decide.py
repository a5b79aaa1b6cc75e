"""Decides whether a run starts, goes on with what its folder holds, or replaces that."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from rlpipe.agent.transfer import source_today
from rlpipe.config.commands import Overwrite
from rlpipe.config.experiment import RunSpec
from rlpipe.config.schema import Config
from rlpipe.errors import InputError
from rlpipe.formatting import counted
from rlpipe.planning.planned_run import PlannedRun
from rlpipe.planning.recipes import Checked
from rlpipe.rundir.folder import TRASH, RunFolder
from rlpipe.rundir.identity import Identity
from rlpipe.rundir.log import read_log
from rlpipe.rundir.record import RunRecord, WarmStart
from rlpipe.rundir.snapshot import trained_record

_SHOWN = 3  # of the runs that are refused


def folder_of_init_from(spec: RunSpec) -> Path:
    """Returns the folder that `init_from` is relative to."""
    return spec.root.nearest(("init_from",)).origin.folder


def decide(folder: RunFolder, config: Config, checked: Checked, overwrite: Overwrite, spec: RunSpec) -> PlannedRun:
    run = PlannedRun(folder, checked.snapshot(config), checked, "start", folder.read_record())
    if folder.has_progress() or (run.found.has_diverged and not overwrite and not run.changes_by_others()):
        if overwrite is True:
            run = replace(run, action="overwrite")
        else:
            source = source_today(config.init_from, folder_of_init_from(spec)) if config.init_from else None
            run = _against_stored(run, source)
    return replace(run, action="busy") if folder.is_locked() else run


def _against_stored(run: PlannedRun, source: WarmStart | None) -> PlannedRun:
    """Decides between going on with the run in the run's folder and replacing it."""
    try:
        stored = trained_record(run.folder)
    except InputError as error:
        return replace(run, action="overwrite", differences=[f"what it was trained with cannot be told: {error}"])

    wanted = run.checked.beside(stored, run.snapshot.added_to(RunRecord(init_from=source)))
    found = [difference.describe() for difference in Identity.of(stored).differences(Identity.of(wanted))]
    steps = run.config.steps
    found += _obstacles(run.folder, stored, steps)
    return replace(run, action="overwrite" if found else _continuation(stored, steps), differences=found)


def _continuation(record: RunRecord, steps: int) -> str:
    if record.state != "finished":
        return "resume"
    return "extend" if steps > (record.steps or 0) else "skip"


def _obstacles(folder: RunFolder, record: RunRecord, steps: int) -> Iterator[str]:
    """Yields each reason why a run with the right settings cannot be taken to `steps`."""
    trained, lost_record = record.checkpoint_step, not folder.record.exists()
    if lost_record:
        trained = int(max(read_log(folder.metrics).get("step", ()), default=0))
    if steps < min(trained, record.steps or 0):  # the last rollout may have gone past the budget
        yield f"steps: it has been trained for {trained:,} already, which is more than {steps:,}"
    if not folder.has_checkpoint() and (lost_record or _continuation(record, steps) == "extend"):
        gone = "has been deleted by rlpipe clean" if folder.cleaned.exists() else "is missing"
        yield f"{folder.checkpoint} {gone}, so it cannot go on"


def refusal(refused: Sequence[PlannedRun], total: int) -> str:
    lines = []
    for run in refused[:_SHOWN]:
        lines += [f"{run.folder.path} holds a run with other settings:", *(f"  {each}" for each in run.differences)]
    if len(refused) > _SHOWN:
        lines.append(f"So do {len(refused) - _SHOWN} more.")
    which = f"only what differs ({len(refused)} of {counted(total, 'run')})" if total > 1 else "it"
    return "\n".join(
        [
            *lines,
            f"To redo {which}, add --overwrite-changed. What is replaced moves to {TRASH} in the results folder.",
            "To go on with what is there, write the same settings, or name a run's folder: rlpipe run FOLDER.",
            "To keep both, name the new one with --variant NAME (or rename it under variants).",
        ]
    )
