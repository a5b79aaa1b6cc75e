"""How runs are getting on, from their folders alone."""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean

from rich.table import Table
from rich.text import Text

from rlpipe.analysis.sources.run_folder import identify
from rlpipe.errors import InputError
from rlpipe.formatting import format_count
from rlpipe.store.folder import RunFolder
from rlpipe.store.log import RECENT_GAMES, last_rows

_COLOURS = {"running": "cyan", "finished": "green", "interrupted": "yellow", "failed": "red", "unreadable": "red"}


@dataclass(frozen=True)
class Status:
    name: str
    state: str
    step: int = 0
    steps: int = 0
    score: float | None = None  # the mean of the last RECENT_GAMES games
    rate: float | None = None  # steps per second
    error: str | None = None

    def cells(self) -> list[str]:
        progress = f"{format_count(min(self.step, self.steps))}/{format_count(self.steps)}" if self.steps else ""
        score = "" if self.score is None else f"{self.score:.1f}"
        rate = "" if self.rate is None else f"{self.rate:,.0f}"
        return [self.name, self.state, progress, score, rate]


def read_status(folder: RunFolder) -> Status:
    try:
        record, state = folder.read_record(), folder.state()
        scores = [float(row["score"]) for row in last_rows(folder.episodes, RECENT_GAMES)]
        last = next(iter(last_rows(folder.metrics, 1)), {"step": "0", "seconds": "0"})
        step, seconds = int(last["step"]), float(last["seconds"])
    except (InputError, ValueError, KeyError, TypeError) as error:
        return Status(str(folder.path), "unreadable", error=str(error))
    name = "{}/{}/{}/seed-{}".format(record.get("name", ""), *identify(folder, record))
    cause = record.get("error") if state == "failed" else None
    score, rate = fmean(scores) if scores else None, step / seconds if seconds else None
    return Status(name, state, step, record.get("steps", 0), score, rate, cause)


def status_table(statuses: Sequence[Status]) -> Table:
    table = Table(box=None, pad_edge=False)
    table.add_column("run", overflow="fold")
    for heading in ("state", "steps", f"score (last {RECENT_GAMES})", "steps/s"):
        table.add_column(heading, justify="left" if heading == "state" else "right", overflow="fold", no_wrap=True)
    for status in statuses:
        name, state, *numbers = status.cells()
        table.add_row(Text(name), Text(state, _COLOURS.get(state, "")), *numbers)
    return table
