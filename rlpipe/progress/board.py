"""Shows the state of runs that train in other processes."""

import threading
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Self

from rich.console import Group
from rich.live import Live
from rich.text import Text

from rlpipe.errors import InputError
from rlpipe.progress.output import PLAIN_PERIOD, Output
from rlpipe.progress.status import Status, read_status, status_table
from rlpipe.rundir.folder import RunFolder


class Board:
    """Shows the state of runs in other processes: as a live table on a terminal, or else as a line for each change."""

    def __init__(self, output: Output) -> None:
        self._output = output
        self._statuses: dict[Path, Status] = {}
        self._printed = time.monotonic()
        self._live = Live(console=output.console, auto_refresh=False, transient=True)

    def __enter__(self) -> Self:
        if self._output.console.is_terminal:
            self._live.start()
        return self

    def __exit__(self, *exception: object) -> None:
        self._live.stop()

    def refresh(self, folders: Sequence[RunFolder], announce_new: bool = False) -> None:
        is_time_to_print = time.monotonic() - self._printed > 2 * PLAIN_PERIOD
        if is_time_to_print:
            self._printed = time.monotonic()
        for folder in folders:
            before = self._statuses.get(folder.path)
            if before and before.state != "running" and before.state == _state(folder):
                continue  # its logs do not change, and take a while to read
            now = self._statuses[folder.path] = read_status(folder)
            has_changed = now.state != before.state if before else announce_new
            if not self._live.is_started and (has_changed or (is_time_to_print and now.state == "running")):
                self._output.note(_line(now))
        if self._live.is_started:
            self._live.update(_table(list(self._statuses.values()), self._output.console.height - 4), refresh=True)


@contextmanager
def watching(folders: Sequence[RunFolder], output: Output) -> Iterator[None]:
    """Keeps a board of these runs up to date while the block runs."""
    ended = threading.Event()

    def keep_refreshing() -> None:
        while not ended.wait(1):
            board.refresh(folders)

    with Board(output) as board:
        board.refresh(folders)
        thread = threading.Thread(target=keep_refreshing, daemon=True)
        thread.start()
        try:
            yield
        finally:
            ended.set()
            thread.join()


def follow(path: Path) -> None:
    """Watches the runs under `path`, also those that join them, while any is pending or running."""
    with Board(Output()) as board:
        while True:
            folders = RunFolder.find_all(path)
            if not any(_state(folder) in ("pending", "running") for folder in folders):
                return
            board.refresh(folders, announce_new=True)
            time.sleep(1)


def _state(folder: RunFolder) -> str:
    try:
        return folder.state()
    except InputError:
        return "unreadable"


def _line(status: Status) -> str:
    name, state, steps, score, rate = status.cells()
    return f"{name}: {state}, {steps} steps" + (f", {rate}/s" if rate else "") + (f", score {score}" if score else "")


def _table(statuses: list[Status], height: int) -> Group:
    """Returns a table of as many rows as fit, those that are running first if not all do."""
    counts = ", ".join(f"{count} {state}" for state, count in Counter(status.state for status in statuses).items())
    if len(statuses) > height:
        statuses = sorted(statuses, key=lambda status: (status.state != "running", status.state != "failed"))[:height]
    return Group(status_table(statuses), Text(counts, "dim"))
