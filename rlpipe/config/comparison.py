"""The `compare` section."""

from collections.abc import Sequence
from typing import Annotated, Any, Literal

from pydantic import Field

from rlpipe.config.document import Node
from rlpipe.config.validation import NonNegative, Settings, validate

MARGIN = 0.05


class CompareConfig(Settings):
    baseline: str | None = None
    max_seeds: Annotated[int, Field(ge=2, le=1000)] = 10
    margin: NonNegative = MARGIN
    score: Literal["train", "eval", "auc"] = "train"


def read_compare(root: Node) -> CompareConfig:
    section = root.get("compare")
    values: Any = {} if section is None or section.value is None else section.plain()
    if (baseline := root.get("compare", "baseline")) and baseline.is_scalar and baseline.value is not None:
        values["baseline"] = baseline.text  # a name stays as it was written: 007 is not 7
    return validate(CompareConfig, values, ("compare",))


def default_baseline(variants: Sequence[str]) -> str:
    """Returns the variant named `baseline`, also as the first point of a sweep, or else the first."""
    named = (variant for variant in variants if variant.partition(",")[0] == "baseline")
    return "baseline" if "baseline" in variants else next(named, variants[0])
