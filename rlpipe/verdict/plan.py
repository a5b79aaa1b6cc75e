"""Defines a study's plan: the question that it asks, and the runs that each analysis takes."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from rlpipe.verdict.looks import Look

MARGIN = 0.1
FEWEST_BASELINE_RUNS = 2  # on each game, or there is no telling how much runs differ

Seed = int | str
Scores = Mapping[str, Mapping[str, Mapping[Seed, float]]]  # by variant, then by game, then by seed


class RunKey(NamedTuple):
    variant: str
    game: str
    seed: Seed


@dataclass(frozen=True)
class Arm:
    """Is one variant in a plan, with the games that it plays and the steps that it trains for."""

    name: str
    games: tuple[str, ...]
    steps: int | None = None


@dataclass(frozen=True)
class Plan:
    """Says how some variants are judged against a baseline. A verdict follows from this and the scores alone.

    Attributes:
        score: The name of the score, which means nothing to this package.
        margin: The smallest relative change that matters, as a fraction.
        seeds: Those of the variants, in the order of the interim analyses.
        looks: Without any, there is one analysis of all the scores that are given.
        known: For each game, the seeds of the baseline's runs that were finished beforehand. Every analysis takes all.
        stored: The name of the table that has some of those runs, if they came with rlpipe.
        rivals: The variants of other plans that share the chance of a false verdict with these.
        named: Whether the user chose the seeds.
    """

    baseline: Arm
    variants: tuple[Arm, ...]
    score: str = "train"
    margin: float = MARGIN
    seeds: tuple[int, ...] = ()
    looks: tuple[Look, ...] = ()
    known: dict[str, tuple[int, ...]] = field(default_factory=dict)
    stored: str | None = None
    rivals: tuple[str, ...] = ()
    named: bool = False

    @property
    def comparisons(self) -> int:
        """Returns how many variants share the chance of a false verdict."""
        return len({*(arm.name for arm in self.variants), *self.rivals})

    def arm(self, variant: str) -> Arm:
        return next(arm for arm in (self.baseline, *self.variants) if arm.name == variant)

    def shared_games(self, variant: str) -> list[str]:
        return sorted(set(self.arm(variant).games) & set(self.baseline.games))

    def runs(self, variant: str, seeds: int) -> list[RunKey]:
        """Returns the baseline's and the variant's runs that the analysis of its first `seeds` seeds takes."""
        games = self.shared_games(variant)
        theirs = [RunKey(self.baseline.name, game, seed) for game in games for seed in self.baseline_seeds(game, seeds)]
        ours = [RunKey(variant, game, seed) for seed in self.seeds[:seeds] for game in games]
        return [*theirs, *ours]

    def baseline_seeds(self, game: str, seeds: int) -> list[int]:
        """Returns the baseline's known seeds, and as many of the plan's own as bring it level with a variant."""
        known = self.known.get(game, ())
        lacking = max(0, max(seeds, FEWEST_BASELINE_RUNS) - len(known))
        return [*known, *[seed for seed in self.seeds if seed not in known][:lacking]]

    def differences(self, other: "Plan") -> list[str]:
        """Names the terms in which another plan asks another question. The variants and seeds are not among them."""
        same = {
            "the baseline": self.baseline.name == other.baseline.name and bool(self.stored) == bool(other.stored),
            "the games": self.baseline.games == other.baseline.games,
            "the steps": self.baseline.steps == other.baseline.steps,
            "the score": self.score == other.score,
            "the margin": self.margin == other.margin,
        }
        return [term for term, is_same in same.items() if not is_same]
