"""Hands the scores of a variant and its baseline to the verdict, and adds what only their runs can tell."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace

from rlpipe.comparison.confounds import confounds, run_warnings
from rlpipe.comparison.idle import why_idle
from rlpipe.comparison.scoring import ScoredRuns
from rlpipe.scores.human import reference_scores
from rlpipe.sources.run import Run
from rlpipe.verdict import Plan, RunKey, Verdict, judge, next_runs


class Evidence:
    """Holds the runs that a plan has for one variant. Those that `scored` has left out do not count."""

    def __init__(self, plan: Plan, variant: str, runs: Mapping[RunKey, Run], scored: ScoredRuns) -> None:
        self.plan = plan
        self.variant = variant
        self.scored = scored
        usable = set(map(id, scored.runs))
        self.runs = {key: run for key, run in runs.items() if id(run) in usable}
        self.scores: dict[str, dict[str, dict[int | str, float]]] = {}
        for key, run in self.runs.items():
            self.scores.setdefault(key.variant, {}).setdefault(key.game, {})[key.seed] = scored.score(run)
        self._judged = judge(plan, variant, self.scores, reference_scores())
        self._idle = why_idle(scored, *self._sides())

    @property
    def looks_taken(self) -> int:
        return self._judged.look or 0

    @property
    def seeds_looked_at(self) -> int:
        return self.plan.looks[self.looks_taken - 1].seeds if self.looks_taken else 0

    def next_runs(self) -> list[RunKey]:
        return [] if self._idle else next_runs(self.plan, self.variant, self.scores, reference_scores())

    def verdict(self) -> Verdict:
        verdict = self._judged
        ours, theirs = self._sides()
        if not ours:
            return verdict
        if self._idle:
            verdict = verdict.withheld(self._idle)
        seconds = (verdict.runs_needed or 0) * _mean_seconds(ours)
        notes = (*verdict.notes, *confounds(self.scored, ours, theirs), *run_warnings([*ours, *theirs]))
        return replace(verdict, seconds_needed=seconds if seconds > 0 else None, notes=notes)

    def _sides(self) -> tuple[list[Run], list[Run]]:
        """Returns the variant's runs and the baseline's that the verdict rests on."""
        keys = self.plan.runs(self.variant, self.seeds_looked_at) if self.plan.looks else self.runs
        games = {difference.game for difference in self._judged.games}
        keys = [key for key in keys if key.game in games]
        ours = [self.runs[key] for key in keys if key.variant == self.variant]
        theirs = [self.runs[key] for key in keys if key.variant != self.variant]
        return ours, theirs


def _mean_seconds(runs: Sequence[Run]) -> float:
    """Returns the mean training time of rlpipe's own whole runs, or NaN if there is none."""
    whole = [run for run in runs if run.record and not run.has_diverged]
    times = [float(run.episodes["seconds"][-1]) for run in whole if len(run.episodes.get("seconds", ()))]
    return sum(times) / len(times) if times else math.nan
