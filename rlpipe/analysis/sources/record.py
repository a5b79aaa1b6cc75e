"""A run's results, whichever program made them."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from rlpipe.config.games import FRAME_SKIP, find_game

Columns = dict[str, np.ndarray]


@dataclass(frozen=True)
class Run:
    """One seed of one variant on one game.

    Attributes:
        games: A row per whole game in the order of `step`, with `score` and whatever else was logged.
        end: The steps that it has trained for.
        budget: The steps that it is meant to train for, where that is known.
        protocol: None where it is unknown, or the game is not Atari's.
        experiment: What tells this run's variant from one of the same name elsewhere.
    """

    variant: str
    game: str
    seed: int | str
    games: Columns
    end: float
    path: Path
    experiment: str
    budget: int | None = None
    protocol: str | None = None
    read_log: Callable[[str], Columns] = lambda name: {}
    frame_skip: int = FRAME_SKIP

    @property
    def name(self) -> str:
        return f"{self.variant}/{self.game}/seed-{self.seed}"

    @property
    def is_atari(self) -> bool:
        return find_game(self.game) is not None

    @property
    def is_summary(self) -> bool:
        """Whether it is one row of a table, such as a paper's final score, and not a log of games."""
        return self.games.keys() == {"step", "score"} and len(self.games["step"]) == 1

    def table(self, name: str) -> Columns:
        """`episodes`, `metrics` or `evaluations`. Other programs' results have only the first."""
        return self.games if name == "episodes" else self.read_log(name)
