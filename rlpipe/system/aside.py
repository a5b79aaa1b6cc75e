"""Does a piece of work in a forked process while the caller goes on, where that is safe."""

import multiprocessing
import sys
import threading
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rlpipe.system.machine import usable_cores


@contextmanager
def done_aside(work: Callable[[], None]) -> Iterator[None]:
    """Has `work` done when the block ends. It must do nothing but write files.

    If it warns or fails in the other process, it is done again in this one, so that the caller sees why.
    """
    # Forking copies no other thread, and so can leave torch or an emulator waiting for one.
    is_safe = sys.platform == "linux" and threading.active_count() == 1 and "torch" not in sys.modules
    if not is_safe or usable_cores() < 2 or multiprocessing.current_process().daemon:
        yield
        return work()
    process = multiprocessing.get_context("fork").Process(target=_quietly, args=(work,), daemon=True)
    process.start()
    try:
        yield
        process.join()
    finally:
        process.kill()
        process.join()
    if process.exitcode:
        work()


def _quietly(work: Callable[[], None]) -> None:
    with warnings.catch_warnings(record=True) as caught:
        try:
            work()
        except BaseException:
            sys.exit(1)
    sys.exit(1 if caught else 0)
