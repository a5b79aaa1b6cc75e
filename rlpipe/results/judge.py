"""Goes from two methods' scores to a verdict. Everything here is arithmetic on arrays."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

import numpy as np

from rlpipe.results.difference import Interval, Level, Scores, mean_difference, seeds_to_decide
from rlpipe.results.looks import ALPHA, Look, further_look

Outcome = Literal["better", "worse", "equivalent", "undecided"]


class Judgement(NamedTuple):
    """Holds a verdict with what it rests on.

    `ours` and `theirs` are the scores that the deciding look saw, or else the latest look.

    Attributes:
        level: The chance of a false verdict that this look had.
        next_level: That which a look at more seeds would have.
    """

    outcome: Outcome
    interval: Interval
    ours: Scores
    theirs: Scores
    level: Level
    next_level: Level

    def seeds_needed(self, margin: float) -> int | None:
        if self.outcome != "undecided" or np.isnan(self.interval.low):
            return None
        return seeds_to_decide(self.ours, self.theirs, margin, self.next_level)


def judge(ours: Scores, theirs: Scores, margin: float, comparisons: int = 1, looks: Sequence[Look] = ()) -> Judgement:
    """Judges one of so many `comparisons` with a baseline, which share the chance of a false verdict.

    With `looks`, each game's seeds must be in the order of the rounds. The first look that decides gives the verdict.
    """

    def look_at(seeds: int | None, alpha: float, next_alpha: float) -> Judgement:
        one, other = ([game[:seeds] for game in side] for side in (ours, theirs))
        level = Level(alpha, comparisons)
        interval = mean_difference(one, other, level)
        return Judgement(_outcome(interval, margin), interval, one, other, level, Level(next_alpha, comparisons))

    if not looks:
        return look_at(None, ALPHA, ALPHA)
    have = min(map(len, (*ours, *theirs)))
    if have < looks[0].seeds:  # the first round is under way, and is not yet a look
        return look_at(None, looks[0].alpha, looks[-1].alpha)._replace(outcome="undecided")
    if have > looks[-1].seeds:
        looks = [*looks, further_look(looks, have)]
    for look in looks:
        if look.seeds > have:
            break
        following = further_look(looks, 0) if look is looks[-1] else looks[-1]
        judgement = look_at(look.seeds, look.alpha, following.alpha)
        if judgement.outcome != "undecided":
            break
    return judgement


def _outcome(interval: Interval, margin: float) -> Outcome:
    rounding = 1e-9  # equal scores may have been summed in another order
    if interval.low > rounding:
        return "better"
    if interval.high < -rounding:
        return "worse"
    if -margin - rounding <= interval.low and interval.high <= margin + rounding:
        return "equivalent"
    return "undecided"
