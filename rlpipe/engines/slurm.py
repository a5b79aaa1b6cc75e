"""Defines the Slurm engine: a job array, submitted through submitit."""

import json
import re
import shutil
import signal
import subprocess
import sys
from collections.abc import Generator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import submitit

from rlpipe.config.schema import Config
from rlpipe.engines import Engine
from rlpipe.engines.jobs import Job, Outcome, Training
from rlpipe.engines.worker import run_job
from rlpipe.errors import Interrupted, RunError
from rlpipe.formatting import counted
from rlpipe.progress.output import Output
from rlpipe.rundir.files import write_atomically
from rlpipe.rundir.folder import RunFolder

if TYPE_CHECKING:
    from rlpipe.system.ranks import Ranks

REQUEUES = 100  # of a run that reaches its time limit
_SQUEUE = ("squeue", "--me", "--array", "--noheader", "--format=%i")


class Slurm(Engine):
    waits = False

    def __init__(self, output: Output, at_once: int | None, ranks: "Ranks") -> None:
        super().__init__(output, at_once, ranks)
        self._submitted: dict[Path, set[str]] = {}  # this command's job ids, by their run's folder

    def run(self, jobs: Sequence[Job]) -> Generator[Outcome, None, None]:
        self.submit(jobs)
        yield from ()

    def queued(self, folders: Sequence[RunFolder]) -> list[RunFolder]:
        """Returns the folders that have a job in the queue.

        A job that was cancelled has left the queue. If the queue does not answer, this command's jobs have not.
        """
        in_queue = _queued_jobs()
        if in_queue is None:
            return [folder for folder in folders if folder.path in self._submitted]
        return [folder for folder in folders if in_queue & self._job_ids(folder)]

    def _job_ids(self, folder: RunFolder) -> set[str]:
        recorded = {folder.slurm_job.read_text()} if folder.slurm_job.exists() else set()
        return recorded | self._submitted.get(folder.path, set())

    def submit(self, jobs: Sequence[Job], cluster: str = "slurm") -> list[Any]:
        """Submits an array for each distinct `slurm` section, and returns without waiting."""
        alike: dict[str, list[Job]] = {}
        for job in jobs:
            alike.setdefault(json.dumps(_parameters(job.config)), []).append(job)
        submitted, limit = list[Any](), _largest_array()
        for members in alike.values():
            for start in range(0, len(members), limit):
                # Slurm caps each array by itself, so under --jobs the parts of a long one take turns.
                after = submitted[-1].job_id.split("_")[0] if start and self.at_once else None
                submitted += self._submit_array(members[start : start + limit], cluster, after)
        return submitted

    def _submit_array(self, members: Sequence[Job], cluster: str, after: str | None) -> list[Any]:
        config, logs = members[0].config, _log_folder(members[0].folder.path.absolute().parents[2])
        parameters = _parameters(config)
        if after:
            parameters["slurm_additional_parameters"]["dependency"] = f"afterany:{after}"
        executor = submitit.AutoExecutor(logs, cluster=cluster, slurm_max_num_timeout=REQUEUES)
        executor.update_parameters(name=config.name, slurm_array_parallelism=self.at_once or len(members), **parameters)
        try:
            tasks = executor.map_array(
                _SlurmTask(config.slurm.cpus, list(sys.path)), [job.from_anywhere() for job in members]
            )
        except submitit.core.utils.FailedJobError as error:
            raise RunError(f"Slurm refused the jobs: {str(error).strip()}") from None
        for job, task in zip(members, tasks, strict=True):
            self._submitted.setdefault(job.folder.path, set()).add(task.job_id)
            if isinstance(job, Training):
                write_atomically(job.folder.slurm_job, task.job_id)  # not in run.json, which the job may be writing
        array = tasks[0].job_id.split("_")[0]
        self.output.note(f"Submitted {counted(len(tasks), 'job')} as the array {array}. Slurm's logs go to {logs}")
        return tasks


class _SlurmTask(submitit.helpers.Checkpointable):
    """Runs one job under Slurm. It is requeued as it is, since the run's folder holds all of its state."""

    def __init__(self, cores: int, search_path: list[str]) -> None:
        self.cores, self.search_path = cores, search_path

    def __call__(self, job: Job) -> None:
        sys.path += [entry for entry in self.search_path if entry not in sys.path]
        try:
            if error := run_job(job, self.cores).error:
                raise error
        except Interrupted as interruption:
            # The run has saved. Now submitit may hear the signal: it requeues on SIGUSR2, the warning of the time
            # limit. After SIGTERM it is for Slurm to requeue a pre-empted job, and not a cancelled one.
            signal.raise_signal(interruption.signal)
            sys.exit(128 + interruption.signal)


def _log_folder(experiment: Path) -> Path:
    """Returns where Slurm's logs go. It and submitit both read % in a path as a pattern, so the path must have none."""
    plain = next(folder for folder in (experiment, *experiment.parents) if "%" not in str(folder))
    return plain / "slurm" / str(experiment.relative_to(plain)).replace("%", "percent-")


def _parameters(config: Config) -> dict[str, Any]:
    slurm = config.slurm
    needs_gpu = config.device.startswith("cuda") and not any(key.startswith(("gres", "gpus")) for key in slurm.sbatch)
    parameters = {
        "timeout_min": slurm.minutes,
        "cpus_per_task": slurm.cpus,
        "gpus_per_node": slurm.gpus or int(needs_gpu),
        "slurm_srun_args": [f"--cpus-per-task={slurm.cpus}"],  # some versions of srun do not inherit it
        "slurm_mem": slurm.memory_gb and f"{round(slurm.memory_gb * 1024)}M",
        "slurm_partition": slurm.partition,
        "slurm_account": slurm.account,
        "slurm_signal_delay_s": min(120, slurm.minutes * 20),  # the time that a run gets to save
        "slurm_additional_parameters": {"requeue": True} | slurm.sbatch,
    }
    return {name: value for name, value in parameters.items() if value}


def _queued_jobs() -> set[str] | None:
    """Returns the ids of this user's jobs, or None if the queue does not answer."""
    if not shutil.which("squeue"):
        return set()
    answer = subprocess.run(_SQUEUE, capture_output=True, text=True)
    return None if answer.returncode else set(answer.stdout.split())


def _largest_array() -> int:
    """Returns the most jobs that one array may have.

    An array's indices must stay below MaxArraySize, which is 1001 unless the cluster says otherwise.
    """
    found = re.search(r"^MaxArraySize\s*=\s*(\d+)", _ask("scontrol", "show", "config"), re.MULTILINE)
    return max(1, int(found[1])) if found else 1001


def _ask(*command: str) -> str:
    return subprocess.run(command, capture_output=True, text=True).stdout if shutil.which(command[0]) else ""
