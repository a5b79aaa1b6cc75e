"""Computes human-normalised scores.

human_scores.csv holds the usual random and human scores of the 57 games (no-op starts, 108,000 frames), as
DeepMind's dqn_zoo lists them.
"""

import csv
import functools
from pathlib import Path
from typing import TypeVar

import numpy as np

from rlpipe.verdict import Reference

Score = TypeVar("Score", float, np.ndarray)


@functools.cache
def reference_scores() -> dict[str, Reference]:
    with Path(__file__).with_name("human_scores.csv").open() as file:
        return {row["game"]: Reference(float(row["random"]), float(row["human"])) for row in csv.DictReader(file)}


def normalize(game: str, score: Score) -> Score:
    """Returns the score on a scale where 0 is random play and 1 is the human tester."""
    random, human = reference_scores()[game]
    return (score - random) / (human - random)
