"""Defines a run's results, whichever program made them."""

import os
import re
import unicodedata
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from rlpipe.config.games import FRAME_SKIP, find_game, parse_game
from rlpipe.errors import InputError
from rlpipe.rundir.log import Columns
from rlpipe.rundir.record import RunRecord

TRAINING, EVALUATION = "training episodes", "evaluation episodes"


@dataclass(frozen=True)
class Run:
    """Holds one seed of one variant on one game.

    Attributes:
        episodes: A row per whole episode in the order of `step`, with `score` and whatever else was logged.
        end: The steps that it has trained for.
        budget: The steps that it is meant to train for, where that is known.
        protocol: None where it is unknown, or the game is not Atari's.
        experiment: What tells this run's variant from one of the same name elsewhere.
        averages: Each row of `episodes` is already a mean over episodes, so the last alone is the final score.
        unit: The agent steps that one step of the source was taken for.
        unknown: Which of game, unit, rows and budget the source does not say, so that they are assumed.
        warnings: Sentences that whoever reads its results must see.
        complete: False if its log is known to have lost rows.
        is_mean: It is no run, but a table's mean over runs.
        kind: Whether its scores are of `TRAINING` or of `EVALUATION`, where that is known.
        citation: Of a published score that comes with rlpipe.
        record: The run.json of one of rlpipe's own runs.
    """

    variant: str
    game: str
    seed: int | str
    episodes: Columns
    end: float
    path: Path
    experiment: str
    budget: int | None = None
    protocol: str | None = None
    read_log: Callable[[str], Columns] = lambda name: {}
    frame_skip: float = FRAME_SKIP
    averages: bool = False
    unit: float = 1
    unknown: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()
    complete: bool = True
    is_mean: bool = False
    kind: str | None = None
    citation: str = ""
    record: RunRecord | None = None

    @property
    def name(self) -> str:
        return f"{self.variant}/{self.game}/seed-{self.seed}"

    @property
    def is_atari(self) -> bool:
        return find_game(self.game) is not None

    @property
    def is_summary(self) -> bool:
        """Returns whether it is one row of a table, such as a paper's final score, and not a log of episodes."""
        return self.episodes.keys() == {"step", "score"} and len(self.episodes["step"]) == 1

    @property
    def has_diverged(self) -> bool:
        return self.record is not None and self.record.has_diverged

    def table(self, name: str) -> Columns:
        """Returns the table `episodes`, `metrics` or `evaluations`.

        Most other programs' results have only the first.
        """
        return self.episodes if name == "episodes" else self.read_log(name)


class Name(NamedTuple):
    """Holds what the name of another program's run tells. `env_id` may be any text."""

    variant: str
    env_id: str
    seed: int | str
    experiment: str

    @classmethod
    def of_folder(cls, folder: Path) -> "Name":
        """Reads CleanRL's ENV-ID__VARIANT__SEED__TIME, or else the RL Zoo's VARIANT/ENV-ID_SEED."""
        folder = Path(os.path.normpath(folder.absolute()))
        stem, seed = re.split(r"[_-](?=\d{1,18}$)|$", folder.name, maxsplit=1)
        zoo = cls(folder.parent.name, stem, int(seed) if seed else folder.name, folder.parent.parent.name)
        return cls.of_cleanrl(folder.name, folder.parent.name) or zoo

    @classmethod
    def of_cleanrl(cls, name: str, experiment: str) -> "Name | None":
        found = re.fullmatch(r"(.+?)__(.+)__(\d{1,18})__\d+", name)
        return cls(found[2], found[1], int(found[3]), experiment) if found else None


def foreign_run(path: Path, name: Name, episodes: Columns, unknown: tuple[str, ...], **more: Any) -> Run:
    """Makes a run from at least one row of another program, in any order, and with steps in the source's own unit."""
    order = np.argsort(episodes["step"], kind="stable")
    episodes = {column: values[order] for column, values in episodes.items()}
    run = Run(name.variant, "", name.seed, episodes, episodes["step"][-1], path, name.experiment, unknown=unknown)
    return replace(in_unit(on_game(run, name.env_id), more.pop("unit", 1)), **more)


def near_twin(variants: Iterable[str]) -> tuple[str, str] | None:
    """Returns a name that a slip of the hand may have made of another, which would split its runs in two, and what to
    say.
    """
    seen: dict[str, str] = {}
    for variant in dict.fromkeys(variants):
        plain = "".join(unicodedata.normalize("NFKC", variant).casefold().rstrip(".").split())
        if (other := seen.setdefault(plain, variant)) != variant:
            return variant, f'are "{variant}" and "{other}" one variant? Spell them alike, or name them further apart.'
    return None


def on_game(run: Run, name: str) -> Run:
    try:
        protocol = parse_game(name)[1]
    except InputError:
        protocol = None
    return replace(run, game=find_game(name) or name, protocol=protocol)


def in_unit(run: Run, unit: float) -> Run:
    factor = unit / run.unit
    episodes = {
        name: values * factor if name in ("step", "length") else values for name, values in run.episodes.items()
    }
    return replace(run, episodes=episodes, end=run.end * factor, unit=unit)
