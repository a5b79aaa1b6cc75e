"""Defines a verdict, as a value and as text."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import NamedTuple, Self

from rlpipe.formatting import counted, format_count, format_roughly
from rlpipe.verdict.decide import Outcome
from rlpipe.verdict.plan import MARGIN

_GAMES_ON_A_LINE = 4
_FEW_GAMES = 10
_LARGEST_BOUND = 3  # ruling out a gain of more than 300% says nothing
_FURTHEST_FORECAST = 8  # times the present seeds. Beyond that, a forecast is mostly noise


class GameDifference(NamedTuple):
    game: str
    difference: float
    low: float | None
    high: float | None


class GameChange(NamedTuple):
    game: str
    change: float
    low: float | None
    high: float | None


@dataclass(frozen=True)
class Verdict:
    """Holds what the runs so far say of one variant against the baseline. `str` gives what the command prints.

    Attributes:
        verdict: `better` or `worse` if the interval on `change` excludes 0, `equivalent` if it includes 0 and lies
            within the margin, and otherwise `undecided`.
        change: The relative change in the score above random play, as a fraction: -0.23 is 23% less. It is infinite
            if only the variant is above random play, and None if no game counts.
        change_low, change_high: Its 95% interval, which allows for all variants and rounds. None with too few runs.
        changes: The change on each game that counts.
        margin: The smallest change that matters.
        difference: The mean over the games of the variant's mean score less the baseline's. It decides nothing.
        low, high: Its 95% interval. None if a game has a single seed.
        games: The difference on each game.
        normalized: Whether differences are human-normalised. Otherwise they are in the environment's own units.
        seeds: The fewest seeds that either side had on any game.
        runs, baseline_runs: How many runs of each side it rests on.
        steps: What the variant's runs trained for, where that is known.
        look: The number of the round that gave it, in a study that has rounds.
        more_seeds_help: Whether it is undecided only because of the noise between seeds.
        seeds_needed: If so, roughly the seeds of each game in all that would settle it: `seeds` times a power of two.
        runs_needed, seconds_needed: What `seeds_needed` would add, and how long that takes to train one at a time.
        noisiest: For an undecided variant, the game that adds most to the variance, and its share of that.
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
    seconds_needed: float | None = field(default=None, compare=False)  # equal runs take different times
    notes: tuple[str, ...] = ()
    change: float | None = None
    change_low: float | None = None
    change_high: float | None = None
    changes: tuple[GameChange, ...] = ()
    margin: float = MARGIN
    runs: int = 0
    baseline_runs: int = 0
    steps: int | None = None
    look: int | None = None
    noisiest: tuple[str, float] | None = None
    more_seeds_help: bool = False

    @property
    def headline(self) -> str:
        text = f"{self.variant} against {self.baseline}: {self.verdict}"
        if self.games:
            where = counted(len(self.games), "game") if len(self.games) > 1 else self.games[0].game
            text += f" after {counted(self.runs, 'run')} on {where}"
            if self.steps:
                text += f", at {format_count(self.steps)} steps"
        return text

    @property
    def summary(self) -> str:
        """Returns the outcome and the change, as in `worse (-23%)`."""
        return self.verdict if self.change is None else f"{self.verdict} ({signed_percent(self.change)})"

    @property
    def details(self) -> list[str]:
        return [*self._size(), *self._by_game(), *self._bounds(), *self._outlook(), *self.notes, *self._scope()]

    def __str__(self) -> str:
        return "\n  ".join([self.headline, *self.details])

    def withheld(self, reason: str) -> Self:
        """Returns it as undecided, for a reason that the scores do not show and that no further seed would remove."""
        cleared = replace(self, more_seeds_help=False, seeds_needed=None, runs_needed=None, noisiest=None)
        return replace(cleared, verdict="undecided", seconds_needed=None, notes=(reason, *self.notes))

    def _size(self) -> Iterator[str]:
        if self.change is None:
            return
        if math.isinf(self.change):
            text = "It scores where the baseline does not"
        elif self.normalized:
            text = f"It scores {in_words(self.change)} above random play"
        else:
            text = f"It scores {in_words(self.change)}, or {self.difference:+.3g} in the environment's own units"
        if self.change_low is None or self.change_high is None:
            text += " (no interval from a single seed)"
        elif math.isinf(self.change_high):
            text += f" (95% interval: from {in_words(self.change_low)}, with no upper end)"
        else:
            text += f" (95% interval: {in_words(self.change_low)} to {in_words(self.change_high)})"
        if len(self.changes) > 1:
            side, sign = ("behind", -1) if self.change < 0 else ("ahead", 1)
            count = sum(sign * game.change > 0 for game in self.changes)
            text += f", and is {side} on {count} of the {len(self.changes)} games"
        yield f"{text}."

    def _by_game(self) -> Iterator[str]:
        if len(self.changes) < 2:
            return
        cells = [f"{game} {signed_percent(change)}" for game, change, _, _ in self.changes]
        for start in range(0, len(cells), _GAMES_ON_A_LINE):
            yield "   ".join(cells[start : start + _GAMES_ON_A_LINE])

    def _bounds(self) -> Iterator[str]:
        if self.verdict == "equivalent":
            yield f"The change is within the margin of {100 * self.margin:g}%."
        if not self.more_seeds_help or self.change_low is None or self.change_high is None:
            return
        ruled_out = []
        if self.change_high < _LARGEST_BOUND:
            ruled_out.append(f"a gain above {percent(self.change_high)}")
        if self.change_low > -0.995:
            ruled_out.append(f"a loss above {percent(self.change_low)}")
        if len(ruled_out) == 2:
            yield f"{ruled_out[0].capitalize()} is ruled out, and so is {ruled_out[1]}."
        elif ruled_out:
            yield f"{ruled_out[0].capitalize()} is ruled out."

    def _outlook(self) -> Iterator[str]:
        if self.noisiest:
            game, share = self.noisiest
            yield f"Of the noise, {game} supplies the most: {share:.0%}."
        if not self.more_seeds_help:
            return
        if not self.seeds_needed or not self.runs_needed or self.seeds_needed > _FURTHEST_FORECAST * self.seeds:
            yield f"Even {_FURTHEST_FORECAST} times the seeds might not settle it."
            return
        cost = counted(self.runs_needed, "more run")
        if self.seconds_needed:
            cost += f", which take about {format_roughly(self.seconds_needed)} one at a time"
        yield f"Going on to {self.seeds_needed:,} seeds would probably settle it: {cost}."

    def _scope(self) -> Iterator[str]:
        if self.change_low is None:
            return
        if len(self.changes) == 1:
            yield f"This holds for {self.changes[0].game}, and says little about other games."
        elif len(self.changes) < _FEW_GAMES:
            yield f"This holds for these {len(self.changes)} games, and says little about others."


def percent(change: float) -> str:
    """Writes the size of a change in whole percent, unless that would show a change as 0%."""
    size = 100 * abs(change)
    return f"{size:,.0f}%" if size >= 0.5 or size < 1e-7 else f"{size:.1g}%"


def signed_percent(change: float) -> str:
    if math.isinf(change):
        return "+inf"
    return f"{'-' if change < 0 else '+'}{percent(change)}"


def in_words(change: float) -> str:
    """Writes -0.23 as `23% less`."""
    return f"{percent(change)} {'less' if change < 0 else 'more'}"
