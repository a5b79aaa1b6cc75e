"""The Ray engine: a task for each run, on the cluster that RAY_ADDRESS names or on a local one."""

import logging
import os
import signal
from collections.abc import Mapping, Sequence
from typing import Any

from rlpipe.config.schema import Config
from rlpipe.errors import InputError, Interrupted, RunError
from rlpipe.experiment.engines import Engine, Failures, Train
from rlpipe.experiment.engines.worker import train_folder
from rlpipe.experiment.plan import Job
from rlpipe.experiment.progress import watch
from rlpipe.rundir.folder import RunFolder
from rlpipe.system import machine
from rlpipe.system.signals import StopRequest

RETRIES = 5  # of a run whose worker or node is lost; each resumes from the last checkpoint


class Ray(Engine):
    def check(self, due: Sequence[Job]) -> None:
        if named := {job.config.device for job in due} - {"auto", "cpu", "cuda"}:
            raise InputError(f"Ray picks each run's device, so it cannot be {min(named)}. Write device: cuda, or auto.")

    def run(self, due: Sequence[Job]) -> Failures:
        if "RAY_ADDRESS" not in os.environ:
            # Ray reads these when it is imported. The first keeps a local cluster on loopback.
            os.environ.setdefault("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")
            os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
        import ray

        ours = not ray.is_initialized()
        local: dict[str, Any] = {"address": "local", "num_cpus": machine.usable_cores(), "include_dashboard": False}
        try:
            if ours:
                ray.init(logging_level=logging.ERROR, **({} if "RAY_ADDRESS" in os.environ else local))
        except ConnectionError as error:
            raise RunError(f"cannot reach the Ray cluster: {error}") from None
        try:
            return self._run_tasks(due, min(self.jobs or len(due), len(due)))
        finally:
            if ours:
                ray.shutdown()

    def _run_tasks(self, due: Sequence[Job], jobs: int) -> Failures:
        import ray

        nodes = [node["Resources"] for node in ray.nodes() if node["Alive"]]
        needs = {job.folder: resources(job.config, nodes, jobs) for job in due}
        # A fresh worker for each run, so that none inherits another's memory or thread pools.
        task = ray.remote(max_calls=1, max_retries=RETRIES)(_train)
        waiting = list(due)
        running: dict[Any, RunFolder] = {}
        failures: Failures = {}

        def poll() -> bool:
            while waiting and len(running) < jobs:
                job = waiting.pop(0)
                cores, gpus = needs[job.folder]
                options = task.options(num_cpus=cores, num_gpus=gpus)
                running[options.remote(self.train, str(job.folder.path.absolute()), cores)] = job.folder
            for reference in ray.wait(list(running), timeout=0.2)[0]:
                folder = running.pop(reference)
                try:
                    cause = ray.get(reference)
                except ray.exceptions.RayError as error:
                    cause = str(error)
                if cause and not stop.number:
                    failures[folder] = cause
            if stop.number:
                waiting.clear()
                for reference, folder in running.items():
                    folder.request_stop() if folder.is_locked() else ray.cancel(reference)
            return bool(running or waiting)

        with StopRequest() as stop:
            watch([job.folder for job in due], self.output, poll)
        if stop.number:
            raise Interrupted(stop.number)
        return failures


def resources(config: Config, nodes: Sequence[Mapping[str, float]], jobs: int) -> tuple[int, int]:
    """The CPUs and GPUs for one of `jobs` runs. No more runs share the CPUs of GPU nodes than those have GPUs."""
    with_gpus = [node for node in nodes if node.get("GPU")]
    if config.device == "cuda" and not with_gpus:
        raise InputError("device is cuda, but no node of the Ray cluster has a GPU. Add one, or use device: auto.")
    gpus = int(config.device != "cpu" and bool(with_gpus))
    if gpus:
        nodes, jobs = with_gpus, min(jobs, int(sum(node["GPU"] for node in with_gpus)))
    cpus = [int(node.get("CPU", 0)) for node in nodes]
    wanted = sum(cpus) // max(jobs, 1) if config.threads == "auto" else config.threads
    return max(1, min(wanted, max(cpus))), gpus


def _train(train: Train, path: str, cores: int) -> str | None:
    """Returns the cause of a failure, since Ray would bury an exception in its own traceback."""
    if not os.path.isdir(path):  # noqa: PTH112
        return f"the worker cannot see {path}. The results folder must be on storage that all nodes share."
    try:
        train_folder(train, path, cores)
    except (InputError, RunError) as error:
        return str(error)
    except Interrupted as interruption:
        if interruption.signal == signal.SIGTERM:
            os._exit(1)  # the node is going away: Ray retries a task whose worker has died
        return "it was interrupted."
    return None
