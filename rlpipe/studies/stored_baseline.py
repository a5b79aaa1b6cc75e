"""Decides whether an experiment's baseline can use the runs that come with rlpipe, and says why not."""

from collections.abc import Iterator
from pathlib import Path

from rlpipe.config.layers import PRESET_FOLDER
from rlpipe.errors import InputError, RunError
from rlpipe.launch.driver import Driver
from rlpipe.rundir.identity import Identity
from rlpipe.sources.stored import StoredRuns, read_stored_runs
from rlpipe.studies.question import Question
from rlpipe.studies.stored_check import why_not_reproduced
from rlpipe.verdict.history import History


def find_stored_baseline(question: Question, history: History, driver: Driver) -> StoredRuns | None:
    """Returns the table to use, if any is valid. A study that has begun with one keeps to its own copy of that."""
    if question.stored_baseline is None:
        return None
    reason = None
    for path in _tables(question, history):
        try:
            table = read_stored_runs(path)
            reason = _why_invalid(table, question, driver)
        except (InputError, RunError) as error:
            reason = str(error).rstrip(".")
        if reason is None:
            return table
    driver.output.warn(f"the baseline is trained here. Its stored runs cannot be used: {reason}.")
    return None


def _tables(question: Question, history: History) -> Iterator[Path]:
    if history.question and history.question.stored:
        yield question.home / history.question.stored
    yield PRESET_FOLDER / f"{question.stored_baseline}.csv"


def _why_invalid(table: StoredRuns, question: Question, driver: Driver) -> str | None:
    baseline = question.plan.baseline
    games = [game for game in baseline.games if game in table.checks["starts"]]
    if not games:
        return f"they are of other games, namely {', '.join(table.checks['starts'])}"
    if question.plan.score == "eval":
        return "the score is eval, and they have only their training episodes"
    stored = next(run.record for run in table.runs if run.game == games[0] and run.record)
    wanted = driver.planner.record_of(question.cells[baseline.name, games[0]])
    if differences := Identity.of(stored).recipe().differences(Identity.of(wanted).recipe()):
        return f"they have other settings ({'; '.join(difference.describe() for difference in differences)})"
    if difference := why_not_reproduced(table, "breakout" if "breakout" in games else games[0]):
        return f"this machine does not reproduce them, since {difference}"
    return None
