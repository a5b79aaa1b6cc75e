"""Defines the local engine: jobs on this machine, one after another or several at once."""

import gc
import os
import re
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
from rlpipe.launch.progress import WARNING, Output
from rlpipe.system import machine, signals
from rlpipe.system.signals import StopRequest

_WORKER = (sys.executable, "-P", "-m", "rlpipe.launch.engines.worker")
_SHORT_OF_MEMORY = re.compile(r"SIGKILL|MemoryError|out of memory|can't allocate memory|busy or unavailable")
_RESERVE = 400e6  # bytes. With less free, a worker is stopped before the system kills a process of its choice
_IN_THIS_PROCESS = threading.RLock()  # its jobs share torch's threads and random state, so a second one waits


class Local(Engine):
    """Runs jobs in turn unless it is given a number. If that was chosen for it, it lowers it when memory runs short."""

    gives_way = False

    def sharing(self, at_once: int) -> "Local":
        engine = Local(self.output, at_once, self.ranks)
        engine.gives_way = self.at_once is None
        return engine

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
        shares_gpus = not any(":" in job.config.device for job in jobs)  # cuda:N is where the user put it
        workers = [_Worker(slot if shares_gpus else None, self.output) for slot in range(count)]
        with StopRequest() as stop:
            try:
                while True:
                    if stop.number:
                        for worker in workers:
                            worker.ask_to_stop()
                    else:
                        _hand_out(waiting, workers)
                    busy = {worker.connection: worker for worker in workers if worker.job}
                    if not busy:
                        break
                    if self.gives_way:
                        _stop_one_if_memory_is_short(list(busy.values()))
                    for connection in wait(list(busy), timeout=0.1):
                        worker = busy[connection]  # type: ignore[index]
                        outcome = worker.finish()
                        if stop.number and outcome.error:
                            continue
                        if self.gives_way and len(workers) > 1 and worker.lacked_memory(outcome):
                            worker.close()
                            workers.remove(worker)
                            waiting.appendleft(outcome.job)
                            self.output.note(f"Memory ran short, so the runs go on {len(workers)} at once.")
                        else:
                            yield outcome
            finally:
                for worker in workers:
                    worker.close()
        if stop.number:
            raise Interrupted(stop.number)


def _hand_out(waiting: deque[Job], workers: Sequence["_Worker"]) -> None:
    """Gives each idle worker a job. The last jobs get the cores of the workers that will stay idle."""
    for worker in workers:
        if waiting and not worker.job:
            unfinished = len(waiting) + sum(other.job is not None for other in workers)
            worker.begin(waiting.popleft(), max(1, machine.usable_cores() // min(len(workers), unfinished)))


def _stop_one_if_memory_is_short(busy: Sequence["_Worker"]) -> None:
    """Asks the last of several workers to save and stop, unless one is doing so."""
    if len(busy) == 1 or any(worker.was_asked_to_stop for worker in busy):
        return
    if machine.free_memory() < _RESERVE:
        busy[-1].ask_to_stop()


class _Worker:
    """Controls a process that runs one job after another, and so imports torch once.

    If it dies, the next job gets a new one.
    """

    def __init__(self, gpu_slot: int | None, output: Output) -> None:
        self._gpu_slot, self._output = gpu_slot, output
        self.was_asked_to_stop = False
        self._process: Popen[str] | None = None
        self.job: Job | None = None

    def begin(self, job: Job, cores: int) -> None:
        if not self._process or self._process.poll() is not None:
            self.close()
            self._start()
        self.job, self.was_asked_to_stop = job, False
        with suppress(OSError):  # `finish` will find that it has died
            self.connection.send((job, cores))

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

    def lacked_memory(self, outcome: Outcome) -> bool:
        return bool(outcome.error and (self.was_asked_to_stop or _SHORT_OF_MEMORY.search(str(outcome.error))))

    def ask_to_stop(self) -> None:
        self.was_asked_to_stop = True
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
                [*_WORKER, str(theirs.fileno())],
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
                if text.startswith(WARNING):
                    self._output.warn(f"{label}: {text.removeprefix(WARNING)}")
                elif text or not is_label:
                    self._output.note(f"{label}: {text}")
                label = new_label or label
