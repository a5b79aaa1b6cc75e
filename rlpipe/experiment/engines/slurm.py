"""The Slurm engine: a job array, submitted through submitit."""

import json
import re
import shutil
import signal
import subprocess
import sys
from collections.abc import Sequence
from typing import Any

import submitit

from rlpipe.config.schema import Config
from rlpipe.errors import InputError, Interrupted, RunError
from rlpipe.experiment.engines import Engine, Failures, Train
from rlpipe.experiment.engines.worker import train_folder
from rlpipe.experiment.plan import Job
from rlpipe.rundir.files import write_atomically

REQUEUES = 100  # of a run that reaches its time limit
_SQUEUE = ("squeue", "--me", "--array", "--noheader", "--format=%i")


class Slurm(Engine):
    waits = False

    def check(self, due: Sequence[Job]) -> None:
        queued = _queued_jobs()
        for job in due:
            if _is_queued(job, queued) and (changes := job.changes_by_others()):
                problem = f"{job.folder.path} is in Slurm's queue with other settings. Cancel that job first:"
                raise InputError("\n  ".join([problem, *changes]))

    def is_busy(self, jobs: Sequence[Job]) -> bool:
        """A job that was cancelled leaves the queue, and is not waited for. A queue that does not answer is."""
        unfinished = [job for job in jobs if job.folder.state() not in ("finished", "diverged")]
        answer = subprocess.run(_SQUEUE, capture_output=True, text=True)
        if unfinished and answer.returncode:
            return True
        return super().is_busy(jobs) or any(_is_queued(job, set(answer.stdout.split())) for job in unfinished)

    def run(self, due: Sequence[Job]) -> Failures:
        self.submit(due)
        return {}

    def submit(self, due: Sequence[Job], cluster: str = "slurm") -> list[Any]:
        """Submits an array for each distinct `slurm` section, and returns without waiting."""
        queued = _queued_jobs()
        fresh = [job for job in due if not _is_queued(job, queued)]
        if len(fresh) < len(due):
            self.output.note(f"Already in the queue: {len(due) - len(fresh)} of these runs.")
        alike: dict[str, list[Job]] = {}
        for job in fresh:
            alike.setdefault(json.dumps(_parameters(job.config)), []).append(job)
        submitted, limit = list[Any](), _largest_array()
        for members in alike.values():
            for start in range(0, len(members), limit):
                # Slurm caps each array by itself, so under --jobs the parts of a long one take turns.
                after = submitted[-1].job_id.split("_")[0] if start and self.jobs else None
                submitted += self._submit_array(members[start : start + limit], cluster, after)
        return submitted

    def _submit_array(self, members: Sequence[Job], cluster: str, after: str | None) -> list[Any]:
        config, logs = members[0].config, members[0].folder.path.absolute().parents[2] / "slurm"
        parameters = _parameters(config)
        if after:
            parameters["slurm_additional_parameters"]["dependency"] = f"afterany:{after}"
        executor = submitit.AutoExecutor(logs, cluster=cluster, slurm_max_num_timeout=REQUEUES)
        executor.update_parameters(name=config.name, slurm_array_parallelism=self.jobs or len(members), **parameters)
        paths = [str(job.folder.path.absolute()) for job in members]
        try:
            tasks = executor.map_array(_Task(self.train, config.slurm.cpus, list(sys.path)), paths)
        except submitit.core.utils.FailedJobError as error:
            raise RunError(f"Slurm refused the jobs: {str(error).strip()}") from None
        for job, task in zip(members, tasks, strict=True):
            write_atomically(job.folder.slurm_job, task.job_id)  # not in run.json, which the job may be writing
        self.output.note(
            f"Submitted {len(tasks)} run(s) as job {tasks[0].job_id.split('_')[0]}. Slurm's logs go to {logs}"
        )
        return tasks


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


def _is_queued(job: Job, queued: set[str]) -> bool:
    return job.folder.slurm_job.exists() and job.folder.slurm_job.read_text() in queued


def _queued_jobs() -> set[str]:
    return set(_ask(*_SQUEUE).split())


def _largest_array() -> int:
    """An array's indices must stay below MaxArraySize, which is 1001 unless the cluster says otherwise."""
    found = re.search(r"^MaxArraySize\s*=\s*(\d+)", _ask("scontrol", "show", "config"), re.MULTILINE)
    return max(1, int(found[1])) if found else 1001


def _ask(*command: str) -> str:
    return subprocess.run(command, capture_output=True, text=True).stdout if shutil.which(command[0]) else ""
