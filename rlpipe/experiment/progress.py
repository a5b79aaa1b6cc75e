"""Showing progress: live on a terminal, and as plain lines anywhere else."""

import time
from collections import Counter, deque
from collections.abc import Callable, Sequence
from contextlib import nullcontext, suppress
from pathlib import Path
from typing import Any, Self

from rich.console import Console, Group
from rich.live import Live
from rich.progress import BarColumn, Progress, TextColumn
from rich.text import Text

from rlpipe.errors import InputError
from rlpipe.formatting import format_count, format_duration
from rlpipe.results.status import Status, read_status, status_table
from rlpipe.rundir.folder import RunFolder

_PLAIN_PERIOD = 15  # seconds between lines
_PLAIN: dict[str, Any] = {"highlight": False, "markup": False, "emoji": False, "force_jupyter": False}


class Output:
    """Prints text as it is, without markup or wrapping. A reader that has gone away does not end a run."""

    def __init__(self, quiet: bool = False) -> None:
        self.console = _Console(quiet=quiet, **_PLAIN)
        self._errors = _Console(stderr=True, **_PLAIN)

    def note(self, message: str) -> None:
        with suppress(OSError):
            self.console.print(message, soft_wrap=True)

    def progress(self, step: int, seconds: float, score: float | None) -> None:
        """Whoever wants it reads it from the run's folder."""

    def warn(self, message: str) -> None:
        # On a terminal it goes through the console that draws the bar, which then stays below it.
        shared = self.console.is_terminal and self._errors.is_terminal and not self.console.quiet
        text = Text.assemble(("Warning: ", "yellow"), message)
        with suppress(OSError):
            (self.console if shared else self._errors).print(text, soft_wrap=True)


class RunProgress:
    """The observer of one run."""

    def __init__(self, output: Output, steps: int) -> None:
        self.note, self.warn = output.note, output.warn
        self._steps = steps
        self._history: deque[tuple[int, float]] = deque(maxlen=30)
        self._printed = -float("inf")
        in_notebook = type(output.console.file).__module__.startswith("ipykernel")
        self._cell = output.console.file if in_notebook and not output.console.quiet else None
        self._live = output.console.is_terminal and not self._cell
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
        if not done and time.monotonic() - self._printed < (0.2 if self._live else 1 if self._cell else _PLAIN_PERIOD):
            return
        self._printed = time.monotonic()
        left = f"in {format_duration(seconds)}" if done else f"{format_duration((self._steps - step) / rate)} left"
        line = f"{format_count(min(step, self._steps))}/{format_count(self._steps)} steps  {rate:,.0f}/s  {left}"
        line += f"  score {'-' if score is None else f'{score:.1f}'}"
        if self._live:
            with suppress(OSError):
                self._bar.update(self._task, completed=step, description=line, refresh=True)
        elif self._cell:  # a notebook writes each line over the last
            print(f"\r{line:<70}", end="\n" * done, file=self._cell, flush=True)
        else:
            self.note(line)


def watch(folders: Sequence[RunFolder], output: Output, poll: Callable[[], bool]) -> None:
    """Shows the state of runs in other processes until `poll`, which may wait a moment, returns False."""
    statuses = {folder.path: read_status(folder) for folder in folders}
    refreshed = printed = time.monotonic()
    live = Live(console=output.console, auto_refresh=False, transient=True) if output.console.is_terminal else None
    with live or nullcontext():
        while poll():
            if time.monotonic() - refreshed < 1:
                continue
            refreshed = time.monotonic()
            due = refreshed - printed > 4 * _PLAIN_PERIOD
            printed = refreshed if due else printed
            for folder in folders:
                # Reading the logs of a run that is not running takes longer, and they do not change.
                if (before := statuses[folder.path]).state == "running" or before.state != _state(folder):
                    now = statuses[folder.path] = read_status(folder)
                    if not live and (now.state != before.state or (due and now.state == "running")):
                        output.note(_line(now))
            if live:
                live.update(_board(list(statuses.values()), output.console.height - 4), refresh=True)


def follow(path: Path) -> None:
    """Watches the runs under `path`, also those that join them, while any is pending or running."""

    def goes_on(folders: Sequence[RunFolder]) -> bool:
        return any(_state(folder) in ("pending", "running") for folder in folders)

    output = Output()
    while goes_on(folders := RunFolder.find_all(path)):

        def poll(known: Sequence[RunFolder] = folders) -> bool:
            time.sleep(1)
            return goes_on(known) and [each.path for each in RunFolder.find_all(path)] == [each.path for each in known]

        for folder in () if output.console.is_terminal else folders:
            output.note(_line(read_status(folder)))
        watch(folders, output, poll)


def _state(folder: RunFolder) -> str:
    try:
        return folder.state()
    except InputError:
        return "unreadable"


def _line(status: Status) -> str:
    name, state, steps, score, rate = status.cells()
    return f"{name}: {state}, {steps} steps" + (f", {rate}/s" if rate else "") + (f", score {score}" if score else "")


def _board(statuses: list[Status], height: int) -> Group:
    """As many rows as fit, those that are running first if not all do."""
    counts = ", ".join(f"{count} {state}" for state, count in Counter(status.state for status in statuses).items())
    if len(statuses) > height:
        statuses = sorted(statuses, key=lambda status: (status.state != "running", status.state != "failed"))[:height]
    return Group(status_table(statuses), Text(counts, "dim"))


class _Console(Console):
    def on_broken_pipe(self) -> None:
        self.quiet = True
