"""Does a piece of work in a forked process while the caller goes on, where that is safe."""

import multiprocessing
import os
import sys
import threading
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from multiprocessing.connection import Connection
from typing import TypeVar

from rlpipe.system.machine import usable_cores

T = TypeVar("T")


@contextmanager
def done_aside(work: Callable[[], T]) -> Iterator[Callable[[], T]]:
    """Starts `work`, and yields a function that waits for its result. Besides returning that, it may only write files.

    If it warns, fails or sets an environment variable in the other process, it is done again in this one.
    """
    # Forking copies no other thread, and so can leave torch or an emulator waiting for one.
    is_safe = sys.platform == "linux" and threading.active_count() == 1 and "torch" not in sys.modules
    if not is_safe or usable_cores() < 2 or multiprocessing.current_process().daemon:
        yield work
        return
    context = multiprocessing.get_context("fork")
    receiver, sender = context.Pipe(duplex=False)
    process = context.Process(target=_send_result, args=(work, receiver, sender), daemon=True)
    process.start()
    sender.close()

    def result() -> T:
        try:
            received: T = receiver.recv()
        except (EOFError, OSError):
            return work()
        return received

    try:
        yield result
    finally:
        process.kill()
        process.join()
        receiver.close()


def _send_result(work: Callable[[], T], receiver: Connection, sender: Connection) -> None:
    receiver.close()  # so that sending fails, and does not wait forever, if the caller is killed
    environment = dict(os.environ)
    with warnings.catch_warnings(record=True) as caught:
        try:
            result = work()
            if not caught and os.environ == environment:
                sender.send(result)
        except BaseException:
            sys.exit(1)
