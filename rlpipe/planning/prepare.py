"""Gets the folders of planned runs ready: it moves replaced runs aside, writes settings and code, and copies twins."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from rlpipe.errors import RunError
from rlpipe.formatting import counted
from rlpipe.planning.planned_run import PlannedRun, place_of
from rlpipe.planning.reuse import Twin, copy_twin
from rlpipe.progress.output import Output
from rlpipe.rundir import trash
from rlpipe.rundir.provenance import git_commit
from rlpipe.rundir.record import RunRecord
from rlpipe.system import signals


def prepare(
    planned: Sequence[PlannedRun], source: Path, output: Output, threads: int | None = None
) -> list[PlannedRun]:
    """Returns the runs that are left to train. `source` is the experiment's folder, whose git commit is recorded."""
    if finished := sum(run.action == "skip" for run in planned):
        output.note(f"Already finished: {finished} of {counted(len(planned), 'run')}.")
    if amended := [run for run in planned if run.action == "skip" and run.snapshot.amend_evaluation(run.folder)]:
        output.note(f"Took over the new evaluation settings in {counted(len(amended), 'run')}. rlpipe eval plays them.")
    due, commit = [run for run in planned if run.is_due], git_commit(source)
    if replaced := [run for run in due if run.action == "overwrite"]:
        aside = _announce_bin(replaced, output)
    new = [run for run in due if run.action in ("start", "overwrite")]
    if kept := dict.fromkeys(name for run in new for name in _kept_files(run)):
        output.note(f"The runs' folders keep a copy of {', '.join(kept)}.")
    copied: dict[Path, Twin] = {}
    for run in due:
        with run.folder.locked():
            if run.folder.read_record().id != run.found.id and run.folder.has_progress():
                raise RunError(f"another command has just trained in {run.folder.path}. Run this one again.")
            if run.action == "overwrite":
                trash.move_aside(run.folder, aside / place_of(run.config))
            run.prepare(commit, threads)
            if run.twin and copy_twin(run.twin, run.folder):
                copied[run.folder.path] = run.twin
    if copied:
        places = ", ".join(dict.fromkeys(str(twin.folder.path.parents[1]) for twin in copied.values()))
        what = f"Reused {counted(len(copied), 'finished run')} with the same settings and code from {places}"
        output.note(f"{what}. --overwrite would train afresh.")
    return [run for run in due if run.folder.path not in copied]


def discard(planned: Sequence[PlannedRun], output: Output) -> list[PlannedRun]:
    """Moves the runs that are to be replaced to the trash now. Returns the runs, with those as ones that start."""
    if replaced := [run for run in planned if run.action == "overwrite"]:
        aside = _announce_bin(replaced, output)
    with signals.deferred():  # so that all have been moved, or none
        for run in replaced:
            with run.folder.locked():
                trash.move_aside(run.folder, aside / place_of(run.config))
                trash.clear(run.folder)
    return [replace(run, action="start", found=RunRecord()) if run.action == "overwrite" else run for run in planned]


def _kept_files(run: PlannedRun) -> list[str]:
    record = run.snapshot.added_to(RunRecord())
    return [*record.files, *(Path(path).name for path, file in record.inputs.items() if file.kept_as)]


def _announce_bin(replaced: Sequence[PlannedRun], output: Output) -> Path:
    aside = trash.new_bin(_results_folder(replaced[0]))
    output.note(f"Moving {counted(len(replaced), 'run')} to {aside}, to start afresh.")
    return aside


def _results_folder(run: PlannedRun) -> Path:
    """Returns OUT, or the folder above a run that has been moved out of that."""
    for path in (run.folder.path, run.folder.path.resolve()):
        if path.parts[-4:] == place_of(run.config).parts:
            return path.parents[3]
    return path.parent
