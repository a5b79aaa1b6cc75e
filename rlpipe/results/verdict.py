"""Gives each variant its verdict against the baseline, as a value and as text."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from rlpipe.formatting import counted, format_roughly
from rlpipe.results.confounds import confounds
from rlpipe.results.difference import Interval, mean_difference
from rlpipe.results.human import normalize, reference_scores
from rlpipe.results.judge import Outcome, judge
from rlpipe.results.sources.run import Run
from rlpipe.results.study import Study

_GAMES_ON_A_LINE = 3
_FEW_GAMES = 10


class GameDifference(NamedTuple):
    game: str
    difference: float
    low: float | None
    high: float | None


@dataclass(frozen=True)
class Verdict:
    """Holds what the seeds so far say of one variant against the baseline. `str` gives what the command prints.

    Attributes:
        verdict: `better` or `worse` if the interval excludes 0, `equivalent` if it includes 0 and lies within the
            margin, and otherwise `undecided`.
        difference: The mean over the games of the variant's mean score less the baseline's. None if no game counts.
        low, high: Its 95% interval, which allows for all variants and rounds. None if a game has a single seed.
        seeds_needed: For an undecided variant, the seeds of each game in all that would settle a difference of this
            size four times in five. None if there is no interval to go by.
        seeds: The fewest seeds that either side had on any game.
        games: The difference on each game.
        normalized: Whether scores are human-normalised. Otherwise they are in the environment's own units.
        runs_needed, seconds_needed: What `seeds_needed` would add, and how long that takes to train one at a time.
        notes: Sentences that belong with the verdict, such as which runs diverged.
    """

    variant: str
    baseline: str
    verdict: Outcome
    difference: float | None = None
    low: float | None = None
    high: float | None = None
    seeds_needed: int | None = None
    seeds: int = 0
    games: tuple[GameDifference, ...] = ()
    normalized: bool = True
    runs_needed: int | None = None
    seconds_needed: float | None = None
    notes: tuple[str, ...] = ()

    @property
    def headline(self) -> str:
        if not self.games:
            return f"{self.variant} against {self.baseline}: {self.verdict}"
        where = counted(len(self.games), "game") if len(self.games) > 1 else self.games[0].game
        return f"{self.variant} against {self.baseline}: {self.verdict} after {counted(self.seeds, 'seed')} on {where}"

    @property
    def details(self) -> list[str]:
        return [*self._size(), *self._outlook(), *self._by_game(), *self.notes, *self._scope()]

    def __str__(self) -> str:
        return "\n  ".join([self.headline, *self.details])

    def _size(self) -> Iterator[str]:
        if self.difference is not None:
            unit = "human-normalised" if self.normalized else "in the environment's own units"
            if self.low is None or self.high is None:
                yield f"difference {_signed(self.difference)} {unit}, with no interval from a single seed"
            else:
                interval = f"95% interval {_signed(self.low)} to {_signed(self.high)}"
                yield f"difference {_signed(self.difference)} {unit}, {interval}"

    def _outlook(self) -> Iterator[str]:
        if self.seeds_needed and self.runs_needed:
            cost = counted(self.runs_needed, "more run")
            if self.seconds_needed:
                cost += f", about {format_roughly(self.seconds_needed)} here"
            yield f"About {self.seeds_needed:,} seeds would settle a difference of this size: {cost}."

    def _by_game(self) -> Iterator[str]:
        if len(self.games) < 2:
            return
        cells = []
        for game, difference, low, high in self.games:
            interval = "" if low is None or high is None else f" ({_signed(low)} to {_signed(high)})"
            cells.append(f"{game} {_signed(difference)}{interval}")
        for start in range(0, len(cells), _GAMES_ON_A_LINE):
            yield "   ".join(cells[start : start + _GAMES_ON_A_LINE])

    def _scope(self) -> Iterator[str]:
        if self.low is None:
            return
        if len(self.games) == 1:
            yield f"This holds for {self.games[0].game}, and says little about other games."
        elif len(self.games) < _FEW_GAMES:
            yield f"This holds for these {len(self.games)} games, and says little about others."


def verdicts(study: Study) -> list[Verdict]:
    """Returns a verdict for each variant other than the baseline."""
    if study.baseline is None:
        return []
    return [_verdict(study, variant, study.baseline) for variant in study.challengers()]


def _verdict(study: Study, variant: str, baseline: str) -> Verdict:
    shared = [game for game in study.games if (variant, game) in study.cells and (baseline, game) in study.cells]
    rated = [game for game in shared if game in reference_scores()]
    games = rated or shared
    if not games:
        return Verdict(variant, baseline, "undecided", notes=("The two have no game in common.",))
    ours, theirs = ([study.in_order_of_rounds(name, game) for game in games] for name in (variant, baseline))

    def scores(cells: Sequence[Sequence[Run]]) -> list[np.ndarray]:
        raw = [np.array([study.score(run) for run in runs]) for runs in cells]
        return [normalize(game, each) for game, each in zip(games, raw, strict=True)] if rated else raw

    comparisons, looks = study.share_of(variant)
    judged = judge(scores(ours), scores(theirs), study.margin, comparisons, looks)
    by_game = tuple(
        GameDifference(game, *_numbers(mean_difference([one], [other], judged.level)))
        for game, one, other in zip(games, judged.ours, judged.theirs, strict=True)
    )
    used = [runs[: len(seen)] for runs, seen in zip([*ours, *theirs], [*judged.ours, *judged.theirs], strict=True)]
    seeds, notes = min(map(len, used)), [*_left_out(study, variant, baseline, games)]
    notes += confounds(
        study, *([run for runs in side for run in runs] for side in (used[: len(games)], used[len(games) :]))
    )
    if not rated and len(games) > 1:
        notes.append("Environments without human scores cannot be averaged. Compare on one at a time.")
        return Verdict(variant, baseline, "undecided", seeds=seeds, games=by_game, normalized=False, notes=tuple(notes))
    if looks and judged.outcome != "undecided" and min(map(len, (*ours, *theirs))) > seeds:
        notes.append("It was decided in that round, so later seeds do not enter the verdict.")

    needed = judged.seeds_needed(study.margin)
    missing = [max(0, (needed or 0) - len(runs)) for runs in (*ours, *theirs)]
    seconds = sum(count * _seconds(runs) for count, runs in zip(missing, used, strict=True))
    return Verdict(
        variant,
        baseline,
        judged.outcome,
        *_numbers(judged.interval),
        seeds_needed=needed,
        seeds=seeds,
        games=by_game,
        normalized=bool(rated),
        runs_needed=sum(missing) if needed else None,
        seconds_needed=seconds if needed and math.isfinite(seconds) else None,
        notes=tuple(notes),
    )


def _left_out(study: Study, variant: str, baseline: str, games: Sequence[str]) -> Iterator[str]:
    played = {game for name, game in study.cells if name in (variant, baseline)}
    for game_is_shared, reason in ((False, "only one of the two has played"), (True, "have no human score")):
        others = [
            game
            for game in sorted(played - set(games))
            if ((variant, game) in study.cells and (baseline, game) in study.cells) == game_is_shared
        ]
        if others:
            yield f"It leaves out the games that {reason}: {', '.join(others)}."


def _seconds(runs: Sequence[Run]) -> float:
    """Returns the mean training time of rlpipe's own whole runs, or NaN if there is none."""
    whole = [run for run in runs if run.record and not run.has_diverged]
    times = [float(run.episodes["seconds"][-1]) for run in whole if len(run.episodes.get("seconds", ()))]
    return sum(times) / len(times) if times else math.nan


def _numbers(interval: Interval) -> tuple[float, float | None, float | None]:
    if np.isnan(interval.low):
        return float(interval.value), None, None
    return float(interval.value), float(interval.low), float(interval.high)


def _signed(number: float) -> str:
    """Writes a number with its sign and two decimals, unless they would show a number that is not 0 as 0."""
    return f"{number:+.2f}" if abs(number) >= 0.005 or abs(number) < 1e-9 else f"{number:+.1g}"
