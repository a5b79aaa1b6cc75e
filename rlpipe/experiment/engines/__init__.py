"""Engines: where and when the runs of an experiment are trained."""

import importlib.util
import pkgutil
import shutil
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, NamedTuple

from rlpipe.errors import InputError, suggest

if TYPE_CHECKING:
    from rlpipe.experiment.plan import Job
    from rlpipe.experiment.progress import Output
    from rlpipe.rundir.folder import RunFolder
    from rlpipe.system.ranks import Ranks
    from rlpipe.training.recorder import Observer

Train = Callable[["RunFolder", "Observer", int, "Ranks"], None]  # the int is the cores that the run may use
Failures = dict["RunFolder", str]  # and their causes


class Engine(ABC):
    """Calls `train` on each prepared folder, up to `jobs` at once. It `waits` unless it only submits them."""

    waits = True

    def __init__(self, train: Train, output: "Output", jobs: int | None, ranks: "Ranks") -> None:
        self.train, self.output, self.jobs, self.ranks = train, output, jobs, ranks
        if ranks.size > 1 and self.runs_here(2) != 1:
            raise InputError("under torchrun all processes train one run together. Leave out --jobs and --engine.")

    def runs_here(self, runs: int) -> int:
        """How many of so many runs would share this machine at once."""
        return 0

    def check(self, due: Sequence["Job"]) -> None:  # noqa: B027
        """Refuses what this engine cannot train, before any folder is touched."""

    def is_busy(self, jobs: Sequence["Job"]) -> bool:
        """Whether any of the runs is training, or will without further ado."""
        return any(job.folder.state() == "running" for job in jobs)

    @abstractmethod
    def run(self, due: Sequence["Job"]) -> Failures:
        """One failure does not stop the rest."""


class _Entry(NamedTuple):
    engine: str
    package: str | None = None
    program: str | None = None


ENGINES = {
    "local": _Entry("local:Local"),
    "ray": _Entry("ray:Ray", "ray"),
    "slurm": _Entry("slurm:Slurm", "submitit", "sbatch"),
}


def check_engine(name: str, jobs: int | None) -> None:
    """Refuses what cannot work, without importing the engine."""
    if name not in ENGINES:
        raise InputError(f'unknown engine "{name}". {suggest(name, ENGINES)}')
    _, package, program = ENGINES[name]
    if package and not importlib.util.find_spec(package):
        raise InputError(f'the {name} engine needs {package}. Run: pip install "rlpipe[{name}]"')
    if program and not shutil.which(program):
        raise InputError(f"the {name} engine needs {program} on the PATH. Run this on the cluster's login node.")
    if jobs is not None and jobs < 1:
        raise InputError(f"jobs must be at least 1, not {jobs}.")


def load_engine(name: str) -> type[Engine]:
    return pkgutil.resolve_name(f"{__name__}.{ENGINES[name].engine}")
