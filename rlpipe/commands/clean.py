"""Implements `rlpipe clean`. It follows no link, and leaves whatever a run or a study may still need."""

import json
import os
import shutil
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from rlpipe.errors import InputError
from rlpipe.formatting import counted, format_bytes
from rlpipe.rundir.files import writing
from rlpipe.rundir.folder import TRASH, TRIALS, BusyError, RunFolder
from rlpipe.rundir.plans import read_history


class Item(NamedTuple):
    """Is a run whose checkpoints can go, or a bin of the trash. `size` is in bytes."""

    path: Path
    size: int
    is_trash: bool


class Cleaning:
    """Finds what can go under a folder. Nothing is deleted before `carry_out`.

    Attributes:
        spared: How many runs keep their checkpoints, by the reason.
    """

    def __init__(self, path: Path) -> None:
        if not path.is_dir():
            raise InputError(f"{path}: there is no such folder.")
        self.items: list[Item] = []
        self.spared = Counter[str]()
        for folder, subfolders, files in os.walk(path):
            here = Path(folder)
            subfolders.sort()
            if here.name == TRASH:
                self.items += [Item(each, _size_of_folder(each), True) for each in _finished_bins(here)]
                subfolders.clear()
            elif "run.json" in files:
                self._consider(RunFolder(here))
                subfolders.clear()

    def describe(self) -> Iterator[str]:
        by_experiment: dict[Path, list[Item]] = {}
        for item in self.items:
            if item.is_trash:
                yield f"{format_bytes(item.size):>9}  {item.path}, with the replaced runs in it"
            else:
                by_experiment.setdefault(_experiment_of(item.path), []).append(item)
        for home, runs in by_experiment.items():
            size = format_bytes(sum(run.size for run in runs))
            yield f"{size:>9}  the checkpoints of {counted(len(runs), 'finished run')} in {home}"
        for reason, count in self.spared.items():
            yield f"Left alone, as {reason}: {counted(count, 'run')}."
        if not self.items:
            yield "There is nothing to clean."
            return
        yield f"That frees {format_bytes(sum(item.size for item in self.items))}. Scores, verdicts and reports stay."
        if by_experiment:
            yield "Those runs can then no longer be evaluated, exported, extended or reused by another experiment."

    def carry_out(self) -> str:
        """Deletes what has been listed, but for runs that have been taken up again since."""
        freed = 0
        for item in self.items:
            with writing(item.path):
                if item.is_trash:
                    shutil.rmtree(item.path)
                    freed += item.size
                else:
                    freed += _clean_run(RunFolder(item.path))
        return f"Freed {format_bytes(freed)}."

    def _consider(self, run: RunFolder) -> None:
        size = sum(path.stat().st_size for path in _checkpoints(run))
        if reason := _why_needed(run):
            self.spared[reason] += 1
        elif size:
            self.items.append(Item(run.path, size, False))


def _clean_run(run: RunFolder) -> int:
    with suppress(BusyError), run.locked(patience=0):
        if _why_needed(run):
            return 0
        files = _checkpoints(run)
        size = sum(path.stat().st_size for path in files)
        run.cleaned.unlink(missing_ok=True)  # it may be a link
        run.cleaned.write_text("rlpipe clean has deleted this run's checkpoints.\n")
        for path in files:
            path.unlink()
        for folder in (run.milestones, run.replay):
            with suppress(OSError):  # it may be missing, or hold the user's own files
                folder.rmdir()
        return size
    return 0


def _checkpoints(run: RunFolder) -> list[Path]:
    files = [run.checkpoint, run.previous_checkpoint, run.damaged_checkpoint, run.initial_weights]
    files += [*map(run.milestone, run.kept_steps()), *run.replay.glob("rows-*.pt")]
    in_the_run = [path for path in files if path.parent == run.path or not path.parent.is_symlink()]
    return [path for path in in_the_run if path.is_file() and not path.is_symlink()]


def _why_needed(run: RunFolder) -> str | None:
    try:
        if run.read_record().state != "finished":
            return "unfinished"
        question = read_history(_experiment_of(run.path)).question
    except InputError:
        return "damaged"
    if question and question.score == "eval" and not run.scores.exists():
        return "their study has yet to evaluate them"
    if TRIALS in run.path.absolute().parts and _is_open_trial(run):
        return "their search may still extend them"
    return None


def _is_open_trial(run: RunFolder) -> bool:
    trial = run.path.absolute().parents[1]
    try:
        trials = json.loads((trial.parent / "trials.json").read_bytes())["trials"]
        return any(f"trial-{each['number']}" == trial.name and each["state"] in ("new", "promoted") for each in trials)
    except (OSError, ValueError, KeyError, TypeError):
        return True


def _experiment_of(run: Path) -> Path:
    if RunFolder(run).seed is None or len(run.absolute().parents) < 3:
        return run
    return run.parents[2] if len(run.parents) > 2 else run.absolute().parents[2]


def _finished_bins(trash: Path) -> list[Path]:
    """Leaves out a bin into which a run is just being moved."""
    bins = [path for path in sorted(trash.iterdir()) if path.is_dir() and not path.is_symlink()]
    return [path for path in bins if not any(path.glob("*/*/*/.*.partial"))]


def _size_of_folder(path: Path) -> int:
    return sum(Path(folder, name).lstat().st_size for folder, _, files in os.walk(path) for name in files)
