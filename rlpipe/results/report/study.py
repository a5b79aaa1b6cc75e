"""Which runs a report compares, and what each scored."""

from collections.abc import Iterable, Sequence

import numpy as np

from rlpipe.config.schema import DEFAULT_CONDITION
from rlpipe.errors import InputError, suggest
from rlpipe.formatting import format_count
from rlpipe.results.evaluated import Played, evaluations
from rlpipe.results.human import normalize, reference_scores
from rlpipe.results.palette import palette_places
from rlpipe.results.sources.facts import assumptions
from rlpipe.results.sources.load import doubts
from rlpipe.results.sources.published import on_own_games
from rlpipe.results.sources.record import Run

# A log of whole games stops a little short of its budget, so lengths within this share count as equal.
TOLERANCE = 0.05


class Study:
    """A run's score after so many steps is the mean of its `last` games by then; without `steps`, at its end.

    With a `condition`, the score of one of our own runs is the mean of what `rlpipe eval` played under that.

    Attributes:
        cells: The runs that count, by variant and game.
        common: The games that every variant has. `rated` are those of them that have a human score.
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
        last: int = 100,
        baseline: str | None = None,
        condition: str | None = None,
    ) -> None:
        self.steps, self.last, self.baseline, self.condition = steps, last, baseline, condition
        runs = on_own_games(runs)
        self.assumed, self.omissions, self.places = assumptions(runs), doubts(runs), palette_places(runs)
        self._played = {run.name: evaluations(run, steps) for run in runs if condition and run.record}
        self.runs = self._usable(runs)
        self.variants = list(dict.fromkeys(run.variant for run in self.runs))
        self.games = sorted({run.game for run in self.runs})
        if baseline is not None and baseline not in self.variants:
            advice = suggest(baseline, self.variants)
            raise InputError(f'--baseline: no variant "{baseline}" has a finished run. {advice}')
        self.cells: dict[tuple[str, str], list[Run]] = {}
        for run in self.runs:
            self.cells.setdefault((run.variant, run.game), []).append(run)
        self.common = [game for game in self.games if all((variant, game) in self.cells for variant in self.variants)]
        self.rated = [game for game in self.common if game in reference_scores()]
        self.means = list(dict.fromkeys(run.variant for run in self.runs if run.is_mean))

    @property
    def definition(self) -> str:
        averages = " Where a log holds averages of games, it is the last of those." * any(
            run.averages and not run.is_summary for run in self.runs
        )
        if self.condition:
            how = " or ".join(dict.fromkeys(each.how for run in self.runs if (each := self.played(run))))
            moment = f"after {self.steps:,} steps" if self.steps else "after training"
            under = f' under the condition "{self.condition}"' * (self.condition != DEFAULT_CONDITION)
            return f"A run's final score is the mean of {how}, whole and unclipped, played {moment}{under}.{averages}"
        moment = f"that ended within its first {self.steps:,} steps" if self.steps else "of its training"
        return f"A run's final score is the mean of the last {self.last} whole, unclipped games {moment}.{averages}"

    def conditions(self, run: Run) -> dict[str, Played]:
        """Empty, unless the study is of evaluations and the run is our own."""
        return self._played.get(run.name, {})

    def played(self, run: Run) -> Played | None:
        return self.conditions(run).get(self.condition or "")

    def coverage(self, part: str) -> list[str]:
        """The games behind a figure. Improvement needs only the order of scores, and so no human score."""
        return {"improvement": self.common, "curves": self.games}.get(part, self.rated)

    def length(self, run: Run) -> float:
        """The steps of a run that count."""
        return 0 if "budget" in run.unknown else self._limit(run) or run.budget or run.end

    def score(self, run: Run) -> float:
        """NaN if no game had ended."""
        if played := self.played(run):
            return played.score
        count, last = self.games_logged(run), 1 if run.averages else self.last
        return float(run.games["score"][max(0, count - last) : count].mean()) if count else np.nan

    def raw(self, variant: str, game: str) -> np.ndarray:
        return np.array([self.score(run) for run in self.cells[variant, game]])

    def normalized(self, variant: str, games: Iterable[str] | None = None) -> list[np.ndarray]:
        """For each of the `rated` games, [seeds]."""
        return [normalize(game, self.raw(variant, game)) for game in games or self.rated]

    def games_logged(self, run: Run) -> int:
        return int(np.searchsorted(run.games["step"], self._limit(run) or np.inf, side="right"))

    def _limit(self, run: Run) -> int | None:
        """A published score is taken at its own budget, which a warning then names."""
        return None if run.citation else self.steps

    def _usable(self, runs: Sequence[Run]) -> list[Run]:
        def progress(run: Run) -> str:
            return f"{run.name} ({format_count(run.end)} of {format_count(self.length(run))} steps)"

        def short(run: Run) -> bool:
            return "budget" not in run.unknown and run.end < self.length(run) * (1 if run.budget else 1 - TOLERANCE)

        self._note("Left out, since their logs have lost rows", (run.name for run in runs if not run.complete))
        runs = [run for run in runs if run.complete]
        self._note("Left out as unfinished", map(progress, filter(short, runs)))
        finished = [run for run in runs if not short(run)]
        finished = self._evaluated(finished) if self.condition else finished
        self._note("Left out, since no game had ended", (run.name for run in finished if np.isnan(self.score(run))))
        if usable := [run for run in finished if not np.isnan(self.score(run))]:
            return usable
        raise InputError(f"no run can be reported. {' '.join(self.omissions)} To compare runs part-way, pass --steps.")

    def _evaluated(self, runs: Sequence[Run]) -> list[Run]:
        own, flags = [run for run in runs if run.record], f" --steps {self.steps}" * bool(self.steps)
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


def sentence(heading: str, items: Iterable[str]) -> list[str]:
    """One that lists the items, or none if there are none."""
    listed = "; ".join(items)
    return [f"{heading}: {listed}."] * bool(listed)
