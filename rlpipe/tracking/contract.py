"""What a logger is."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any


class Logger:
    """Is told of a run as it trains. The constructor takes its YAML options, and is also called to check them.

    The methods are called on the first rank only, from a background thread of the logger's own.
    """

    def start(self, config: dict[str, Any], folder: Path, step: int) -> None:
        """`step` is 0, or that of the checkpoint from which the run goes on. The steps since then will come again."""

    def log(self, step: int, metrics: dict[str, float]) -> None:
        """Gets an update's metrics, or a game's `score` and `length`, or an evaluation's `eval_score`."""

    def close(self) -> None:
        """The run has finished, failed or been interrupted."""


def flattened(config: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in config.items():
        if isinstance(value, Mapping):
            yield from flattened(value, f"{prefix}{key}.")
        elif value is not None:
            yield f"{prefix}{key}", value
