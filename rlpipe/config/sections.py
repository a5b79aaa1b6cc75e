"""Defines `tune`, `compare` and `description`, which concern a whole experiment and not one run."""

from collections.abc import Sequence
from typing import Annotated, Any, Literal, Self

from pydantic import Field, model_validator

from rlpipe.config.commands import Margin, ScoreName
from rlpipe.config.document import Node
from rlpipe.config.validation import Count, Natural, Settings, validate
from rlpipe.errors import InputError

_FIXED = ("seed", "steps", "name", "variant", "variants", "sweep", "extends", "tune", "compare", "env.game", "env.id")


class Range(Settings):
    """Spans the values from `low` to `high`. They are whole numbers if both ends are written as such."""

    low: int | float
    high: int | float
    log: bool = False

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.low >= self.high or (self.log and self.low <= 0):
            raise InputError("low must be less than high, and with log, above 0.")
        return self


class Tuning(Settings):
    trials: Annotated[int, Field(ge=1, le=10_000)] = 20
    seeds: Annotated[list[Natural], Field(min_length=1)] = Field(default_factory=lambda: [101, 102])
    steps: Count | None = None
    last: Count | None = None
    batch: Count = 4
    prune: bool = True
    space: dict[str, Any] = Field(default_factory=dict)


def read_tuning(root: Node) -> Tuning | None:
    """Reads the `tune` section. In its `space`, each key has a `Range` or a list of choices."""
    if (section := root.get("tune")) is None or section.value is None:
        return None
    tuning = validate(Tuning, section.plain(), ("tune",))
    tuning.seeds = list(dict.fromkeys(tuning.seeds))
    tuning.space = {key: values for key, values in tuning.space.items() if values is not None}
    for key, values in tuning.space.items():
        place = ("tune", "space", key)
        if key in _FIXED:
            raise InputError(f"{key} cannot be tuned.", place)
        if isinstance(values, dict) and values.keys() & {"low", "high"}:
            tuning.space[key] = validate(Range, values, place)
        elif not isinstance(values, list) or not values:
            forms = "{low: 1e-4, high: 1e-2, log: true}, or a list of choices"
            raise InputError(f"tune.space.{key} must be a range such as {forms}. Write its key with dots.", place)
    return tuning


class CompareConfig(Settings):
    baseline: str | None = None
    max_seeds: Annotated[int, Field(ge=1, le=1000)] = 10
    margin: Margin = "10%"
    score: ScoreName = "train"
    stored_baseline: Literal["screen", "confirm"] | None = None


def read_compare(root: Node) -> CompareConfig:
    section = root.get("compare")
    values: Any = {} if section is None or section.value is None else section.plain()
    if (baseline := root.get("compare", "baseline")) and baseline.is_scalar and baseline.value is not None:
        values["baseline"] = baseline.text  # a name stays as it was written: 007 is not 7
    return validate(CompareConfig, values, ("compare",))


def read_description(root: Node) -> str:
    description = root.get("description")
    if description is None or description.value is None:
        return ""
    if not description.is_scalar:
        raise InputError("description is free text. Put it in quotes.", ("description",))
    return description.text.strip()


def default_baseline(variants: Sequence[str]) -> str:
    """Returns the variant named `baseline`, also as the first point of a sweep, or else the first."""
    named = (variant for variant in variants if variant.partition(",")[0] == "baseline")
    return "baseline" if "baseline" in variants else next(named, variants[0])
