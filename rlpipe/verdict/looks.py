"""Plans a study's interim analyses, or looks, and spends the alpha of 5% among them."""

from collections.abc import Sequence
from typing import NamedTuple

from rlpipe.verdict.interval import ALPHA

_EARLY = 0.0125  # for all interim analyses before the last
_LAST = 0.0375
# For the first analysis past the planned ones. Each further one has half as much, and their overlap pays for these.
_FURTHER = 0.005


class Look(NamedTuple):
    """Is an interim or final analysis, of the first `seeds` seeds of a variant on each game."""

    seeds: int
    alpha: float


def plan_looks(
    max_seeds: int, have: int = 0, earlier: Sequence[Look] = (), *, from_one_seed: bool = False
) -> tuple[Look, ...]:
    """Returns the interim analyses of a study. Each round about doubles the seeds.

    Args:
        have: The seeds that are finished already.
        earlier: The study's looks so far. Those that it has reached stay as they are.
        from_one_seed: Whether the baseline is known well enough for an interim analysis at one seed.
    """
    taken = tuple(look for look in earlier if look.seeds <= have)
    max_seeds = max(max_seeds, have)
    if earlier and (earlier[-1].seeds == max_seeds or (taken and taken[-1].seeds == max_seeds)):
        return tuple(earlier)
    if any(look.alpha >= _LAST for look in taken):
        return (*taken, further_look(taken, max_seeds))

    early = [seeds for seeds in _early_seeds(max_seeds, from_one_seed) if seeds > have]
    if not taken and (1 if from_one_seed else 3) <= have < max_seeds:
        early.insert(0, have)
    if not early and not taken:
        return (Look(max_seeds, ALPHA),)
    left = _EARLY - sum(look.alpha for look in taken)
    interim = [Look(seeds, round(left / len(early), 6)) for seeds in early if left > 1e-4]
    return (*taken, *interim, Look(max_seeds, _LAST))


def further_look(looks: Sequence[Look], seeds: int) -> Look:
    """Returns an interim analysis at more seeds than the study was planned for."""
    last = max((position for position, look in enumerate(looks) if look.alpha >= _LAST), default=len(looks) - 1)
    return Look(seeds, _FURTHER / 2 ** (len(looks) - 1 - last))


def _early_seeds(max_seeds: int, from_one_seed: bool) -> list[int]:
    """Halves `max_seeds` again and again. Two seeds of both sides decide little, so three come first if they fit."""
    halves = [max_seeds >> halvings for halvings in range(max_seeds.bit_length() - 1, 0, -1)]
    if from_one_seed:
        return halves
    early = [seeds for seeds in halves if seeds >= 3]
    if not early:
        return [2] if max_seeds >= 4 else []
    return early if early[0] <= 4 else [3, *early]
