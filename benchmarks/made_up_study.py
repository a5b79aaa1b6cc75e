"""Puts arrays of scores before the verdict, for the benchmarks that resample runs."""

from collections.abc import Sequence

import numpy as np

from rlpipe.verdict import Arm, Look, Plan, Reference
from rlpipe.verdict.judge import take_looks
from rlpipe.verdict.plan import MARGIN, Scores

# Scores are human-normalised.
NORMALIZED = {f"game{number:02}": Reference(random=0, human=1) for number in range(57)}

Games = Sequence[np.ndarray]  # each game's scores, [runs]


def study_of(
    ours: Games,
    theirs: Games,
    looks: Sequence[Look] = (),
    variants: int = 1,
    margin: float = MARGIN,
    known: bool = False,
) -> tuple[Plan, Scores]:
    """Returns a plan for the variant `idea`, with its scores. If the baseline is `known`, each look takes all of it."""
    games = tuple(NORMALIZED)[: len(ours)]
    plan = Plan(
        Arm("baseline", games),
        (Arm("idea", games),),
        margin=margin,
        seeds=tuple(range(len(ours[0]))),
        looks=tuple(looks),
        known=dict.fromkeys(games, tuple(range(len(theirs[0])))) if known else {},
        rivals=tuple(map(str, range(variants - 1))),
    )
    sides = {"idea": ours, "baseline": theirs}
    return plan, {
        name: {game: dict(enumerate(runs)) for game, runs in zip(games, side, strict=True)}
        for name, side in sides.items()
    }


def outcome(ours: Games, theirs: Games, *terms: object, **more: object) -> tuple[str, int]:
    """Returns the verdict, and the idea's seeds at the look that gave it. It takes the arguments of `study_of`."""
    plan, scores = study_of(ours, theirs, *terms, **more)
    analysis, _ = take_looks(plan, "idea", scores, NORMALIZED)
    return analysis.decision.outcome, analysis.look.seeds if analysis.look else len(ours[0])
