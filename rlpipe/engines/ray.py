"""Defines the Ray engine: a task for each job, on the cluster that RAY_ADDRESS names or on a local one."""

import logging
import os
import signal
from collections import deque
from collections.abc import Generator, Iterator, Mapping, Sequence
from typing import Any

from rlpipe.config.schema import Config
from rlpipe.engines import Engine
from rlpipe.engines.jobs import Job, Outcome, Training
from rlpipe.engines.worker import run_job
from rlpipe.errors import InputError, Interrupted, RunError
from rlpipe.system import machine
from rlpipe.system.signals import StopRequest

RETRIES = 5  # of a run whose worker or node is lost; each resumes from the last checkpoint


class Ray(Engine):
    def check(self, jobs: Sequence[Job]) -> None:
        if named := {job.config.device for job in jobs} - {"auto", "cpu", "cuda"}:
            raise InputError(f"Ray picks each run's device, so it cannot be {min(named)}. Write device: cuda, or auto.")

    def run(self, jobs: Sequence[Job]) -> Generator[Outcome, None, None]:
        if "RAY_ADDRESS" not in os.environ:
            # Ray reads these when it is imported. The first keeps a local cluster on loopback.
            os.environ.setdefault("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")
            os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
        import ray

        is_ours = not ray.is_initialized()
        options: dict[str, Any] = {"logging_level": logging.ERROR}
        if "RAY_ADDRESS" not in os.environ:
            options |= {"address": "local", "num_cpus": machine.usable_cores(), "include_dashboard": False}
        try:
            if is_ours:
                ray.init(**options)
        except ConnectionError as error:
            raise RunError(f"cannot reach the Ray cluster: {error}") from None
        try:
            yield from self._run_tasks(jobs, min(self.at_once or len(jobs), len(jobs)))
        finally:
            if is_ours:
                ray.shutdown()

    def _run_tasks(self, jobs: Sequence[Job], at_once: int) -> Iterator[Outcome]:
        import ray

        nodes = [node["Resources"] for node in ray.nodes() if node["Alive"]]
        waiting = deque((job, *resources(job.config, nodes, at_once)) for job in jobs)
        running: dict[Any, Job] = {}
        # A fresh worker for each job, so that none inherits another's memory or thread pools.
        task = ray.remote(max_calls=1, max_retries=RETRIES)(_run_remotely)
        with StopRequest() as stop:
            while running or waiting:
                while waiting and len(running) < at_once:
                    job, cores, gpus = waiting.popleft()
                    running[task.options(num_cpus=cores, num_gpus=gpus).remote(job.from_anywhere(), cores)] = job
                for reference in ray.wait(list(running), timeout=0.2)[0]:
                    job = running.pop(reference)
                    try:
                        outcome = ray.get(reference)._replace(job=job)
                    except ray.exceptions.RayError as error:
                        outcome = Outcome(job, error=RunError(str(error)))
                    if not (stop.number and outcome.error):
                        yield outcome
                if stop.number:
                    waiting.clear()
                    for reference, job in running.items():
                        if isinstance(job, Training) and job.folder.is_locked():
                            job.folder.request_stop()
                        else:
                            ray.cancel(reference)
        if stop.number:
            raise Interrupted(stop.number)


def resources(config: Config, nodes: Sequence[Mapping[str, float]], jobs: int) -> tuple[int, int]:
    """Returns the CPUs and GPUs for one of `jobs` runs.

    No more runs share the CPUs of GPU nodes than those have GPUs.
    """
    with_gpus = [node for node in nodes if node.get("GPU")]
    if config.device == "cuda" and not with_gpus:
        raise InputError("device is cuda, but no node of the Ray cluster has a GPU. Add one, or use device: auto.")
    gpus = int(config.device != "cpu" and bool(with_gpus))
    if gpus:
        nodes, jobs = with_gpus, min(jobs, int(sum(node["GPU"] for node in with_gpus)))
    cpus = [int(node.get("CPU", 0)) for node in nodes]
    wanted = sum(cpus) // max(jobs, 1) if config.threads == "auto" else config.threads
    return max(1, min(wanted, max(cpus))), gpus


def _run_remotely(job: Job, cores: int) -> Outcome:
    if not job.folder.path.is_dir():
        advice = "The results folder must be on storage that all nodes share."
        return Outcome(job, error=RunError(f"the worker cannot see {job.folder.path}. {advice}"))
    try:
        return run_job(job, cores)
    except Interrupted as interruption:
        if interruption.signal == signal.SIGTERM:
            os._exit(1)  # the node is going away, and Ray retries a task whose worker has died
        return Outcome(job, error=RunError("it was interrupted."))
