"""Finds a variant whose idea did nothing. More seeds of it would only set the baseline against itself."""

from collections.abc import Sequence

import numpy as np

from rlpipe import plugins
from rlpipe.comparison.scoring import ScoredRuns
from rlpipe.rundir.folder import RunFolder
from rlpipe.rundir.identity import Identity
from rlpipe.sources.copies import is_copy
from rlpipe.sources.run import Run


def why_idle(scored: ScoredRuns, ours: Sequence[Run], theirs: Sequence[Run]) -> str | None:
    """Returns a sentence that says how the variant's runs are known to be the baseline's recipe, if they are."""
    if not ours or not all(run.record and run.record.settings for run in (*ours, *theirs)):
        return None
    baselines = {run.game: run for run in theirs}
    if all(run.record and run.record.idle_stages for run in ours):
        added = [_added_idle_stages(run, baselines[run.game]) for run in ours]
        if all(added):
            return f"The idea did nothing: the stage {' and the stage '.join(added[0])} changed no value in any run."

    by_seed = {(run.game, run.seed): run for run in theirs}
    pairs = [(run, by_seed[run.game, run.seed]) for run in ours if (run.game, run.seed) in by_seed]
    covers_all_games = {run.game for run, _ in pairs} == {run.game for run in ours}
    if covers_all_games and all(
        _ran_alike(one, other) and scored.score(one) == scored.score(other) for one, other in pairs
    ):
        return "The idea did nothing: it changed no value, and its runs equal the baseline's runs of the same seeds."
    return None


def _added_idle_stages(run: Run, baseline: Run) -> list[str]:
    """Returns the names of the stages that a run adds to the baseline's, if they were idle and all else is the same."""
    assert run.record and baseline.record
    ours = Identity.of(run.record).recipe()
    theirs = Identity.of(baseline.record).recipe()
    if any(not difference.key.startswith("preprocessors") for difference in ours.differences(theirs)):
        return []
    remaining = list(theirs.settings["preprocessors"] or ())
    added = []
    for position, stage in enumerate(ours.settings["preprocessors"]):
        if remaining and stage == remaining[0]:
            remaining.pop(0)
        elif position in run.record.idle_stages:
            added.append(plugins.short_name(stage["type"]))
        else:
            return []
    return [] if remaining else added


def _ran_alike(one: Run, other: Run) -> bool:
    """Short runs can play the same episodes though they learn otherwise, so their losses must be equal too."""
    if not is_copy(one, other) or not all(RunFolder(run.path).metrics.exists() for run in (one, other)):
        return False
    ours = one.table("metrics")
    theirs = other.table("metrics")
    shared = [name for name in ours if name in theirs and not name.endswith("seconds")]
    return all(np.array_equal(ours[name], theirs[name], equal_nan=True) for name in shared)
