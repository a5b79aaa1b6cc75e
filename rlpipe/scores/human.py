"""Computes human-normalised scores.

human_scores.csv holds the usual random and human scores of the 57 games (no-op starts, 108,000 frames), as
DeepMind's dqn_zoo lists them.
"""

import csv
import functools
import math
from pathlib import Path
from typing import TypeVar

import numpy as np

from rlpipe.verdict import Reference

Score = TypeVar("Score", float, np.ndarray)

# The games in which points can be lost. Those without a plain limit have -inf.
_LOWEST = {"boxing": -100.0, "double_dunk": -24.0, "fishing_derby": -99.0, "pong": -21.0, "surround": -10.0}
_LOWEST |= {"tennis": -24.0} | dict.fromkeys(("ice_hockey", "pitfall", "private_eye", "skiing"), -math.inf)


@functools.cache
def reference_scores() -> dict[str, Reference]:
    with Path(__file__).with_name("human_scores.csv").open() as file:
        return {row["game"]: Reference(float(row["random"]), float(row["human"])) for row in csv.DictReader(file)}


def normalize(game: str, score: Score) -> Score:
    """Returns the score on a scale where 0 is random play and 1 is the human tester."""
    random, human = reference_scores()[game]
    return (score - random) / (human - random)


def lowest_normalized(game: str) -> float:
    """Returns the lowest human-normalised score that the game allows."""
    return normalize(game, _LOWEST.get(game, 0.0))
