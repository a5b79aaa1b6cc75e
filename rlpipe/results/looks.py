"""Plans when a study looks at its results, and how much of the 5% chance of a false verdict each look may use.

The plan is kept in the experiment's compare.json. A verdict follows from that and from the scores alone, so a command
that was killed, and a report made later, come to the same one.
"""

from collections.abc import Sequence
from pathlib import Path
from typing import Literal, NamedTuple, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from rlpipe.config.sections import MARGIN
from rlpipe.errors import InputError
from rlpipe.rundir.files import write_atomically

ALPHA = 0.05
FILE = "compare.json"

_EARLY = 0.0125  # for all looks before the last
_LAST = 0.0375
_FURTHER = 0.005  # for a look past the planned ones, and half as much for each after it. Their overlap pays for these


class Look(NamedTuple):
    seeds: int
    alpha: float


class Comparison(BaseModel):
    """Holds what an experiment has said of how its variants are to be judged.

    Attributes:
        variants: All those that share the chance of a false verdict.
        seeds, looks: For a study that is collected in rounds, its seeds in their order, and its looks.
    """

    model_config = ConfigDict(defer_build=True)

    baseline: str | None = None
    variants: list[str] = Field(default_factory=list)
    margin: float = MARGIN
    score: Literal["train", "eval", "auc"] = "train"
    seeds: list[int] = Field(default_factory=list)
    looks: list[Look] = Field(default_factory=list)

    @classmethod
    def read(cls, experiment: Path) -> Self:
        """Returns the defaults if the experiment's folder has no such file."""
        try:
            return cls.model_validate_json((experiment / FILE).read_bytes())
        except (FileNotFoundError, NotADirectoryError):
            return cls()
        except (OSError, ValidationError) as error:
            cause = error.errors()[0]["msg"] if isinstance(error, ValidationError) else error.strerror
            raise InputError(f"{experiment / FILE} is damaged ({cause}). Restore it from a backup.") from None

    def write(self, experiment: Path) -> None:
        if self != self.read(experiment):
            write_atomically(experiment / FILE, self.model_dump_json(indent=1) + "\n")


def plan_looks(max_seeds: int, have: int = 0, earlier: Sequence[Look] = ()) -> list[Look]:
    """Returns the looks of a study of up to `max_seeds`, which has so many seeds already.

    Each round about doubles the seeds. Of an `earlier` plan, the looks that the study has reached stay as they were.
    """
    taken = [look for look in earlier if look.seeds <= have]
    max_seeds = max(max_seeds, have)
    if earlier and (earlier[-1].seeds == max_seeds or (taken and taken[-1].seeds == max_seeds)):
        return [look for look in earlier if look.seeds <= max_seeds]
    if any(look.alpha >= _LAST for look in taken):
        return [*taken, further_look(taken, max_seeds)]

    early = [max_seeds >> halvings for halvings in range(max_seeds.bit_length(), 0, -1) if max_seeds >> halvings >= 3]
    if not early or early[0] > 4:
        early.insert(0, 3 if early else 2)
    early = [seeds for seeds in early if have < seeds <= max_seeds / 2]
    if not taken and 3 <= have < max_seeds:
        early.insert(0, have)
    if not early and not taken:
        return [Look(max_seeds, ALPHA)]
    # Few seeds decide little in any case, so their looks get little.
    left, total = _EARLY - sum(look.alpha for look in taken), sum(seeds**2 for seeds in early)
    shares = [Look(seeds, round(left * seeds**2 / total, 6)) for seeds in early if left > 1e-4]
    return [*taken, *shares, Look(max_seeds, _LAST)]


def further_look(looks: Sequence[Look], seeds: int) -> Look:
    """Returns a look at more seeds than the study was planned for."""
    last = max((position for position, look in enumerate(looks) if look.alpha >= _LAST), default=len(looks) - 1)
    return Look(seeds, _FURTHER / 2 ** (len(looks) - 1 - last))
