"""Decides which runs a report compares, and against which baseline."""

import functools
import os
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from rlpipe.comparison.pooling import split_unlike
from rlpipe.comparison.scoring import ScoredRuns, sentence
from rlpipe.config.commands import StudyOptions
from rlpipe.config.games import find_game
from rlpipe.config.sections import default_baseline
from rlpipe.config.validation import validate
from rlpipe.errors import InputError, suggest
from rlpipe.formatting import counted
from rlpipe.plots.palette import palette_places
from rlpipe.rundir.plans import read_history
from rlpipe.scores.human import lowest_normalized, normalize, reference_scores
from rlpipe.scores.statistics import AGGREGATES, aggregate
from rlpipe.sources.facts import assumptions
from rlpipe.sources.labels import labelled, read_labels
from rlpipe.sources.load import read_sources, warnings_of
from rlpipe.sources.published import on_own_games
from rlpipe.sources.run import Run
from rlpipe.verdict import RunKey
from rlpipe.verdict.history import History
from rlpipe.verdict.interval import Interval

_DIAGNOSED_GAMES = 4


class Study(ScoredRuns):
    """Holds the runs that are compared. The keywords are `StudyOptions`. Where they are silent, plans decide.

    Attributes:
        candidates: The runs with and without a score, less those of earlier plans and of unwanted games.
        baseline: The variant that figures and tables set the others against. None if there is no other.
        cells: The runs that count, by variant and game.
        common: The games that every variant has. `rated` are those of them that have a human score.
        means: The variants that are tables of means.
        places: Each variant's in the palette.
        assumed: A sentence for each thing that a source does not say.
    """

    def __init__(self, runs: Sequence[Run], **chosen: Any) -> None:
        self.options = options = validate(StudyOptions, chosen)
        self._histories = {home: read_history(home) for home in {run.home for run in runs} if home}
        self._planned_steps = {home: history.current_runs() for home, history in self._histories.items()}
        runs = on_own_games(runs)
        unwanted = _games_named(options.without, runs)
        runs = [run for run in runs if run.game not in unwanted]
        current = self._of_current_plans(runs)
        self.candidates = split_unlike(current, options.steps)
        super().__init__(self.candidates, options, options.chosen_score or self._planned_score())
        left_out = [*warnings_of(self.candidates), *sentence("Left out by --without", unwanted)]
        if earlier := len(runs) - len(current):
            left_out.append(f"Left out, since the latest plan does not take them: {counted(earlier, 'run')}.")
        self.omissions = [*left_out, *self.omissions]
        self._require_scores()

        self.assumed = assumptions(self.candidates)
        self.places = palette_places(self.candidates)
        self.variants = list(dict.fromkeys(run.variant for run in self.runs))
        self.games = sorted({run.game for run in self.runs})
        self.cells: dict[tuple[str, str], list[Run]] = {}
        for run in self.runs:
            self.cells.setdefault((run.variant, run.game), []).append(run)
        self.common = [game for game in self.games if all((variant, game) in self.cells for variant in self.variants)]
        self.rated = [game for game in self.common if game in reference_scores()]
        self.means = list(dict.fromkeys(run.variant for run in self.runs if run.is_mean))
        self._origins = _origins(self.candidates)
        self.baseline = self._baseline()

    def with_labels(self, wanted: Sequence[str]) -> "Study":
        """Returns the study of some variants and their baselines, each given as NAME or NAME=LABEL.

        The others still count against the chance of a false verdict, if they are in the same plan.
        """
        labels = read_labels(wanted, (run.variant for run in self.candidates))
        baselines = [self.options.baseline or self.baseline_beside(name) or self.baseline for name in labels]
        labels = {name: name for name in baselines if name and name not in labels} | labels
        chosen = {name: getattr(self.options, name) for name in StudyOptions.model_fields}
        if self.baseline and not all(self.history_of(name).question for name in labels):
            chosen["baseline"] = self.options.baseline or baselines[0]
        if chosen["baseline"]:
            chosen["baseline"] = labels[chosen["baseline"]]
        return Study(labelled(self.candidates, labels), **chosen)

    def history_of(self, variant: str) -> History:
        """Returns the plans of the variant's experiment, which are none for a variant from elsewhere."""
        return self._histories[self._origins[variant][0]] if variant in self._origins else History()

    def planned_name(self, variant: str) -> str:
        """Returns the name that a variant has in its experiment, whatever its label."""
        return self._origins[variant][1] if variant in self._origins else variant

    def baseline_beside(self, variant: str) -> str | None:
        """Returns the baseline of the variant's own experiment, if the study has that and another of its variants."""
        if variant not in self._origins:
            return None
        home = self._origins[variant][0]
        siblings = [other for other, origin in self._origins.items() if origin[0] == home]
        question = self._histories[home].question
        if len(siblings) < 2:
            return None
        if question is None:
            return default_baseline(siblings)
        planned = [other for other in siblings if self.planned_name(other) == question.baseline.name]
        return max(planned, key=self._planned_runs, default=None)

    def is_planned(self, variant: str, baseline: str) -> bool:
        """Returns whether a plan with interim analyses sets these two against each other."""
        return baseline == self.baseline_beside(variant) and self._planned_runs(variant) > 0

    def in_planned_order(self) -> list[str]:
        """Returns the variants that have a score or a plan. Those of one experiment come in the order of its file."""

        def place(variant: str) -> tuple[int, int]:
            if variant not in self._origins:
                return len(homes), 0
            home, name = self._origins[variant]
            order = [*self._histories[home].current, name]
            return homes.index(home), order.index(name)

        homes = list(dict.fromkeys(home for home, _ in self._origins.values()))
        planned = [
            variant for variant in self._origins if self.is_planned(variant, self.baseline_beside(variant) or "")
        ]
        return sorted(dict.fromkeys([*self.variants, *planned]), key=place)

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

    def raw(self, variant: str, game: str) -> np.ndarray:
        return np.array([self.score(run) for run in self.cells[variant, game]])

    def normalized(self, variant: str, games: Iterable[str] | None = None) -> list[np.ndarray]:
        """Returns the human-normalised scores [seeds] for each of the `rated` games."""
        return [normalize(game, self.raw(variant, game)) for game in games or self.rated]

    def aggregate(self, name: str, variant: str, games: Sequence[str] | None = None) -> Interval:
        """Returns one of the `AGGREGATES` over the `rated` games. Its interval has only possible values."""
        games = games or self.rated
        scores = self.normalized(variant, games)
        value, low, high = aggregate(name, scores)
        worst = [
            np.full_like(runs, min(runs.min(), lowest_normalized(game)))
            for game, runs in zip(games, scores, strict=True)
        ]
        limit = AGGREGATES[name](worst)
        if name == "optimality_gap":
            return Interval(value, low, np.minimum(high, limit))
        return Interval(value, np.maximum(low, limit), high)

    def _of_current_plans(self, runs: Sequence[Run]) -> list[Run]:
        """Leaves out the runs that an experiment has moved on from, unless the sources have nothing else of it.

        Those are the runs that only earlier plans take, and runs of other steps beside a variant's planned ones.
        """
        superseded = {home: history.superseded_runs() for home, history in self._histories.items()}
        planned = {(run.home, planned_key(run).variant): run.budget for run in runs if self._is_in_plan(run)}

        def is_current(run: Run) -> bool:
            if not run.home:
                return True
            key = planned_key(run)
            return key not in superseded[run.home] and planned.get((run.home, key.variant), run.budget) == run.budget

        homes = {run.home for run in runs if is_current(run)}
        return [run for run in runs if is_current(run) or run.home not in homes]

    def _is_in_plan(self, run: Run) -> bool:
        """Returns whether an interim analysis of a current plan takes this run."""
        return run.home is not None and self._planned_steps[run.home].get(planned_key(run), 0) == run.budget

    def _planned_score(self) -> str:
        questions = (history.question for history in self._histories.values())
        scores = {question.score for question in questions if question}
        return scores.pop() if len(scores) == 1 else "train"

    def _planned_runs(self, variant: str) -> int:
        """Counts the runs of a variant or a baseline that the interim analyses of the current plans take."""
        if variant not in self._origins:
            return 0
        return sum(self._is_in_plan(run) for run in self.candidates if run.variant == variant)

    def _baseline(self) -> str | None:
        if (chosen := self.options.baseline) is not None:
            if chosen not in self.variants:
                raise InputError(
                    f'--baseline: no variant "{chosen}" has a finished run. {suggest(chosen, self.variants)}'
                )
            return chosen
        if len(self.variants) < 2:
            return None
        own = (self.baseline_beside(variant) for variant in self.variants if self.history_of(variant).question)
        return next((baseline for baseline in own if baseline in self.variants), default_baseline(self.variants))

    def _require_scores(self) -> None:
        own = [run for run in self.candidates if run.record]
        if self.condition and not any(map(self.played, own)):
            if names := {name for run in own for name in self.conditions(run)}:
                raise InputError(f'no run has been played under "{self.condition}". {suggest(self.condition, names)}')
            if not own or any(run.is_finished for run in own):
                flags = f" --steps {self.steps}" if self.steps else ""
                raise InputError(
                    f"no finished run of rlpipe's has been evaluated here. First run: rlpipe eval PATH{flags}"
                )
        if not self.runs:
            raise InputError(
                f"no run can be reported. {' '.join(self.omissions)} To compare runs part-way, pass --steps."
            )


def read_study(sources: Sequence[str | os.PathLike[str]], options: StudyOptions) -> Study:
    chosen = {name: getattr(options, name) for name in StudyOptions.model_fields}
    return Study(read_sources(sources, options.statements()), **chosen)


def planned_key(run: Run) -> RunKey:
    """Returns what a plan calls one of rlpipe's own runs, whatever its folder and its label are."""
    assert run.record
    return RunKey(run.record.variant, run.game, run.record.seed)


def _origins(runs: Sequence[Run]) -> dict[str, tuple[Path, str]]:
    """Returns the experiment's folder and the name there, for each variant whose runs all have the same."""
    found: dict[str, set[tuple[Path | None, str]]] = {}
    for run in runs:
        found.setdefault(run.variant, set()).add((run.home, run.record.variant if run.record else ""))
    single = {variant: next(iter(origins)) for variant, origins in found.items() if len(origins) == 1}
    return {variant: (home, name) for variant, (home, name) in single.items() if home}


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
