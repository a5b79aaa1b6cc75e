"""Defines the engines, which decide where and when jobs run."""

import importlib.util
import pkgutil
import shutil
from abc import ABC, abstractmethod
from collections.abc import Generator, Sequence
from typing import TYPE_CHECKING, NamedTuple

from rlpipe.errors import InputError, suggest

if TYPE_CHECKING:
    from rlpipe.engines.jobs import Job, Outcome
    from rlpipe.progress.output import Output
    from rlpipe.rundir.folder import RunFolder
    from rlpipe.system.ranks import Ranks


class Engine(ABC):
    """Runs up to `at_once` jobs at a time.

    Attributes:
        waits: Whether `run` sees its jobs to their end. Otherwise it only submits them.
    """

    waits = True

    def __init__(self, output: "Output", at_once: int | None, ranks: "Ranks") -> None:
        self.output, self.at_once, self.ranks = output, at_once, ranks
        if ranks.size > 1 and self.jobs_here(2) != 1:
            raise InputError("under torchrun all processes train one run together. Leave out --jobs and --engine.")

    @abstractmethod
    def run(self, jobs: Sequence["Job"]) -> Generator["Outcome", None, None]:
        """Yields each job's outcome as it ends. Close the generator to end the jobs that are left."""

    def jobs_here(self, count: int) -> int:
        """Returns how many of `count` jobs would share this machine at once."""
        return 0

    def sharing(self, at_once: int) -> "Engine":
        """Returns the engine for `--jobs auto`, where `at_once` jobs fit this machine."""
        return self

    def check(self, jobs: Sequence["Job"]) -> None:  # noqa: B027
        """Refuses what this engine cannot run, before any folder is touched."""

    def queued(self, folders: Sequence["RunFolder"]) -> list["RunFolder"]:
        """Returns those of the folders for which a job waits or runs, which an earlier command may have submitted."""
        return []


class _EngineEntry(NamedTuple):
    engine: str
    package: str | None = None
    program: str | None = None


ENGINES = {
    "local": _EngineEntry("local:Local"),
    "ray": _EngineEntry("ray:Ray", "ray"),
    "slurm": _EngineEntry("slurm:Slurm", "submitit", "sbatch"),
}


def check_engine(name: str, at_once: int | None) -> None:
    """Refuses what cannot work, without importing the engine."""
    if name not in ENGINES:
        raise InputError(f'unknown engine "{name}". {suggest(name, ENGINES)}')
    _, package, program = ENGINES[name]
    if package and not importlib.util.find_spec(package):
        raise InputError(f'the {name} engine needs {package}. Run: pip install "rlpipe[{name}]"')
    if program and not shutil.which(program):
        raise InputError(f"the {name} engine needs {program} on the PATH. Run this on the cluster's login node.")
    if at_once is not None and at_once < 1:
        raise InputError(f"jobs must be at least 1, not {at_once}.")


def load_engine(name: str) -> type[Engine]:
    return pkgutil.resolve_name(f"{__name__}.{ENGINES[name].engine}")
