"""Gives each run its one score, and leaves out the runs that have none."""

from collections.abc import Iterable, Sequence

import numpy as np

from rlpipe.comparison.choose_evaluation import Played, evaluations
from rlpipe.comparison.lengths import falls_short, lengths_of_other_seeds
from rlpipe.config.commands import StudyOptions
from rlpipe.config.schema import DEFAULT_CONDITION
from rlpipe.errors import InputError
from rlpipe.formatting import format_count
from rlpipe.scores.final_score import LAST_HALF, LAST_TENTH, final_score, mean_height
from rlpipe.scores.human import reference_scores
from rlpipe.sources.run import EVALUATION, Run


class ScoredRuns:
    """Holds runs with their scores, after the options' `steps` or at their ends.

    Args:
        score: `train` is the mean of the episodes in a run's last tenth, and `last_half` of those in its last half.
            `auc` is the mean height of its curve. `eval` is, for rlpipe's own runs, the mean of what `rlpipe eval`
            played. The options' `last` and `condition` refine `train` and `eval`.

    Attributes:
        runs: Those that have a score.
        diverged: The runs that ended in a NaN. Each counts with the worst score that its game has.
        omissions: A sentence for each thing that was left out.
    """

    def __init__(self, runs: Sequence[Run], options: StudyOptions, score: str) -> None:
        if options.condition and score != "eval":
            raise InputError("a condition is of evaluation episodes, so the score must be eval.")
        if options.last and score in ("auc", "last_half"):
            raise InputError(
                f"the score {score} covers a fixed part of a run, and not its last episodes. Leave out --last."
            )
        self.score_name = score
        self.steps = options.steps
        self.last = options.last
        self.condition = (options.condition or DEFAULT_CONDITION) if score == "eval" else None
        self.by_area = score == "auc"
        self._share = LAST_HALF if score == "last_half" else LAST_TENTH
        self.omissions: list[str] = []
        self._played = {run.name: evaluations(run, self.steps) for run in runs if self.condition and run.record}
        self.diverged = [run for run in runs if run.has_diverged and (self.steps is None or run.end < self.steps)]
        self._expected_lengths = lengths_of_other_seeds(runs)
        self._worst: dict[str, float] = {}
        self.runs = self._usable(runs)

    @property
    def definition(self) -> str:
        averages = ""
        if any(run.averages and not run.is_summary for run in self.runs):
            averages = " Where a log holds averages of episodes, it is the last of those."
        if self.condition:
            how = " or ".join(dict.fromkeys(each.how for run in self.runs if (each := self.played(run))))
            moment = f"after {self.steps:,} steps" if self.steps else "after training"
            under = f' under the condition "{self.condition}"' if self.condition != DEFAULT_CONDITION else ""
            return f"A run's final score is the mean of {how}, whole and unclipped, played {moment}{under}.{averages}"
        moment = f"that ended within its first {self.steps:,} steps" if self.steps else "of its training"
        if self.last:
            return (
                f"A run's final score is the mean of the last {self.last} whole, unclipped episodes {moment}.{averages}"
            )
        steps = f"its first {self.steps:,} steps" if self.steps else "its training"
        if self.by_area:
            return f"A run's score is the mean height of its curve of whole, unclipped episodes over {steps}."
        part = "half" if self._share == LAST_HALF else "tenth"
        episodes = f"the whole, unclipped episodes that ended in the last {part} of {steps}"
        return f"A run's final score is the mean of {episodes}.{averages}"

    def conditions(self, run: Run) -> dict[str, Played]:
        """Returns what a run has played under each condition. That is nothing unless the study is of evaluations."""
        return self._played.get(run.name, {})

    def played(self, run: Run) -> Played | None:
        return self.conditions(run).get(self.condition or "")

    def protocol(self, run: Run) -> str | None:
        return played.protocol if (played := self.played(run)) else run.protocol

    def kind(self, run: Run) -> str | None:
        """Returns whether the run's score is of training or of evaluation, where that is known."""
        return EVALUATION if self.condition and run.record else run.kind

    def length(self, run: Run) -> float:
        """Returns the steps of a run that count."""
        if "budget" in run.unknown:
            return 0
        return self._limit(run) or run.budget or self._expected_lengths.get(run.name, run.end)

    def score(self, run: Run) -> float:
        """Returns a run's score, or NaN if no episode had ended."""
        if self.has_diverged(run):
            return self._worst.get(run.game, np.nan)
        if played := self.played(run):
            return played.score
        steps, scores, end = run.episodes["step"], run.episodes["score"], self._limit(run) or run.end
        if self.by_area:
            return mean_height(steps, scores, end)
        return final_score(steps, scores, end, 1 if run.averages else self.last, self._share)

    def has_diverged(self, run: Run) -> bool:
        return any(run is other for other in self.diverged)

    def episodes_logged(self, run: Run) -> int:
        return int(np.searchsorted(run.episodes["step"], self._limit(run) or np.inf, side="right"))

    def _limit(self, run: Run) -> int | None:
        """Returns the steps at which a run is cut.

        A published score is taken at its own budget, which a warning then names.
        """
        return None if run.citation else self.steps

    def _usable(self, runs: Sequence[Run]) -> list[Run]:
        def progress(run: Run) -> str:
            return f"{run.name} ({format_count(run.end)} of {format_count(self.length(run))} steps)"

        def short(run: Run) -> bool:
            return "budget" not in run.unknown and falls_short(run, self.length(run))

        self._note("Left out, since their logs have lost rows", (run.name for run in runs if not run.complete))
        runs = [run for run in runs if run.complete]
        if self.by_area:
            self._note(
                "Left out, since a single score has no curve",
                dict.fromkeys(run.variant for run in runs if run.is_summary),
            )
            runs = [run for run in runs if not run.is_summary]
        ordinary = [run for run in runs if not self.has_diverged(run)]
        for failed, heading in ((False, "Left out as unfinished"), (True, "Left out, since they failed")):
            self._note(heading, (progress(run) for run in ordinary if short(run) and _has_failed(run) == failed))
        whole = [run for run in ordinary if not short(run)]
        whole = self._evaluated(whole) if self.condition else whole
        self._worst = {run.game: self._worst_score(run.game, whole, runs) for run in self.diverged}
        counted = {id(run) for run in (*whole, *self.diverged)}
        finished = [run for run in runs if id(run) in counted]
        self._note(
            "Diverged, and counted with the worst score of their game",
            (f"{run.name} (after {format_count(run.end)} steps, as {self.score(run):.4g})" for run in self.diverged),
        )
        self._note("Left out, since no episode had ended", (run.name for run in finished if np.isnan(self.score(run))))
        return [run for run in finished if not np.isnan(self.score(run))]

    def _worst_score(self, game: str, whole: Sequence[Run], runs: Sequence[Run]) -> float:
        """Returns the lowest of the runs' scores and random play's. The worst episode may stand in for the latter."""
        scores = [self.score(run) for run in whole if run.game == game]
        if game in reference_scores():
            scores.append(reference_scores()[game][0])
        else:
            scores += [run.episodes["score"].min(initial=np.inf) for run in runs if run.game == game]
        return float(min((score for score in scores if np.isfinite(score)), default=np.nan))

    def _evaluated(self, runs: Sequence[Run]) -> list[Run]:
        own = [run for run in runs if run.record]
        flags = f" --steps {self.steps}" if self.steps else ""
        unplayed = [run for run in own if not self.played(run)]
        self._note(
            f"Left out until rlpipe eval{flags} has played them", (run.name for run in unplayed if not run.is_in_table)
        )
        self._note(
            "Left out, since stored runs have no evaluations", {run.variant for run in unplayed if run.is_in_table}
        )
        return [run for run in runs if self.played(run) or not run.record]

    def _note(self, heading: str, items: Iterable[str]) -> None:
        self.omissions += sentence(heading, items)


def _has_failed(run: Run) -> bool:
    return run.record is not None and run.record.state == "failed"


def sentence(heading: str, items: Iterable[str]) -> list[str]:
    """Returns a sentence that lists the items, or no sentence if there are none."""
    listed = "; ".join(items)
    return [f"{heading}: {listed}."] if listed else []
