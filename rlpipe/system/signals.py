"""Turns signals into a request to stop at the next update."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType
from typing import Any, Self

from rlpipe.errors import Interrupted

# Clusters announce the end of a job's time with SIGUSR2, and a closed terminal sends SIGHUP.
SIGNALS = [getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGHUP", "SIGUSR2") if hasattr(signal, name)]


class StopRequest:
    """Turns signals into a request.

    Inside its block, a signal only sets `number`. A second Ctrl-C raises Interrupted at once.
    """

    def __init__(self) -> None:
        self.number = 0  # the first signal that has come
        self._interrupted = False
        self._handlers: dict[int, Any] = {}

    def request(self, number: int) -> None:
        self.number = self.number or number

    def __enter__(self) -> Self:
        if threading.current_thread() is threading.main_thread():
            # nohup's choice to ignore hang-ups stands.
            wanted = [each for each in SIGNALS if each == signal.SIGINT or signal.getsignal(each) != signal.SIG_IGN]
            self._handlers = {number: signal.signal(number, self._handle) for number in wanted}
        return self

    def __exit__(self, *exception: object) -> None:
        for number, handler in self._handlers.items():
            signal.signal(number, signal.SIG_DFL if handler is None else handler)

    def _handle(self, number: int, frame: FrameType | None) -> None:
        if number == signal.SIGINT and self._interrupted:
            raise Interrupted(number)
        self._interrupted |= number == signal.SIGINT
        self.request(number)


@contextmanager
def deferred() -> Iterator[None]:
    """Holds signals back. A signal takes effect when the block has ended."""
    stop = StopRequest()
    try:
        with stop:
            yield
    finally:
        if stop.number:
            signal.raise_signal(stop.number)


def block(blocked: bool = True) -> None:
    """Blocks our signals for this thread, and for the processes that it starts, which then get these signals only once
    they unblock.
    """
    if hasattr(signal, "pthread_sigmask"):
        signal.pthread_sigmask(signal.SIG_BLOCK if blocked else signal.SIG_UNBLOCK, SIGNALS)


@contextmanager
def sparing_children() -> Iterator[None]:
    """Blocks signals while children start.

    Processes that start in the block are not hit by a signal to the whole group while they import.
    """
    with deferred():
        block()
        try:
            yield
        finally:
            block(False)
