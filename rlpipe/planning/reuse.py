"""Finds a finished run that another experiment has already trained, and copies it in place of training it again."""

import glob
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from rlpipe.config.schema import Config
from rlpipe.errors import InputError, RunError
from rlpipe.progress.status import read_status
from rlpipe.rundir.files import write_atomically
from rlpipe.rundir.folder import BusyError, RunFolder
from rlpipe.rundir.identity import Identity
from rlpipe.rundir.log import waiting_copy
from rlpipe.rundir.provenance import SOURCE, library_versions
from rlpipe.rundir.record import RunRecord
from rlpipe.train.checkpoint import DamagedError, load_tensors, read_checkpoint, weights_digest

# What training writes into a record. All else in a copy's record is the new experiment's own.
_FROM_TRAINING = (
    *("state", "budgets", "warmup_steps", "follows_budget", "behaviour", "idle_stages", "warnings"),
    *("inputs", "variables", "checkpoint_step", "weights", "rows"),
    *("git_commit", "started", "versions", "hardware", "moves"),
)

Wanted = Callable[[RunRecord], RunRecord]  # takes a stored record, and gives the wanted run's record to set against it


class Twin(NamedTuple):
    """Holds a finished run that is the same as a planned one, with the record that it had when it was found."""

    folder: RunFolder
    record: RunRecord


def find_twin(out: Path, folder: RunFolder, wanted: Wanted, processes: int) -> Twin | None:
    """Searches all experiments and variants under `out` for the run that is to be trained in `folder`."""
    game, seed = (glob.escape(name) for name in folder.path.parts[-2:])
    for path in sorted(out.glob(f"*/*/{game}/{seed}")):
        with suppress(InputError):  # a damaged run is no twin, and no concern of this command
            other = RunFolder(path)
            stored = other.read_record()
            if path == folder.path or stored.state != "finished":
                continue
            record = wanted(stored)
            if _is_same_run(stored, record, processes) and _has_all_that_is_asked(stored, record) and _is_whole(other):
                return Twin(other, stored)
    return None


def finished_seeds(out: Path, own: Path, wanted: Wanted, processes: int) -> list[int]:
    """Returns the seeds on which any experiment under `out` has finished the `wanted` run, or seen it diverge.

    `own` is the folder of this experiment's seeds of it. A seed from elsewhere counts only if it could be reused.
    """
    if was_overwritten(own.parent):
        paths = own.glob("seed-*")
    else:
        paths = out.glob(f"*/*/{glob.escape(own.name)}/seed-*")
    seeds = set()
    for path in paths:
        with suppress(InputError):  # a damaged run is no concern of this command
            folder = RunFolder(path)
            stored = folder.read_record()
            has_ended = stored.state == "finished" or stored.has_diverged
            if not has_ended or stored.seed != folder.seed or folder.replaced.exists():
                continue
            if path.parent != own and folder.cleaned.exists():
                continue
            record = wanted(stored)
            record.settings = (record.settings or {}) | {"seed": stored.seed}
            if _is_same_run(stored, record, processes) or (path.parent == own and _is_same_recipe(stored, record)):
                seeds.add(stored.seed)
    return sorted(seeds)


def was_overwritten(variant: Path) -> bool:
    """Returns whether a run of this variant began with `--overwrite`. Its user then distrusts the runs elsewhere."""
    for path in variant.glob("*/seed-*"):
        with suppress(InputError):
            if RunFolder(path).read_record().overwritten:
                return True
    return False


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
    """Is stricter than resuming is. Any other library counts, and another rlpipe unless it is known to behave alike."""
    if stored.steps != wanted.steps or stored.unseen_inputs or wanted.unseen_inputs:
        return False
    today = library_versions()
    is_measured = stored.behaviour and wanted.behaviour and stored.behaviour.case == wanted.behaviour.case
    compared = today.keys() - {"rlpipe"}
    if is_measured and not stored.moves:
        compared.remove(SOURCE)
    for machine in stored.machines:
        if any(machine.versions.get(name) != today[name] for name in compared):
            return False
        if machine.hardware.get("processes") != processes:
            return False
    return Identity.of(stored).is_surely(Identity.of(wanted))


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
    needed = folder.checkpoint, folder.episodes, folder.metrics, folder.actions
    if not all(path.exists() for path in needed) or folder.replaced.exists() or read_status(folder).error:
        return False
    if any(waiting_copy(log).exists() for log in folder.logs):
        return False
    record = folder.read_record()
    try:
        for file in _trained_files(folder):
            if file.suffix == ".pt" and file.parent != folder.plugins / "data":
                load_tensors(file)
        weights = weights_digest(read_checkpoint(folder.checkpoint))
    except DamagedError:
        return False
    actions = folder.actions.stat().st_size
    has_all_actions = actions >= record.checkpoint_step and actions % record.checkpoint_step == 0
    return has_all_actions and weights == record.weights.get(record.checkpoint_step)


def _trained_files(folder: RunFolder) -> list[Path]:
    files = [*folder.logs, folder.actions, folder.seeds, *map(folder.milestone, folder.kept_steps())]
    files += [folder.plugins / file.kept_as for file in folder.read_record().inputs.values() if file.kept_as]
    files += [*folder.replay.glob("rows-*.pt"), *folder.tensorboard.glob("events.out.tfevents.*"), folder.checkpoint]
    return [file for file in files if file.exists()]
