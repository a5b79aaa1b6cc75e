"""Defines the local engine: jobs on this machine, one after another or several at once."""

import gc
import os
import signal
import sys
import threading
from collections import deque
from collections.abc import Generator, Sequence
from contextlib import suppress
from multiprocessing.connection import Pipe, wait
from subprocess import PIPE, STDOUT, Popen

import torch

from rlpipe.errors import InputError, Interrupted
from rlpipe.launch.engines import Engine
from rlpipe.launch.engines.worker import LABEL
from rlpipe.launch.jobs import Job, Outcome
from rlpipe.launch.progress import Output
from rlpipe.system import machine, signals
from rlpipe.system.signals import StopRequest

_WORKER = (sys.executable, "-P", "-m", "rlpipe.launch.engines.worker")
_IN_THIS_PROCESS = threading.RLock()  # its jobs share torch's threads and random state, so a second one waits


class Local(Engine):
    def jobs_here(self, count: int) -> int:
        return min(self.at_once or 1, count)

    def check(self, jobs: Sequence[Job]) -> None:
        if sys.platform == "win32" and self.jobs_here(len(jobs)) > 1:
            raise InputError("--jobs needs signals that Windows lacks. Use WSL, or start a command for each --variant.")

    def run(self, jobs: Sequence[Job]) -> Generator[Outcome, None, None]:
        if self.jobs_here(len(jobs)) > 1:
            return self._side_by_side(jobs)
        return self._in_turn(jobs)

    def _in_turn(self, jobs: Sequence[Job]) -> Generator[Outcome, None, None]:
        """Runs the jobs in this process."""
        cores = machine.usable_cores()
        if self.ranks.size > 1:
            cores = max(1, cores // int(os.environ.get("LOCAL_WORLD_SIZE", "1")))
        for number, job in enumerate(jobs, start=1):
            with _IN_THIS_PROCESS, job.in_foreground(self.output, number, len(jobs)) as output:
                outcome = job.attempt(output, cores, self.ranks)
            gc.collect()  # a learner refers to itself through its gradient step, and to the whole buffer
            yield outcome

    def _side_by_side(self, jobs: Sequence[Job]) -> Generator[Outcome, None, None]:
        """Runs the jobs in workers, each of which has its share of the cores and one of the GPUs."""
        count, waiting = self.jobs_here(len(jobs)), deque(jobs)
        cores = max(1, machine.usable_cores() // count)
        shares_gpus = not any(":" in job.config.device for job in jobs)  # cuda:N is where the user put it
        workers = [_Worker(cores, slot if shares_gpus else None, self.output) for slot in range(count)]
        with StopRequest() as stop:
            try:
                while True:
                    for worker in workers:
                        if stop.number:
                            worker.ask_to_stop()
                        elif waiting and not worker.job:
                            worker.begin(waiting.popleft())
                    busy = {worker.connection: worker for worker in workers if worker.job}
                    if not busy:
                        break
                    for connection in wait(list(busy), timeout=0.1):
                        outcome = busy[connection].finish()  # type: ignore[index]
                        if not (stop.number and outcome.error):
                            yield outcome
            finally:
                for worker in workers:
                    worker.close()
        if stop.number:
            raise Interrupted(stop.number)


class _Worker:
    """Controls a process that runs one job after another, and so imports torch once.

    If it dies, the next job gets a new one.
    """

    def __init__(self, cores: int, gpu_slot: int | None, output: Output) -> None:
        self._cores, self._gpu_slot, self._output = cores, gpu_slot, output
        self._process: Popen[str] | None = None
        self.job: Job | None = None

    def begin(self, job: Job) -> None:
        if not self._process or self._process.poll() is not None:
            self.close()
            self._start()
        self.job = job
        with suppress(OSError):  # `finish` will find that it has died
            self.connection.send(job)

    def finish(self) -> Outcome:
        """Returns the job's outcome. Call it once the connection is readable."""
        assert self.job and self._process
        job, self.job = self.job, None
        try:
            return Outcome(job, *self.connection.recv())
        except (EOFError, OSError):
            code = self._process.wait()
        ending = f"was killed by {signal.Signals(-code).name}" if code < 0 else f"exited with {code}"
        return job.lost(f"its process {ending}.", was_stopped=-code in signals.SIGNALS)

    def ask_to_stop(self) -> None:
        if self._process:
            self._process.terminate()

    def close(self) -> None:
        if not self._process:
            return
        if self.job:
            self._process.kill()
        self.connection.close()  # on which an idle worker exits
        self._process.wait()
        self._relay.join(timeout=5)
        assert self._process.stdin
        self._process.stdin.close()
        self._process = None

    def _start(self) -> None:
        self.connection, theirs = Pipe()
        with theirs, signals.sparing_children():
            self._process = Popen(
                [*_WORKER, str(theirs.fileno()), str(self._cores)],
                env=self._environment(),
                pass_fds=[theirs.fileno()],
                stdin=PIPE,
                stdout=PIPE,
                stderr=STDOUT,
                errors="replace",
            )
        self._relay = threading.Thread(target=self._relay_lines, args=(self._process,), daemon=True)
        self._relay.start()

    def _environment(self) -> dict[str, str]:
        environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}  # so that it finds the same plugins
        if self._gpu_slot is not None and (gpus := torch.cuda.device_count()):
            visible = os.environ.get("CUDA_VISIBLE_DEVICES", ",".join(map(str, range(gpus)))).split(",")
            first = self._gpu_slot % gpus  # the list is rotated, so that `cuda` means this worker's GPU
            environment["CUDA_VISIBLE_DEVICES"] = ",".join(visible[first:gpus] + visible[:first])
        return environment

    def _relay_lines(self, process: "Popen[str]") -> None:
        assert process.stdout
        label = "a worker"
        with process.stdout as lines:
            for line in lines:
                text, is_label, new_label = line.rstrip().partition(LABEL)
                if text or not is_label:
                    self._output.note(f"{label}: {text}")
                label = new_label or label
