"""Defines the class that a logger derives from, and the thread that keeps a logger's failing or hanging away from the
run.
"""

import copy
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from queue import SimpleQueue
from typing import Any

from rlpipe import plugins
from rlpipe.config import components
from rlpipe.config.validation import Component
from rlpipe.errors import describe_exception


class Logger:
    """Is told of a run as it trains. The constructor takes its YAML options, and is also called to check them.

    The methods are called on the first rank only, from a background thread of the logger's own.
    """

    def start(self, config: dict[str, Any], folder: Path, step: int) -> None:
        """Is called before the first update.

        `step` is 0, or that of the checkpoint from which the run goes on. The steps since then will come again.
        """

    def log(self, step: int, metrics: dict[str, float]) -> None:
        """Gets an update's metrics, or an episode's `score` and `length`, or an evaluation's `eval_score`."""

    def close(self) -> None:
        """Is called once the run has finished, failed or been interrupted."""


def flattened(config: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in config.items():
        if isinstance(value, Mapping):
            yield from flattened(value, f"{prefix}{key}.")
        elif value is not None:
            yield f"{prefix}{key}", value


PATIENCE = 20.0  # seconds that the end of a run waits for a logger
BACKLOG = 200_000  # calls


class Relay:
    """Passes calls on to one logger in a thread of its own. Only the run's own thread calls `warn`."""

    def __init__(
        self, logger: Component, config: dict[str, Any], folder: Path, step: int, warn: Callable[[str], None]
    ) -> None:
        self._name, self._warn = plugins.short_name(logger.type), warn
        self._calls: SimpleQueue[tuple[int, dict[str, float]] | None] = SimpleQueue()
        self._problem, self._given_up = "", False
        arguments = logger, copy.deepcopy(config), folder.absolute(), step
        self._thread = threading.Thread(target=self._serve, args=arguments, daemon=True)
        self._thread.start()

    def log(self, step: int, metrics: dict[str, float]) -> None:
        if self._calls.qsize() > BACKLOG:
            self._problem = self._problem or "has fallen too far behind"
        if self._is_well():
            self._calls.put((step, {name: float(value) for name, value in metrics.items()}))

    def finish(self) -> float:
        """Returns the time until which to `wait`."""
        self._calls.put(None)
        return time.monotonic() + PATIENCE

    def wait(self, deadline: float) -> None:
        self._thread.join(0 if self._problem else max(0, deadline - time.monotonic()))
        if self._thread.is_alive():
            self._problem = self._problem or f"had not caught up {PATIENCE:g} s after training"
        self._is_well()

    def _is_well(self) -> bool:
        if self._problem and not self._given_up:
            self._given_up = True
            self._warn(
                f'the logger "{self._name}" is left out, and the run\'s folder has everything. It {self._problem}'
            )
        return not self._problem

    def _serve(self, component: Component, config: dict[str, Any], folder: Path, step: int) -> None:
        try:
            logger = components.construct("logger", component)
            logger.start(config, folder, step)
            try:
                while (call := self._calls.get()) and not self._problem:
                    logger.log(*call)
            finally:
                logger.close()
        except BaseException as error:  # some libraries exit when they cannot log in
            self._problem = self._problem or f"failed:\n{describe_exception(error)}"
