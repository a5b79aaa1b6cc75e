"""Defines a run's results, whichever program made them."""

import functools
import os
import re
import unicodedata
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from rlpipe.config.games import FRAME_SKIP, find_game, parse_game
from rlpipe.errors import InputError
from rlpipe.rundir.log import Columns
from rlpipe.rundir.record import RunRecord
from rlpipe.sources.names import Name
from rlpipe.sources.order import in_order

TRAINING, EVALUATION = "training episodes", "evaluation episodes"


def _no_log(name: str) -> Columns:
    return {}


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
        environments: How many played its episodes side by side, where a log of another program tells.
        unknown: Which of game, unit, rows, budget and scale the source does not say, so that they are assumed.
        assumed: What else was taken for granted in reading it.
        warnings: Sentences that whoever reads its results must see.
        complete: False if its log is known to have lost rows.
        is_mean: It is no run, but a table's mean over runs.
        kind: Whether its scores are of `TRAINING` or of `EVALUATION`, where that is known.
        citation: Of a published score that comes with rlpipe.
        record: The run.json of one of rlpipe's own runs.
        is_in_table: It has no folder, but is a row in a table of stored runs.
        is_stored: That table is a stored baseline, which came with rlpipe.
        scales: For a run in a table, the size of its observations and rewards, since it lacks its full metrics.
        eval_entries: For a run in a table, what its eval.json had.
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
    read_log: Callable[[str], Columns] = _no_log
    frame_skip: float = FRAME_SKIP
    averages: bool = False
    unit: float = 1
    environments: int = 1
    unknown: tuple[str, ...] = ()
    assumed: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()
    complete: bool = True
    is_mean: bool = False
    kind: str | None = None
    citation: str = ""
    record: RunRecord | None = None
    is_in_table: bool = False
    is_stored: bool = False
    scales: dict[str, float] = field(default_factory=dict)
    eval_entries: list[dict[str, Any]] = field(default_factory=list)

    @property
    def name(self) -> str:
        return f"{self.variant}/{self.game}/seed-{self.seed}"

    @property
    def is_atari(self) -> bool:
        return find_game(self.game) == self.game

    @property
    def is_summary(self) -> bool:
        """Returns whether it is one row of a table, such as a paper's final score, and not a log of episodes."""
        return self.episodes.keys() == {"step", "score"} and len(self.episodes["step"]) == 1

    @functools.cached_property
    def home(self) -> Path | None:
        """Returns the folder of its experiment, if it is one of rlpipe's own runs and lies in one."""
        path = Path(os.path.abspath(self.path))  # noqa: PTH100 - a linked run belongs where its link is
        if self.is_in_table:
            return path.parent
        return path.parents[2] if self.record and path.name.startswith("seed-") and len(path.parents) > 2 else None

    @property
    def is_finished(self) -> bool:
        return self.record is not None and self.record.state == "finished"

    @property
    def has_diverged(self) -> bool:
        return self.record is not None and self.record.has_diverged

    def table(self, name: str) -> Columns:
        """Returns the table `episodes`, `metrics` or `evaluations`.

        Most other programs' results have only the first.
        """
        return self.episodes if name == "episodes" else self.read_log(name)


def foreign_run(path: Path, name: Name, episodes: Columns, unknown: tuple[str, ...], **more: Any) -> Run:
    """Makes a run from at least one row of another program, in any order, and with steps in the source's own unit."""
    order = np.argsort(episodes["step"], kind="stable")
    episodes = {column: values[order] for column, values in episodes.items()}
    run = Run(name.variant, "", name.seed, episodes, episodes["step"][-1], path, name.experiment, unknown=unknown)
    return replace(in_unit(on_game(run, name.env_id), more.pop("unit", 1)), assumed=name.assumed, **more)


def logged_run(path: Path, name: Name, episodes: Columns, unknown: tuple[str, ...], **more: Any) -> Run:
    """Makes a run from rows in the order in which they were logged, whose step counter may go back."""
    rows, steps, assumed = in_order(episodes["step"], episodes["score"])
    episodes = {column: values[rows] for column, values in episodes.items()} | {"step": steps}
    return foreign_run(path, name._replace(assumed=(*name.assumed, *assumed)), episodes, unknown, **more)


def final_run(path: Path, name: Name, score: float, is_mean: bool) -> Run:
    """Makes a run of which only the final score is known, or a table's mean over runs."""
    columns = {"step": np.zeros(1), "score": np.array([score])}
    return foreign_run(path, name, columns, ("budget", "scale"), averages=True, is_mean=is_mean)


def find_misspelt_variant(variants: Iterable[str]) -> tuple[str, str] | None:
    """Returns a name that differs from another only in case or spaces, and what to say of it.

    Such a slip would split a variant's runs in two.
    """
    seen: dict[str, str] = {}
    for variant in dict.fromkeys(variants):
        plain = "".join(unicodedata.normalize("NFKC", variant).casefold().rstrip(".").split())
        if (other := seen.setdefault(plain, variant)) != variant:
            return variant, f'are "{variant}" and "{other}" one variant? Spell them alike, or name them further apart.'
    return None


def on_game(run: Run, name: str) -> Run:
    """Returns the run on the game that an id or a name stands for, under the protocol that it implies."""
    name = re.sub(r"(?i)^ale[-_]", "ALE/", name)  # as the id is written in a folder's name
    version = re.search(r"-v(\d+)$", name)
    if not (game := find_game(name)) or (version and version[1] not in ("0", "4", "5")):
        return replace(run, game=name, protocol=None)
    protocol = None
    # EnvPool has ids such as Pong-v5 too, and no sticky actions by default.
    if "ale/" in name.lower() or not name.endswith("-v5"):
        with suppress(InputError):
            protocol = parse_game(name)[1]
    return replace(run, game=game, protocol=protocol)


def in_unit(run: Run, unit: float) -> Run:
    factor = unit / run.unit
    episodes = {
        name: values * factor if name in ("step", "length") else values for name, values in run.episodes.items()
    }
    return replace(run, episodes=episodes, end=run.end * factor, unit=unit)
