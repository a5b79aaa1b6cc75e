"""Runs jobs in a process of their own. As a program, this is a worker of the local engine."""

import gc
import os
import signal
import sys
import threading
from contextlib import suppress
from multiprocessing.connection import Connection

from rlpipe.engines.jobs import Job, Message, Outcome
from rlpipe.errors import RunError, exit_status, show_result_warnings
from rlpipe.progress.output import Output
from rlpipe.system import machine, signals


class _ToParent(Output):
    def __init__(self, connection: Connection) -> None:
        super().__init__()
        self._connection = connection

    def note(self, message: str) -> None:
        with suppress(OSError):
            self._connection.send(Message(message, is_warning=False))

    def warn(self, message: str) -> None:
        with suppress(OSError):
            self._connection.send(Message(message, is_warning=True))


def run_job(job: Job, cores: int, output: Output | None = None) -> Outcome:
    machine.prepare_process()  # before torch is imported
    import torch

    from rlpipe.system.ranks import ALONE

    torch.set_num_threads(cores)
    return job.attempt(output or Output(), cores, ALONE)


def serve(connection: Connection) -> None:
    """Sends back the messages and then the outcome of each job that comes, until the connection closes."""
    output = _ToParent(connection)
    show_result_warnings(output.warn)
    while True:
        try:
            job, cores = connection.recv()
        except EOFError:
            return
        _, result, error = run_job(job, cores, output)
        connection.send((result, error))
        gc.collect()  # a learner refers to itself through its gradient step, and to the whole buffer


def _stop_with_parent() -> None:
    """Stops this process once its parent has died.

    The parent holds the other end of our input, so that closes when the parent dies.
    """
    os.read(sys.stdin.fileno(), 1)
    os.kill(os.getpid(), signal.SIGTERM)


def _refuse_breakpoint(*arguments: object, **options: object) -> None:
    raise RunError("breakpoint() needs the terminal, which runs that train side by side do not have. Pass --jobs 1.")


def main() -> None:
    sys.breakpointhook = _refuse_breakpoint
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # outside training there is nothing to save, and nothing to say
    signals.block(False)
    threading.Thread(target=_stop_with_parent, daemon=True).start()
    try:
        serve(Connection(int(sys.argv[1])))
    except KeyboardInterrupt as interruption:
        sys.exit(exit_status(interruption))


if __name__ == "__main__":
    main()
