"""The flags of `run`, `compare` and `tune` that are not settings."""

from pathlib import Path
from typing import Literal, NamedTuple

Overwrite = bool | Literal["changed"]


class Request(NamedTuple):
    out: Path
    overwrite: Overwrite
    jobs: int | None
    engine: str
    dry_run: bool = False
    quiet: bool = False
