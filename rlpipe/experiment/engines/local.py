"""The local engine: runs on this machine, one after another or several at once."""

import gc
import os
import signal
import sys
import threading
import time
import traceback
from collections.abc import Sequence
from subprocess import PIPE, STDOUT, Popen

import torch

from rlpipe.errors import InputError, Interrupted, RunError
from rlpipe.experiment.engines import Engine, Failures, Train
from rlpipe.experiment.plan import Job
from rlpipe.experiment.progress import Output, RunProgress, watch
from rlpipe.rundir.folder import RunFolder
from rlpipe.system import machine, signals
from rlpipe.system.signals import StopRequest

_WORKER = (sys.executable, "-P", "-m", "rlpipe.experiment.engines.worker")
_IN_THIS_PROCESS = threading.RLock()  # its runs share torch's threads and random state, so a second one waits


class Local(Engine):
    def runs_here(self, runs: int) -> int:
        return min(self.jobs or 1, runs)

    def check(self, due: Sequence[Job]) -> None:
        if sys.platform == "win32" and self.runs_here(len(due)) > 1:
            raise InputError("--jobs needs signals that Windows lacks. Use WSL, or start a command for each --variant.")

    def run(self, due: Sequence[Job]) -> Failures:
        if (jobs := self.runs_here(len(due))) > 1:
            return self._side_by_side(due, jobs)
        with _IN_THIS_PROCESS:
            return self._in_turn([job.folder for job in due])

    def _in_turn(self, folders: Sequence[RunFolder]) -> Failures:
        """Trains in this process."""
        failures, output, ranks = {}, self.output, self.ranks
        cores = max(1, machine.usable_cores() // int(os.environ.get("LOCAL_WORLD_SIZE", "1") if ranks.size > 1 else 1))
        for number, folder in enumerate(folders, start=1):
            output.note(f"Training {folder.path}" + (f" ({number} of {len(folders)})" if len(folders) > 1 else ""))
            try:
                with RunProgress(output, folder.read_record().steps or 0) as progress:
                    self.train(folder, progress, cores, ranks)
            except Exception as error:
                if ranks.size > 1:  # the other ranks cannot know, so they must not be left waiting
                    raise
                failures[folder] = str(error) if isinstance(error, InputError | RunError) else traceback.format_exc()
                if number < len(folders):
                    output.warn(f"{folder.path} failed. Its cause is given at the end.")
            gc.collect()  # a learner refers to itself through its gradient step, and to the whole buffer
        return failures

    def _side_by_side(self, due: Sequence[Job], jobs: int) -> Failures:
        """Trains in up to `jobs` processes, each with its share of the cores and one of the GPUs."""
        waiting = list(due)
        failures: Failures = {}
        slots: list[_Worker | None] = [None] * jobs
        cores = max(1, machine.usable_cores() // len(slots))

        def poll() -> bool:
            for index, worker in enumerate(slots):
                if worker and stop.number:
                    worker.process.terminate()
                if worker and worker.process.poll() is not None:
                    if (cause := worker.finish()) and not stop.number:
                        failures[worker.folder] = cause
                    slots[index] = None
                if not slots[index] and waiting and not stop.number:
                    slots[index] = _Worker(self.train, waiting.pop(0), cores, index, self.output)
            time.sleep(0.1)
            return any(slots)

        with StopRequest() as stop:
            try:
                watch([job.folder for job in due], self.output, poll)
            finally:
                for worker in filter(None, slots):
                    worker.process.kill()
        if stop.number:
            raise Interrupted(stop.number)
        return failures


class _Worker:
    def __init__(self, train: Train, job: Job, cores: int, slot: int, output: Output) -> None:
        self.folder = folder = job.folder
        environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}  # so that it finds the same plugins
        if ":" not in job.config.device and (gpus := torch.cuda.device_count()):  # cuda:N is where the user put it
            visible = os.environ.get("CUDA_VISIBLE_DEVICES", ",".join(map(str, range(gpus)))).split(",")
            # Rotated, so that `cuda` means this slot's GPU.
            environment["CUDA_VISIBLE_DEVICES"] = ",".join(visible[slot % gpus : gpus] + visible[: slot % gpus])
        command = [*_WORKER, f"{train.__module__}:{train.__name__}", str(folder.path), str(cores)]
        with signals.sparing_children():
            self.process = Popen(command, env=environment, stdin=PIPE, stdout=PIPE, stderr=STDOUT, errors="replace")
        self._relay = threading.Thread(target=self._relay_lines, args=(output,), daemon=True)
        self._relay.start()

    def finish(self) -> str | None:
        """Why the run did not finish, if it did not."""
        self._relay.join(timeout=5)
        assert self.process.stdin is not None
        self.process.stdin.close()
        record, code = self.folder.read_record(), self.process.returncode
        if record.state in ("finished", "failed"):
            return record.error
        ending = f"was killed by {signal.Signals(-code).name}" if code < 0 else f"exited with {code}"
        cause = f"its process {ending}."
        if record.state != "interrupted" and not self.folder.is_locked():
            stopped = -code in signals.SIGNALS  # before it had anything to save
            self.folder.update_record(state="interrupted" if stopped else "failed", error=None if stopped else cause)
        return cause

    def _relay_lines(self, output: Output) -> None:
        assert self.process.stdout is not None
        with self.process.stdout as lines:
            for line in lines:
                output.note(f"{'/'.join(self.folder.path.parts[-3:])}: {line.rstrip()}")
