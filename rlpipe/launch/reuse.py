"""Finds a finished run that another experiment has already trained, and copies it in place of training it again."""

import glob
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from rlpipe.config.schema import Config
from rlpipe.errors import InputError, RunError
from rlpipe.launch.status import read_status
from rlpipe.rundir.files import write_atomically
from rlpipe.rundir.folder import BusyError, RunFolder
from rlpipe.rundir.identity import Identity
from rlpipe.rundir.provenance import library_versions
from rlpipe.rundir.record import RunRecord

# What training writes into a record. All else in a copy's record is the new experiment's own.
_FROM_TRAINING = (
    *("state", "budgets", "warmup_steps", "uses_clock", "idle_stages", "warnings"),
    *("checkpoint_step", "weights", "rows"),
    *("git_commit", "started", "versions", "hardware", "moves"),
)


class Twin(NamedTuple):
    """Holds a finished run that is the same as a planned one, with the record that it had when it was found."""

    folder: RunFolder
    record: RunRecord


def find_twin(out: Path, folder: RunFolder, wanted: RunRecord, processes: int) -> Twin | None:
    """Searches all experiments and variants under `out` for the run that is to be trained in `folder`."""
    game, seed = (glob.escape(name) for name in folder.path.parts[-2:])
    for path in sorted(out.glob(f"*/*/{game}/{seed}")):
        with suppress(InputError):  # a damaged run is no twin, and no concern of this command
            twin = Twin(other := RunFolder(path), other.read_record())
            if (
                path == folder.path
                or twin.record.state != "finished"
                or not _is_same_run(twin.record, wanted, processes)
            ):
                continue
            if _has_all_that_is_asked(twin.record, wanted) and _is_whole(other):
                return twin
    return None


def finished_seeds(out: Path, own: Path, wanted: RunRecord, processes: int) -> list[int]:
    """Returns the seeds on which any experiment under `out` has finished the `wanted` run, or seen it diverge.

    `own` is the folder of this experiment's seeds of it. A seed from elsewhere counts only if it could be reused.
    """
    seeds = set()
    for path in out.glob(f"*/*/{glob.escape(own.name)}/seed-*"):
        with suppress(InputError):  # a damaged run is no concern of this command
            folder = RunFolder(path)
            record = folder.read_record()
            if record.seed != folder.seed or folder.replaced.exists():
                continue
            if record.state != "finished" and not record.has_diverged:
                continue
            same_seed = wanted.model_copy(update={"settings": (wanted.settings or {}) | {"seed": record.seed}})
            if _is_same_run(record, same_seed, processes) or (path.parent == own and _is_same_recipe(record, wanted)):
                seeds.add(record.seed)
    return sorted(seeds)


def copy_twin(twin: Twin, folder: RunFolder) -> bool:
    """Finishes a prepared folder, whose lock the caller holds. Returns False if the twin has changed meanwhile.

    The files are real copies, since a run that is extended appends to its logs. The record comes last, so that after a
    crash the folder holds an unfinished run, which resumes.
    """
    with suppress(BusyError), twin.folder.locked():
        if twin.folder.read_record() != twin.record or not _is_whole(twin.folder):
            return False
        for file in _trained_files(twin.folder):
            try:
                write_atomically(folder.path / file.relative_to(twin.folder.path), file.read_bytes())
            except OSError as error:
                raise RunError(f"cannot copy {file}: {error.strerror}. To train instead, add --overwrite.") from None
        trained = {name: getattr(twin.record, name) for name in _FROM_TRAINING}
        folder.update_record(**trained, copied_from=str(twin.folder.path))
        return True
    return False


def _is_same_run(stored: RunRecord, wanted: RunRecord, processes: int) -> bool:
    """Is stricter than resuming is: what a record does not tell counts as a difference, and so does any version."""
    if not _is_same_recipe(stored, wanted):
        return False
    for machine in stored.machines:
        if machine.versions != library_versions() or machine.hardware.get("processes") != processes:
            return False
    one, other = Identity.of(stored), Identity.of(wanted)
    if one.code != other.code or one.warm_start.get("weights") != other.warm_start.get("weights"):
        return False
    return not one.differences(other)


def _is_same_recipe(stored: RunRecord, wanted: RunRecord) -> bool:
    if stored.steps != wanted.steps or not stored.settings:
        return False
    return not Identity.of(stored).recipe().differences(Identity.of(wanted).recipe())


def _has_all_that_is_asked(stored: RunRecord, wanted: RunRecord) -> bool:
    """Returns whether the run left the evaluations, milestones and tracked logs that training it again would leave."""
    had, asks = Config.of(stored.settings or {}), Config.of(wanted.settings or {})

    def during_training(config: Config) -> tuple[object, ...]:
        settings = config.evaluation
        return (settings.every_steps, settings.episodes, settings.greedy) if settings.every_steps else ()

    return (
        during_training(had) == during_training(asks)
        and asks.checkpoint.keep_every_steps in (None, had.checkpoint.keep_every_steps)
        and all(logger.type == "tensorboard" and logger in had.loggers for logger in asks.loggers)
    )


def _is_whole(folder: RunFolder) -> bool:
    needed = folder.checkpoint, folder.episodes, folder.metrics
    return all(path.exists() for path in needed) and not folder.replaced.exists() and not read_status(folder).error


def _trained_files(folder: RunFolder) -> list[Path]:
    files = [*folder.logs, folder.actions, folder.seeds, *map(folder.milestone, folder.kept_steps())]
    files += [*folder.replay.glob("rows-*.pt"), *folder.tensorboard.glob("events.out.tfevents.*"), folder.checkpoint]
    return [file for file in files if file.exists()]
