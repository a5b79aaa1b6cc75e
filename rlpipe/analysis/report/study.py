"""Which runs a report compares, what each scored, and all that a reader must be warned of."""

from collections.abc import Callable, Iterable, Sequence

import numpy as np

from rlpipe.analysis.human import normalize, reference_scores
from rlpipe.analysis.sources.facts import assumptions
from rlpipe.analysis.sources.load import doubts
from rlpipe.analysis.sources.record import Run
from rlpipe.errors import InputError, suggest
from rlpipe.formatting import format_count

# A log of whole games stops a little short of its budget, so lengths within this share count as equal.
_TOLERANCE = 0.05


class Study:
    """A run's score after so many steps is the mean of its `last` games by then; without `steps`, at its end.

    Attributes:
        cells: The runs that count, by variant and game.
        common: The games that every variant has. `rated` are those of them that have a human score.
        assumed: A sentence for each thing that a source does not say.
        caveats: A sentence for each thing that was left out, or that is not like for like.
    """

    def __init__(
        self, runs: Sequence[Run], *, steps: int | None = None, last: int = 100, baseline: str | None = None
    ) -> None:
        self.steps, self.last, self.baseline = steps, last, baseline
        self.assumed, self.caveats = assumptions(runs), doubts(runs)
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
        self._inspect()

    @property
    def definition(self) -> str:
        moment = f"that ended within its first {self.steps:,} steps" if self.steps else "of its training"
        averages = " Where a log holds averages of games, it is the last of those." * any(
            run.averages and not run.is_summary for run in self.runs
        )
        return f"A run's final score is the mean of the last {self.last} whole, unclipped games {moment}.{averages}"

    def coverage(self, part: str) -> list[str]:
        """The games behind a figure. Improvement needs only the order of scores, and so no human score."""
        return {"improvement": self.common, "curves": self.games}.get(part, self.rated)

    def length(self, run: Run) -> float:
        """The steps of a run that count."""
        return 0 if "budget" in run.unknown else self.steps or run.budget or run.end

    def score(self, run: Run, step: float | None = None) -> float:
        """NaN if no game had ended by `step`."""
        count, last = self._games_by(run, step or self.steps), 1 if run.averages else self.last
        return float(run.games["score"][max(0, count - last) : count].mean()) if count else np.nan

    def raw(self, variant: str, game: str) -> np.ndarray:
        return np.array([self.score(run) for run in self.cells[variant, game]])

    def normalized(self, variant: str, games: Iterable[str] | None = None) -> list[np.ndarray]:
        """For each of the `rated` games, [seeds]."""
        return [normalize(game, self.raw(variant, game)) for game in games or self.rated]

    def normalized_over(self, variant: str, steps: np.ndarray) -> list[np.ndarray]:
        """For each of the `rated` games, [steps, seeds]."""
        return [
            normalize(game, np.array([[self.score(run, step) for run in self.cells[variant, game]] for step in steps]))
            for game in self.rated
        ]

    def _games_by(self, run: Run, step: float | None) -> int:
        return int(np.searchsorted(run.games["step"], step or np.inf, side="right"))

    def _usable(self, runs: Sequence[Run]) -> list[Run]:
        def progress(run: Run) -> str:
            return f"{run.name} ({format_count(run.end)} of {format_count(self.length(run))} steps)"

        def short(run: Run) -> bool:
            return "budget" not in run.unknown and run.end < self.length(run) * (1 if run.budget else 1 - _TOLERANCE)

        self._note("Left out, since their logs have lost rows", (run.name for run in runs if not run.complete))
        runs = [run for run in runs if run.complete]
        self._note("Left out as unfinished", map(progress, filter(short, runs)))
        finished = [run for run in runs if not short(run)]
        self._note("Left out, since no game had ended", (run.name for run in finished if np.isnan(self.score(run))))
        if usable := [run for run in finished if not np.isnan(self.score(run))]:
            return usable
        raise InputError(f"no run can be reported. {' '.join(self.caveats)} To compare runs part-way, pass --steps.")

    def _inspect(self) -> None:
        wanted = ((variant, game) for game in self.games for variant in self.variants)
        absent = (" on ".join(cell) for cell in wanted if cell not in self.cells)
        self._note("Games are left out of the aggregates, for want of runs of", absent)
        self._note("No human score, so left out of the aggregates", sorted(set(self.games) - reference_scores().keys()))

        most = max(map(len, self.cells.values()))
        seeds = {variant: {run.seed for run in self.runs if run.variant == variant} for variant in self.variants}
        everyone = set().union(*seeds.values())
        repeated = {variant for (variant, _), runs in self.cells.items() if len(runs) > 1}
        missing = []
        for (variant, game), runs in self.cells.items():
            if variant in repeated and len(runs) < most:
                # Variants may well use seeds of their own, so another's are named only if they are the one set in use.
                expected = everyone if len(everyone) == most else seeds[variant]
                lacking = ", ".join(sorted(map(str, expected - {run.seed for run in runs})))
                named = f" (no seed {lacking})" if lacking else ""
                missing.append(f"{variant} on {game} has {len(runs)} of {most}{named}")
        self._note("Missing seeds", missing)
        single = (variant for variant in self.variants if variant not in repeated)
        self._note("One seed for each game, so the intervals show no spread for", single)

        lengths = [self.length(run) for run in self.runs]
        if max(lengths) > min(lengths) * (1 + _TOLERANCE):
            budgets = self._groups(lambda run: f"{format_count(self.length(run))} steps" if run.end else "unknown")
            self._note("Unequal budgets (pass --steps to compare at one)", budgets)
        if len({run.protocol for run in self.runs if run.is_atari}) > 1:
            self._note("Mixed protocols", self._groups(lambda run: run.protocol or "unknown"))
        given = dict.fromkeys(run.variant for run in self.runs if run.is_summary)
        self._note("Given as one score for each run, which is taken as it is", given)
        logs = [run for run in self.runs if not run.is_summary and not run.averages]
        even = dict.fromkeys(run.variant for run in logs if "rows" in run.unknown and _evenly_spaced(run.games["step"]))
        self._note(
            "Rows are read as single games, yet come at even steps. If they are means, pass --rows averages", even
        )
        few = (f"{run.name} ({count})" for run in logs if (count := self._games_by(run, self.steps)) < self.last)
        self._note(f"Fewer than {self.last} games, so the final score covers the whole run (see --last)", few)

    def _groups(self, describe: Callable[[Run], str]) -> list[str]:
        """Each variant's value, or each of its runs' where they differ."""
        parts = []
        for variant in self.variants:
            values = {run.name: describe(run) for run in self.runs if run.variant == variant}
            usual = max(set(values.values()), key=lambda value: (list(values.values()).count(value), value))
            parts += [f"{variant}: {usual}", *(f"{name}: {value}" for name, value in values.items() if value != usual)]
        return parts

    def _note(self, heading: str, items: Iterable[str]) -> None:
        if listed := "; ".join(items):
            self.caveats.append(f"{heading}: {listed}.")


def _evenly_spaced(steps: np.ndarray) -> bool:
    gaps = np.diff(steps)
    return len(gaps) > 1 and bool(np.ptp(gaps) < _TOLERANCE * gaps.mean())
