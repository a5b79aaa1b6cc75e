"""Decides which of a run's evaluations a report goes by."""

import itertools
from statistics import fmean
from typing import Any, NamedTuple

from rlpipe.formatting import counted
from rlpipe.rundir.eval_json import EvaluationEntry, read_scores
from rlpipe.rundir.folder import RunFolder
from rlpipe.rundir.record import RunRecord
from rlpipe.sources.run import Run


class Played(NamedTuple):
    """Holds a run's episodes under one condition. `changes` is that condition as `evaluation.conditions` had it."""

    score: float
    episodes: int
    greedy: bool
    protocol: str | None
    changes: dict[str, Any] | None
    truncated: int

    @property
    def how(self) -> str:
        return f"{counted(self.episodes, 'episode')} with {'greedy' if self.greedy else 'sampled'} actions"


def evaluations(run: Run, steps: int | None) -> dict[str, Played]:
    """Returns a run's evaluations by condition, of the last checkpoint or of the milestone at `steps`.

    A condition is what it was when it was last played. Of its evaluations, that with the most episodes counts, and of
    those the latest, so that a quick look at one episode displaces nothing.
    """
    by_condition: dict[str, list[EvaluationEntry]] = {}
    record = run.record or RunRecord()
    # The step at which the run stood when it was finished at each budget that it has had.
    ends: dict[int | None, int] = {
        earlier.steps: later.start
        for earlier, later in itertools.pairwise(record.budgets)
        if later.start >= earlier.steps
    }
    ends |= dict.fromkeys((None, run.budget), record.checkpoint_step)
    entries = run.eval_entries if run.is_in_table else read_scores(RunFolder(run.path))
    for entry in entries:
        wanted = entry["step"] == ends.get(steps) or (steps and entry.get("milestone") == steps)
        if wanted and _is_of_the_run(entry, record):
            by_condition.setdefault(entry["condition"], []).append(entry)
    return {name: _chosen(played) for name, played in by_condition.items()}


def _is_of_the_run(entry: EvaluationEntry, record: RunRecord) -> bool:
    weights = {entry.get("weights"), record.weights.get(entry["step"])} - {None}
    return entry.get("own", True) and len(weights) < 2


def _chosen(entries: list[EvaluationEntry]) -> Played:
    current = (each for each in reversed(entries) if each.get("digest") in (entries[-1].get("digest"), None))
    entry = max(current, key=lambda each: len(each["scores"]))
    scores, facts = [float(score) for score in entry["scores"]], (entry.get("protocol"), entry.get("changes"))
    return Played(fmean(scores), len(scores), bool(entry.get("greedy")), *facts, sum(entry.get("truncated", ())))
