"""Decides which runs a report compares, and what each scored."""

import functools
import os
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np

from rlpipe.config.commands import SourceOptions, StudyOptions
from rlpipe.config.games import find_game
from rlpipe.config.schema import DEFAULT_CONDITION
from rlpipe.config.sections import default_baseline
from rlpipe.errors import InputError, suggest
from rlpipe.formatting import format_count
from rlpipe.results.evaluated import Played, evaluations
from rlpipe.results.final_score import final_score, mean_height
from rlpipe.results.human import normalize, reference_scores
from rlpipe.results.looks import Comparison, Look
from rlpipe.results.palette import palette_places
from rlpipe.results.pooling import split_unlike
from rlpipe.results.sources.facts import assumptions
from rlpipe.results.sources.load import read_sources, warnings_of
from rlpipe.results.sources.published import on_own_games
from rlpipe.results.sources.run import EVALUATION, Run

# A log of whole episodes stops a little short of its budget, so lengths within this share count as equal.
TOLERANCE = 0.05
_DIAGNOSED_GAMES = 4


class Study:
    """Holds the runs that are compared. A run's score is its final score after so many `steps`, or at its end.

    With `last` it is the mean of so many last episodes, and with the score `auc` the mean height of the training curve.
    With the score `eval` or a `condition`, that of one of our own runs is the mean of what `rlpipe eval` played.
    The games named in `without` are left out.

    Attributes:
        baseline: The variant that the others are judged against. None if there is no other.
        cells: The runs that count, by variant and game.
        common: The games that every variant has. `rated` are those of them that have a human score.
        diverged: The runs that ended in a NaN. Each counts with the worst score that its game has.
        means: The variants that are tables of means.
        places: Each variant's in the palette.
        assumed: A sentence for each thing that a source does not say.
        omissions: A sentence for each thing that was left out.
    """

    def __init__(
        self,
        runs: Sequence[Run],
        *,
        steps: int | None = None,
        last: int | None = None,
        baseline: str | None = None,
        score: str | None = None,
        condition: str | None = None,
        margin: float | None = None,
        without: Sequence[str] = (),
        comparison: Comparison | None = None,
    ) -> None:
        self._comparison, self._experiment = (comparison, None) if comparison else _recorded_comparison(runs)
        self.margin = self._comparison.margin if margin is None else margin
        if not (score or condition or last):
            score = self._comparison.score
        if condition and score not in (None, "eval"):
            raise InputError("a condition is of evaluation episodes, so the score must be eval.")
        if last and score == "auc":
            raise InputError("the score auc covers a whole run, and not its last episodes. Leave out --last.")
        condition = condition or (DEFAULT_CONDITION if score == "eval" else None)
        self.steps, self.last, self.condition = steps, last, condition
        self.by_area = score == "auc"
        runs = on_own_games(runs)
        unwanted = _games_named(without, runs)
        runs = split_unlike([run for run in runs if run.game not in unwanted], steps)
        self.assumed, self.omissions, self.places = assumptions(runs), warnings_of(runs), palette_places(runs)
        self._note("Left out by --without", unwanted)
        self._played = {run.name: evaluations(run, steps) for run in runs if condition and run.record}
        self.diverged = [run for run in runs if run.has_diverged and (steps is None or run.end < steps)]
        self._worst: dict[str, float] = {}
        self.runs = self._usable(runs)
        self.variants = list(dict.fromkeys(run.variant for run in self.runs))
        self.games = sorted({run.game for run in self.runs})
        if baseline is not None and baseline not in self.variants:
            advice = suggest(baseline, self.variants)
            raise InputError(f'--baseline: no variant "{baseline}" has a finished run. {advice}')
        self.baseline = self._default_baseline() if baseline is None else baseline
        self.cells: dict[tuple[str, str], list[Run]] = {}
        for run in self.runs:
            self.cells.setdefault((run.variant, run.game), []).append(run)
        self.common = [game for game in self.games if all((variant, game) in self.cells for variant in self.variants)]
        self.rated = [game for game in self.common if game in reference_scores()]
        self.means = list(dict.fromkeys(run.variant for run in self.runs if run.is_mean))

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
        episodes = f"the whole, unclipped episodes that ended in the last tenth of {steps}"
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

    def challengers(self) -> list[str]:
        """Returns the variants other than the baseline. Those of a comparison on record come first, in its order."""
        order = {name: position for position, name in enumerate(self._comparison.variants)}
        others = [variant for variant in self.variants if variant != self.baseline]
        return sorted(others, key=lambda variant: order.get(self._planned_name(variant) or "", len(order)))

    def in_order_of_rounds(self, variant: str, game: str) -> list[Run]:
        order = {seed: position for position, seed in enumerate(self._comparison.seeds)}
        return sorted(self.cells[variant, game], key=lambda run: order.get(run.seed, len(order)))  # type: ignore[arg-type]

    def share_of(self, variant: str) -> tuple[int, list[Look]]:
        """Returns how many comparisons share the chance of a false verdict with this variant's, and its looks.

        Those of a study in rounds are as they were planned, whichever of its variants are at hand.
        """
        planned = self._comparison
        if planned.looks and self._planned_name(variant) in planned.variants:
            return len(planned.variants) - 1, planned.looks
        # A variant with a single seed, such as a paper's table, gets no interval and so takes no share.
        repeated = {name for (name, _), runs in self.cells.items() if len(runs) > 1}
        return max(1, len(repeated - {self.baseline})), []

    def _planned_name(self, variant: str) -> str | None:
        """Returns the name that a variant has in the experiment whose comparison is on record, whatever its label."""
        run = next(run for run in self.runs if run.variant == variant)
        if run.record and self._experiment in (None, _experiment_of(run)):
            return run.record.variant
        return None

    def _default_baseline(self) -> str | None:
        if len(self.variants) < 2:
            return None
        recorded = (each for each in self.variants if (self._planned_name(each) or "") == self._comparison.baseline)
        return next(recorded, default_baseline(self.variants))

    def coverage(self, part: str) -> list[str]:
        """Returns the games behind a figure. Improvement needs only the order of scores, and so no human score."""
        return {"improvement": self.common, "curves": self.games, "diagnostics": self.diagnosed}.get(part, self.rated)

    @functools.cached_property
    def diagnosed(self) -> list[str]:
        """Returns the few games that diagnostics are drawn for: those on which the variants' means differ most."""

        def spread(game: str) -> float:
            cells = [runs for (_, played), runs in self.cells.items() if played == game and runs[0].record]
            means = np.array([np.mean([self.score(run) for run in runs]) for runs in cells])
            return float(np.ptp(normalize(game, means))) if game in reference_scores() else 0.0

        games = sorted({run.game for run in self.runs if run.record})
        return sorted(sorted(games, key=spread, reverse=True)[:_DIAGNOSED_GAMES])

    def length(self, run: Run) -> float:
        """Returns the steps of a run that count."""
        return 0 if "budget" in run.unknown else self._limit(run) or run.budget or run.end

    def score(self, run: Run) -> float:
        """Returns a run's score, or NaN if no episode had ended."""
        if self.has_diverged(run):
            return self._worst.get(run.game, np.nan)
        if played := self.played(run):
            return played.score
        steps, scores, end = run.episodes["step"], run.episodes["score"], self._limit(run) or run.end
        if self.by_area:
            return mean_height(steps, scores, end)
        return final_score(steps, scores, end, 1 if run.averages else self.last)

    def has_diverged(self, run: Run) -> bool:
        return any(run is other for other in self.diverged)

    def raw(self, variant: str, game: str) -> np.ndarray:
        return np.array([self.score(run) for run in self.cells[variant, game]])

    def normalized(self, variant: str, games: Iterable[str] | None = None) -> list[np.ndarray]:
        """Returns the human-normalised scores [seeds] for each of the `rated` games."""
        return [normalize(game, self.raw(variant, game)) for game in games or self.rated]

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
            return "budget" not in run.unknown and run.end < self.length(run) * (1 if run.budget else 1 - TOLERANCE)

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
        if usable := [run for run in finished if not np.isnan(self.score(run))]:
            return usable
        raise InputError(f"no run can be reported. {' '.join(self.omissions)} To compare runs part-way, pass --steps.")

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
        if runs and not any(map(self.played, own)):
            if names := {name for run in own for name in self.conditions(run)}:
                raise InputError(
                    f'no run has been played under "{self.condition}". {suggest(str(self.condition), names)}'
                )
            raise InputError(f"no finished run of rlpipe's has been evaluated here. First run: rlpipe eval PATH{flags}")
        self._note(
            f"Left out until rlpipe eval{flags} has played them", (run.name for run in own if not self.played(run))
        )
        return [run for run in runs if self.played(run) or not run.record]

    def _note(self, heading: str, items: Iterable[str]) -> None:
        self.omissions += sentence(heading, items)


def read_study(sources: Sequence[str | os.PathLike[str]], options: StudyOptions) -> Study:
    own = StudyOptions.model_fields.keys() - SourceOptions.model_fields.keys()
    return Study(read_sources(sources, options.statements()), **{name: getattr(options, name) for name in own})


def _games_named(names: Sequence[str], runs: Sequence[Run]) -> list[str]:
    """Returns the games that `--without` names, spelled as the runs spell them."""
    played = {run.game for run in runs}
    named = set()
    for name in names:
        game = name if name in played else find_game(name)
        if game is None or game not in played:
            raise InputError(f'--without: no run has played "{name}". {suggest(name, played)}')
        named.add(game)
    if named and named == played:
        raise InputError("--without leaves no game to compare on.")
    return sorted(named)


def _recorded_comparison(runs: Sequence[Run]) -> tuple[Comparison, Path | None]:
    """Returns the comparison of the first experiment that has one on record, and that experiment's folder."""
    for experiment in dict.fromkeys(filter(None, map(_experiment_of, runs))):
        if (comparison := Comparison.read(experiment)).variants:
            return comparison, experiment
    return Comparison(), None


def _experiment_of(run: Run) -> Path | None:
    path = run.path.absolute()
    return path.parents[2] if run.record and path.name.startswith("seed-") and len(path.parents) > 2 else None


def _has_failed(run: Run) -> bool:
    return run.record is not None and run.record.state == "failed"


def sentence(heading: str, items: Iterable[str]) -> list[str]:
    """Returns a sentence that lists the items, or no sentence if there are none."""
    listed = "; ".join(items)
    return [f"{heading}: {listed}."] if listed else []
