"""Tells how runs are getting on, from their folders alone."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from rich.table import Table
from rich.text import Text

from rlpipe.errors import InputError
from rlpipe.formatting import format_count
from rlpipe.rundir.folder import RunFolder
from rlpipe.rundir.log import Columns, read_log, read_tail
from rlpipe.scores.final_score import final_score, window_start
from rlpipe.sources.run_folder import experiment_of, identify, lost_rows

_COLOURS = {
    "running": "cyan",
    "finished": "green",
    "interrupted": "yellow",
    "failed": "red",
    "diverged": "red",
    "unreadable": "red",
}


@dataclass(frozen=True)
class Status:
    name: str
    state: str
    step: int = 0
    steps: int = 0
    score: float | None = None  # the final score, or what that would be if the run ended here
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
        updates = read_tail(folder.metrics, 1) if state == "running" else read_log(folder.metrics)
        step, seconds = ([0, *updates.get(column, ())[-1:]][-1] for column in ("step", "seconds"))
        step = int(max(step, record.checkpoint_step))
        if state == "running":
            episodes, losses = _recent_episodes(folder, window_start(step)), list[str]()
        else:
            episodes = read_log(folder.episodes)
            losses = list(lost_rows(folder.episodes, episodes, record))
    except InputError as error:
        return Status(str(folder.path), "unreadable", error=str(error))
    name = "{}/{}/{}/seed-{}".format(experiment_of(folder, record), *identify(folder, record))
    cause = record.error if record.state == "failed" else " ".join(losses) or None
    score = math.nan
    if episodes and not losses:
        score = final_score(episodes["step"], episodes["score"], max([step, *episodes["step"][-1:]]))
    rate = step / seconds if seconds else None
    return Status(name, state, step, record.steps or 0, None if math.isnan(score) else score, rate, cause)


def _recent_episodes(folder: RunFolder, since: float) -> Columns:
    """Reads enough of a live log to have every episode that ended after the step `since`."""
    count = 256
    while len((episodes := read_tail(folder.episodes, count)).get("step", ())) == count and episodes["step"][0] > since:
        count *= 8
    return episodes


def status_table(statuses: Sequence[Status]) -> Table:
    table = Table(box=None, pad_edge=False)
    table.add_column("run", overflow="fold")
    for heading in ("state", "steps", "score", "steps/s"):
        table.add_column(heading, justify="left" if heading == "state" else "right", overflow="fold", no_wrap=True)
    for status in statuses:
        name, state, *numbers = status.cells()
        table.add_row(Text(name), Text(state, _COLOURS.get(state, "")), *numbers)
    return table
