"""How runs are getting on, from their folders alone."""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean

from rich.table import Table
from rich.text import Text

from rlpipe.errors import InputError
from rlpipe.formatting import format_count
from rlpipe.results.sources.run_folder import identify, lost_rows
from rlpipe.rundir.folder import RunFolder
from rlpipe.rundir.log import RECENT_GAMES, read_log, read_tail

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
        if state == "running":
            games, updates, losses = read_tail(folder.episodes, RECENT_GAMES), read_tail(folder.metrics, 1), list[str]()
        else:
            games, updates = read_log(folder.episodes), read_log(folder.metrics)
            losses = list(lost_rows(folder.episodes, games, record))
    except InputError as error:
        return Status(str(folder.path), "unreadable", error=str(error))
    step, seconds = ([0, *updates.get(column, ())[-1:]][-1] for column in ("step", "seconds"))
    name = "{}/{}/{}/seed-{}".format(record.get("name", ""), *identify(folder, record))
    cause = record.get("error") if state == "failed" else " ".join(losses) or None
    scores = () if losses else games.get("score", ())[-RECENT_GAMES:]
    score, rate = fmean(scores) if len(scores) else None, step / seconds if seconds else None
    return Status(
        name, state, int(max(step, record.get("checkpoint_step") or 0)), record.get("steps", 0), score, rate, cause
    )


def status_table(statuses: Sequence[Status]) -> Table:
    table = Table(box=None, pad_edge=False)
    table.add_column("run", overflow="fold")
    for heading in ("state", "steps", f"score (last {RECENT_GAMES})", "steps/s"):
        table.add_column(heading, justify="left" if heading == "state" else "right", overflow="fold", no_wrap=True)
    for status in statuses:
        name, state, *numbers = status.cells()
        table.add_row(Text(name), Text(state, _COLOURS.get(state, "")), *numbers)
    return table
