"""Shows progress: live on a terminal, and as plain lines anywhere else."""

import time
from collections import deque
from contextlib import suppress
from typing import Any, Self

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn
from rich.text import Text

from rlpipe.formatting import format_count, format_duration

PLAIN_PERIOD = 15.0  # seconds between lines
_PLAIN: dict[str, Any] = {"highlight": False, "markup": False, "emoji": False, "force_jupyter": False}


class Output:
    """Prints text as it is, without markup or wrapping. A reader that has gone away does not end a run."""

    def __init__(self, quiet: bool = False) -> None:
        self.console = _Console(quiet=quiet, **_PLAIN)
        self._errors = _Console(stderr=True, **_PLAIN)
        self._warned: set[str] = set()

    def muted(self) -> "Output":
        """Returns an output that prints nothing, not even warnings."""
        output = Output(quiet=True)
        output._errors.quiet = True
        return output

    def note(self, message: str) -> None:
        with suppress(OSError):
            self.console.print(message, soft_wrap=True)

    def progress(self, step: int, seconds: float, score: float | None) -> None:
        """Shows how far a run has come. A plain output does not: whoever wants that reads it from the folder."""

    def warn_once(self, message: str) -> None:
        if message not in self._warned:
            self._warned.add(message)
            self.warn(message)

    def warn(self, message: str) -> None:
        # On a terminal it goes through the console that draws the bar, which then stays below it.
        shared = self.console.is_terminal and self._errors.is_terminal and not self.console.quiet
        text = Text.assemble(("Warning: ", "yellow"), message)
        with suppress(OSError):
            (self.console if shared else self._errors).print(text, soft_wrap=True)


class RunProgress(Output):
    """Also shows one run's progress, besides all that an `Output` prints."""

    def __init__(self, output: Output, steps: int) -> None:
        self.console, self._errors, self._warned = output.console, output._errors, output._warned
        self._steps = steps
        self._history: deque[tuple[int, float]] = deque(maxlen=30)
        self._printed = -float("inf")
        in_notebook = type(output.console.file).__module__.startswith("ipykernel")
        self._cell = output.console.file if in_notebook and not output.console.quiet else None
        self._live = output.console.is_terminal and not self._cell
        self._period = 1 if self._cell else PLAIN_PERIOD
        if self._live:
            self._period = 0.2
        columns = BarColumn(20), TextColumn("{task.description}")
        self._bar = Progress(*columns, console=output.console, disable=not self._live, auto_refresh=False)
        self._task = self._bar.add_task("starting", total=steps)

    def __enter__(self) -> Self:
        if self._live:
            self._bar.start()
        return self

    def __exit__(self, *exception: object) -> None:
        if self._live:
            with suppress(OSError):
                self._bar.stop()

    def progress(self, step: int, seconds: float, score: float | None) -> None:
        self._history.append((step, seconds))
        first_step, first_seconds = self._history[0]
        if step == first_step:
            return
        rate = (step - first_step) / max(seconds - first_seconds, 1e-9)
        done = step >= self._steps
        if not done and time.monotonic() - self._printed < self._period:
            return
        self._printed = time.monotonic()
        left = f"in {format_duration(seconds)}" if done else f"{format_duration((self._steps - step) / rate)} left"
        line = f"{format_count(min(step, self._steps))}/{format_count(self._steps)} steps  {rate:,.0f}/s  {left}"
        line += f"  score {'-' if score is None else f'{score:.1f}'}"
        if self._live:
            with suppress(OSError):
                self._bar.update(self._task, completed=step, description=line, refresh=True)
        elif self._cell:  # a notebook writes each line over the last
            print(f"\r{line:<70}", end="\n" if done else "", file=self._cell, flush=True)
        else:
            self.note(line)


class _Console(Console):
    def on_broken_pipe(self) -> None:
        self.quiet = True
