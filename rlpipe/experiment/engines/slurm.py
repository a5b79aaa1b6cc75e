"""The Slurm engine: a job array, submitted through submitit."""

import shutil
import signal
import subprocess
import sys
from collections.abc import Sequence
from typing import Any

import submitit

from rlpipe.config.schema import SlurmConfig
from rlpipe.errors import Interrupted, RunError
from rlpipe.experiment.engines import Engine, Failures, Train
from rlpipe.experiment.engines.worker import train_folder
from rlpipe.experiment.plan import Job
from rlpipe.store.files import write_atomically

REQUEUES = 100  # of a run that reaches its time limit


class Slurm(Engine):
    waits = False

    def run(self, due: Sequence[Job]) -> Failures:
        self.submit(due)
        return {}

    def submit(self, due: Sequence[Job], cluster: str = "slurm") -> list[Any]:
        """Submits an array for each distinct `slurm` section, and returns without waiting."""
        queued = _queued_jobs()
        fresh = [job for job in due if not ((file := job.folder.slurm_job).exists() and file.read_text() in queued)]
        if len(fresh) < len(due):
            self.output.note(f"Already in the queue: {len(due) - len(fresh)} of these runs.")
        arrays: dict[str, list[Job]] = {}
        for job in fresh:
            arrays.setdefault(job.config.slurm.model_dump_json(), []).append(job)
        submitted = []
        for members in arrays.values():
            config, logs = members[0].config, members[0].folder.path.absolute().parents[2] / "slurm"
            executor = submitit.AutoExecutor(logs, cluster=cluster, slurm_max_num_timeout=REQUEUES)
            executor.update_parameters(
                name=config.name, slurm_array_parallelism=self.jobs or len(members), **_parameters(config.slurm)
            )
            paths = [str(job.folder.path.absolute()) for job in members]
            try:
                tasks = executor.map_array(_Task(self.train, config.slurm.cpus, list(sys.path)), paths)
            except submitit.core.utils.FailedJobError as error:
                raise RunError(f"Slurm refused the jobs: {str(error).strip()}") from None
            for job, task in zip(members, tasks, strict=True):
                write_atomically(job.folder.slurm_job, task.job_id)  # not in run.json, which the job may be writing
            array = tasks[0].job_id.split("_")[0]
            self.output.note(f"Submitted {len(tasks)} run(s) as job {array}. Slurm's logs go to {logs}")
            submitted += tasks
        return submitted


class _Task(submitit.helpers.Checkpointable):
    """Requeued as it is: the run folder holds all of its state."""

    def __init__(self, train: Train, cores: int, search_path: list[str]) -> None:
        self.train, self.cores, self.search_path = train, cores, search_path

    def __call__(self, path: str) -> None:
        sys.path += [entry for entry in self.search_path if entry not in sys.path]
        try:
            train_folder(self.train, path, self.cores)
        except Interrupted as interruption:
            # The run has saved. Now submitit may hear the signal: it requeues on SIGUSR2, the warning of the time
            # limit. After SIGTERM it is for Slurm to requeue a pre-empted job, and not a cancelled one.
            signal.raise_signal(interruption.signal)
            sys.exit(128 + interruption.signal)


def _parameters(slurm: SlurmConfig) -> dict[str, Any]:
    parameters = {
        "timeout_min": slurm.minutes,
        "cpus_per_task": slurm.cpus,
        "gpus_per_node": slurm.gpus,
        "slurm_mem": slurm.memory_gb and f"{round(slurm.memory_gb * 1024)}M",
        "slurm_partition": slurm.partition,
        "slurm_account": slurm.account,
        "slurm_signal_delay_s": min(120, slurm.minutes * 20),  # the time that a run gets to save
        "slurm_additional_parameters": {"requeue": True} | slurm.sbatch,
    }
    return {name: value for name, value in parameters.items() if value}


def _queued_jobs() -> set[str]:
    if not shutil.which("squeue"):
        return set()
    command = ["squeue", "--me", "--array", "--noheader", "--format=%i"]
    return set(subprocess.run(command, capture_output=True, text=True).stdout.split())
