"""Defines the local engine: jobs on this machine, one after another or several at once."""

import gc
import os
import sys
import threading
from collections import deque
from collections.abc import Generator, Sequence
from multiprocessing.connection import wait

from rlpipe.engines import Engine
from rlpipe.engines.jobs import Job, Outcome
from rlpipe.engines.worker_process import WorkerProcess
from rlpipe.errors import InputError, Interrupted
from rlpipe.system import machine
from rlpipe.system.signals import StopRequest

_RESERVE = 400e6  # bytes. With less free, a worker is stopped before the system kills a process of its choice
_IN_THIS_PROCESS = threading.RLock()  # its jobs share torch's threads and random state, so a second one waits


class Local(Engine):
    """Runs jobs in turn unless it is given a number. If that was chosen for it, it lowers it when memory runs short."""

    shrinks_on_low_memory = False

    def sharing(self, at_once: int) -> "Local":
        engine = Local(self.output, at_once, self.ranks)
        engine.shrinks_on_low_memory = self.at_once is None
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
        workers = [WorkerProcess(slot if shares_gpus else None, self.output) for slot in range(count)]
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
                    if self.shrinks_on_low_memory:
                        _stop_one_if_memory_is_short(list(busy.values()))
                    for worker in busy.values():
                        worker.log_printed()
                    for connection in wait(list(busy), timeout=0.1):
                        worker = busy[connection]  # type: ignore[index]
                        outcome = worker.receive()
                        if outcome is None or (stop.number and outcome.error):
                            continue
                        if self.shrinks_on_low_memory and len(workers) > 1 and worker.lacked_memory(outcome):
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


def _hand_out(waiting: deque[Job], workers: Sequence[WorkerProcess]) -> None:
    """Gives each idle worker a job. The last jobs get the cores of the workers that will stay idle."""
    for worker in workers:
        if waiting and not worker.job:
            unfinished = len(waiting) + sum(other.job is not None for other in workers)
            worker.begin(waiting.popleft(), max(1, machine.usable_cores() // min(len(workers), unfinished)))


def _stop_one_if_memory_is_short(busy: Sequence[WorkerProcess]) -> None:
    """Asks the last of several workers to save and stop, unless one is doing so."""
    if len(busy) == 1 or any(worker.was_asked_to_stop for worker in busy):
        return
    if machine.free_memory() < _RESERVE:
        busy[-1].ask_to_stop()
