"""Decides one analysis, from the scores that it takes. This is the one test of whether two methods differ."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

import numpy as np

from rlpipe.verdict.change import Effects, Reference
from rlpipe.verdict.interval import USUAL, Level

Outcome = Literal["better", "worse", "equivalent", "undecided"]
ByGame = Mapping[str, np.ndarray]  # each game's scores, [runs]

_ROUNDING = 1e-9  # equal scores may have been summed in another order
_FEWEST_EQUAL_RUNS = 3  # of each side. With fewer, chance often gives one side one score and the other side another


@dataclass(frozen=True)
class Decision:
    """Holds an outcome, with what it rests on.

    Attributes:
        games: Those that count, in the order of `effects`.
        interval: On the scale of `effects`. None if there are too few runs for one.
        notes: Sentences on the games that were left out, and on whatever kept the interval from deciding.
        more_seeds_help: Whether noise is all that stands in the way of a verdict.
    """

    outcome: Outcome
    games: Sequence[str] = ()
    effects: Effects | None = None
    interval: tuple[float, float] | None = None
    notes: Sequence[str] = field(default_factory=list)
    more_seeds_help: bool = False


def decide(ours: ByGame, theirs: ByGame, references: Mapping[str, Reference], margin: float, level: Level) -> Decision:
    """Sets two methods against each other, on games that all have a reference, or on one that has none."""
    games = list(ours)
    notes = []
    zeros: list[float] | None = None
    if games[0] in references:
        games = [game for game in games if max(*ours[game], *theirs[game]) > references[game].least_learned]
        if not games:
            return Decision("undecided", notes=["The baseline is no better than random play, and nor is the variant."])
        if left_out := [game for game in ours if game not in games]:
            notes.append(f"It leaves out the games on which no run is better than random play: {', '.join(left_out)}.")
        zeros = [references[game].random for game in games]
    elif min(*ours[games[0]], *theirs[games[0]]) >= 0:
        zeros = [0.0]

    effects = Effects.of([ours[game] for game in games], [theirs[game] for game in games], zeros)
    if not effects.has_interval:
        return Decision("undecided", games, effects, notes=notes)
    low, high = effects.interval(level)
    outcome = _outcome(effects, low, high, margin)
    obstacles = [*_without_learning(outcome, ours, theirs, references), *_without_spread(outcome, effects)]
    if not obstacles and len(_unlearned(theirs, references)) == len(theirs):
        notes.append("The baseline is no better than random play, so the size of the change says little.")
    if outcome in ("better", "worse"):
        obstacles += _carried_by_one_game(effects, games, margin, level)
    disagreement = _disagreement(effects, games, margin, outcome)
    if outcome == "equivalent":
        obstacles += disagreement
    else:
        notes += disagreement
    if obstacles:
        outcome = "undecided"
    return Decision(outcome, games, effects, (low, high), [*obstacles, *notes], more_seeds_help=not obstacles)


def _outcome(effects: Effects, low: float, high: float, margin: float) -> Outcome:
    if low > _ROUNDING:
        return "better"
    if high < -_ROUNDING:
        return "worse"
    if not effects.has_single_runs and -margin <= effects.as_change(low) and effects.as_change(high) <= margin:
        return "equivalent"
    return "undecided"


def _without_learning(
    outcome: Outcome, ours: ByGame, theirs: ByGame, references: Mapping[str, Reference]
) -> Iterator[str]:
    """A ratio of two scores means nothing where both are those of random play."""
    games = _unlearned(theirs, references)
    if len(games) == len(theirs) and (outcome != "better" or len(_unlearned(ours, references)) == len(ours)):
        yield "The baseline is no better than random play. Give the runs more steps, or choose other games."
    elif outcome == "equivalent" and len(games) >= len(theirs) / 2:
        yield f"The baseline is no better than random play on {', '.join(games)}, so a harm could not show there."


def _unlearned(scores: ByGame, references: Mapping[str, Reference]) -> list[str]:
    return [game for game in scores if game in references and scores[game].mean() <= references[game].least_learned]


def _without_spread(outcome: Outcome, effects: Effects) -> Iterator[str]:
    if effects.run_variances().max() > _ROUNDING**2:
        return
    if outcome not in ("better", "worse") or effects.runs.sum(1).min() < _FEWEST_EQUAL_RUNS:
        yield "All seeds have the same score, so there is no telling how much other seeds would differ."


def _carried_by_one_game(effects: Effects, games: Sequence[str], margin: float, level: Level) -> Iterator[str]:
    if len(games) < 2:
        return
    sign = np.sign(effects.mean)
    carrier = int(np.argmax(sign * effects.values))
    others = effects.on([position for position in range(len(games)) if position != carrier])
    if not others.has_interval or abs(others.as_change(others.mean)) <= margin:
        return
    if max(sign * end for end in others.interval(level)) < 0:
        opposite = "worse" if sign > 0 else "better"
        yield f"The mean rests on {games[carrier]} alone. Without it, the variant is {opposite}."


def _disagreement(effects: Effects, games: Sequence[str], margin: float, outcome: Outcome) -> list[str]:
    """Names the games that changed by more than the margin, unless the outcome says as much."""
    if len(games) < 2 or effects.has_single_runs:
        return []
    variances = effects.game_variances()
    errors = np.sqrt(variances) * USUAL.critical_value(np.array((effects.runs - 1).sum()))
    # Many games can together show a spread beyond the margin, where none of them is clear alone.
    if outcome == "equivalent" and np.mean(effects.values**2 - variances) > effects.as_value(margin) ** 2:
        errors = np.zeros(len(games))
    rows = list(zip(games, effects.values, errors, strict=True))
    gains = [game for game, value, error in rows if effects.as_change(value - error) > margin]
    losses = [game for game, value, error in rows if effects.as_change(value + error) < -margin]
    if {"better": not losses, "worse": not gains}.get(outcome, not gains and not losses):
        return []
    sides = [f"{verb} on {', '.join(names)}" for verb, names in (("gains", gains), ("loses", losses)) if names]
    return [f"The games differ: by more than the margin, it {', and '.join(sides)}."]
