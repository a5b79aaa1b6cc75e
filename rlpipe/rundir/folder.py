"""Defines one run's folder: its files, its state and its lock."""

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from rlpipe.errors import InputError, RunError
from rlpipe.rundir.experiment_folder import FILES
from rlpipe.rundir.files import writing
from rlpipe.rundir.record import RunRecord

TRASH = ".trash"  # holds the runs that were replaced
TRIALS = ".tune"  # holds an experiment's trials


class BusyError(RunError):
    """Another process is writing the folder."""


def walk(path: Path) -> Iterator[tuple[Path, list[str]]]:
    """Yields each folder at or below `path` once, with its files' names.

    It skips the trash, trials and a run's subfolders.
    """
    seen = set()
    for folder, subfolders, files in os.walk(path, followlinks=True):
        fresh = (real := os.path.realpath(folder)) not in seen
        seen.add(real)
        subfolders[:] = sorted(set(subfolders) - {TRASH, TRIALS, FILES}) if fresh and "run.json" not in files else []
        if fresh:
            yield Path(folder), sorted(files)


class _File:
    """Is the path of one of a run's files. It is made when it is asked for, since a report reads thousands of runs."""

    def __init__(self, name: str) -> None:
        self._name = name

    def __get__(self, folder: "RunFolder", owner: type) -> Path:
        return folder.path / self._name


class RunFolder:
    config = _File("config.yaml")
    record = _File("run.json")
    plugins = _File("plugins")
    episodes = _File("episodes.csv")
    metrics = _File("metrics.csv")
    evaluations = _File("evaluations.csv")
    scores = _File("eval.json")
    checkpoint = _File("checkpoint.pt")
    previous_checkpoint = _File("checkpoint.previous.pt")
    damaged_checkpoint = _File("checkpoint.damaged.pt")
    actions = _File("actions.bin")
    seeds = _File("seeds.bin")
    initial_weights = _File("initial.pt")
    milestones = _File("checkpoints")
    replay = _File("replay")
    curve = _File("curve.png")
    tensorboard = _File("tensorboard")
    worker_log = _File("worker.log")
    cleaned = _File("cleaned")  # says that its checkpoints have been deleted on purpose
    stop = _File("stop")
    slurm_job = _File("slurm_job")
    replaced = _File(".replaced")  # while it exists, the files here are what is left of a run in the trash
    _lock = _File(".lock")

    def __init__(self, path: Path) -> None:
        self.path = path

    @property
    def logs(self) -> tuple[Path, Path, Path]:
        return self.episodes, self.metrics, self.evaluations

    @property
    def advice_if_busy(self) -> str:
        """Returns what to do about a lock that nobody holds. Where files cannot be locked, a kill leaves one behind."""
        return f"If it was killed, and this file system has no locks, delete {self._lock}."

    @classmethod
    def find_all(cls, path: Path) -> list["RunFolder"]:
        """Returns the run folders at or below `path`, with seeds in the order of their numbers."""
        return cls.among(walk(path))

    @classmethod
    def among(cls, folders: Iterable[tuple[Path, list[str]]]) -> list["RunFolder"]:
        """Takes what `walk` yields."""
        found = [cls(folder) for folder, files in folders if "run.json" in files and ".replaced" not in files]
        return sorted(found, key=lambda run: (run.path.parts[:-1], len(run.path.name), run.path.name))

    @classmethod
    def find_one(cls, path: Path) -> "RunFolder":
        """Returns the only run at or below `path`, or the run that holds the file `path`."""
        holders = (cls(parent) for parent in path.parents if path.is_file() and (parent / "run.json").exists())
        found = [*holders][:1] or cls.find_all(path)
        if not found and (path / "config.yaml").exists() and cls(path).has_progress():  # it has lost its run.json
            return cls(path)
        if not found:
            raise InputError(f"{path}: there is no run here. A run's folder is like results/NAME/VARIANT/GAME/seed-1.")
        if len(found) > 1:
            raise InputError(f"{path} holds {len(found)} runs. Name one, such as {found[0].path}.")
        return found[0]

    @property
    def seed(self) -> int | None:
        """Returns the seed in the folder's name, if it has one."""
        number = self.path.name.removeprefix("seed-")
        return int(number) if number != self.path.name and number.isdecimal() else None

    def read_record(self) -> RunRecord:
        """Returns an empty record if the folder has none."""
        return RunRecord.read(self.record)

    def update_record(self, **changes: Any) -> None:
        assert changes.keys() <= RunRecord.model_fields.keys()
        self.read_record().model_copy(update=changes).write(self.record)

    def state(self) -> str:
        """Returns pending, running, interrupted, diverged, failed or finished. A killed run shows as interrupted."""
        record = self.read_record()
        if record.state == "running" and not self.is_locked():
            record = self.read_record()  # it may have ended between the two looks
            if record.state == "running":
                return "interrupted"
        return "diverged" if record.has_diverged else record.state

    def request_stop(self) -> None:
        """Asks the process that trains this run, on whatever machine, to save and stop as it would on Ctrl-C."""
        with writing(self.stop):
            self.stop.touch()

    def has_checkpoint(self) -> bool:
        return self.checkpoint.exists() or self.previous_checkpoint.exists()

    def milestone(self, step: int | str) -> Path:
        return self.milestones / f"step-{step}.pt"

    def kept_steps(self) -> list[int]:
        names = (path.stem.removeprefix("step-") for path in self.milestones.glob(self.milestone("*").name))
        return sorted(int(name) for name in names if name.isdecimal())

    def checkpoint_at(self, steps: int) -> Path | None:
        """Returns the milestone at `steps`, or the run itself if that is its budget and it has finished."""
        record = self.read_record()
        if record.steps == steps and record.state == "finished":
            return self.path
        return self.milestone(steps) if self.milestone(steps).exists() else None

    def has_progress(self) -> bool:
        """Returns whether anything here took compute."""
        if self.replaced.exists():
            return False
        saved = self.has_checkpoint() or self.damaged_checkpoint.exists() or self.scores.exists()
        return saved or any(log.is_file() and len(log.read_bytes().splitlines()) > 1 for log in self.logs)

    def require_writable(self) -> None:
        existing = next(path for path in (self.path, *self.path.absolute().parents) if path.exists())
        if not existing.is_dir():
            raise InputError(f"{existing} is a file, so it cannot hold results. Choose another folder with --out.")
        if not os.access(existing, os.W_OK):
            raise InputError(f"{existing} is read-only. Make it writable, or choose another folder with --out.")

    @contextmanager
    def locked(self, patience: float = 1.0) -> Iterator[None]:
        """Holds the operating system's lock on the folder, which ends with the process however that ends."""
        from filelock import FileLock, Timeout

        lock = FileLock(self._lock)
        with writing(self.path):
            self.path.mkdir(parents=True, exist_ok=True)
            try:
                lock.acquire(timeout=patience)  # `is_locked` elsewhere may hold it for an instant
            except Timeout:
                raise BusyError(f"another process is already training {self.path}. {self.advice_if_busy}") from None
        try:
            yield
        finally:
            lock.release()

    def is_locked(self) -> bool:
        if not self._lock.exists():
            return False
        with suppress(RunError):
            if os.access(self._lock, os.W_OK):
                try:
                    with self.locked(patience=0):
                        return False
                except BusyError:
                    return True
        return self.read_record().state == "running"  # all that a folder which we may only read can tell
