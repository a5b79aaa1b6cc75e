"""Defines run.json, which says what a run is and how far it has come. Nothing else reads or writes that file."""

import json
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from rlpipe.errors import InputError, dotted
from rlpipe.rundir.files import write_atomically

FORMAT = 3
OWN_FILE = "(its file)"  # stands among the names of modules for the `file.py` that a setting names

# For each setting that names the user's code: the digest of each module that it reaches, or that module's version.
CodeDigests = dict[str, dict[str, str]]


class _Part(BaseModel):
    model_config = ConfigDict(defer_build=True)


class KeptFile(_Part):
    """Describes a copy under `plugins/`. `module` is the name by which the code imports it, if it does."""

    sha256: str
    origin: str | None = None
    module: str | None = None


class Budget(_Part):
    """From the step `start` on, the run was to be trained for `steps` in all."""

    start: int
    steps: int


class WarmStart(_Part):
    """Says what `init_from` took.

    Attributes:
        fresh: The layers for which the source had nothing.
        weights: The digest of the source's checkpoint.
        recipe: The digest of the source's identity apart from its seed.
    """

    path: str
    step: int
    fresh: list[str] = Field(default_factory=list)
    weights: str | None = None
    recipe: str | None = None


class Machine(_Part):
    """Says what trained the run from `step` on."""

    step: int = 0
    versions: dict[str, str] = Field(default_factory=dict)
    hardware: dict[str, Any] = Field(default_factory=dict)


class RunRecord(_Part):
    """Holds the contents of run.json.

    Attributes:
        id: Names the run in trackers.
        diverged: Whether it failed on a NaN or an infinity.
        settings: What it is trained with, whatever happens to config.yaml. None if that cannot be told.
        kept_options: The options that hold it to an earlier release's defaults, such as `preprocessors.0.when`.
        files: The copies of the user's code, by their paths under `plugins/`.
        warmup_steps: The steps of random play before training, which is none if no stage has statistics.
        uses_clock: Whether a stage follows the clock, and so the budget, as a schedule does.
        idle_stages: The positions in `preprocessors` of the stages that have changed no value so far.
        warnings: What the checks found, before training and during it.
        weights: The digest of each checkpoint and milestone that it has saved, by its step.
        rows: How many rows each log had at the last checkpoint.
        threads: Its share of the cores when it was queued on this machine, which is what `threads: auto` starts with.
        copied_from: The folder of the same run in another experiment, if it was copied and not trained again.
        moves: The machines after the first.
    """

    format: int = FORMAT
    id: str | None = None
    state: Literal["pending", "running", "interrupted", "failed", "finished"] = "pending"
    error: str | None = None
    diverged: bool = False

    name: str = ""
    variant: str = "default"
    game: str = "unknown"
    seed: int = 0
    protocol: str | None = None
    frame_skip: int | None = None
    steps: int | None = None

    settings: dict[str, Any] | None = None
    kept_options: list[str] = Field(default_factory=list)
    observations: list[str] = Field(default_factory=list)
    code: CodeDigests = Field(default_factory=dict)
    files: dict[str, KeptFile] = Field(default_factory=dict)
    init_from: WarmStart | None = None
    budgets: list[Budget] = Field(default_factory=list)

    warmup_steps: int | None = None
    uses_clock: bool = False
    idle_stages: list[int] = Field(default_factory=list)
    warnings: list[str] = Field(default_factory=list)
    checkpoint_step: int = 0
    weights: dict[int, str] = Field(default_factory=dict)
    rows: dict[str, int] | None = None

    threads: int | None = None
    copied_from: str | None = None
    git_commit: str | None = None
    started: str | None = None
    versions: dict[str, str] = Field(default_factory=dict)
    hardware: dict[str, Any] = Field(default_factory=dict)
    moves: list[Machine] = Field(default_factory=list)

    @property
    def has_diverged(self) -> bool:
        return self.state == "failed" and self.diverged

    @property
    def machines(self) -> list[Machine]:
        return [Machine(versions=self.versions, hardware=self.hardware), *self.moves]

    def budgets_for(self, steps: int) -> list[Budget]:
        """Returns the history of budgets once the run is to go on to `steps`. One that trained nothing is forgotten."""
        history = [budget for budget in self.budgets if budget.start < self.checkpoint_step]
        if history and history[-1].steps == steps:
            return history
        return [*history, Budget(start=self.checkpoint_step, steps=steps)]

    @classmethod
    def read(cls, path: Path) -> Self:
        """Returns an empty record if there is no such file."""
        from rlpipe.rundir.migrate import migrate_record

        try:
            values = json.loads(path.read_bytes())
            require_known_format(path.parent, int(values["format"]))
            return cls.model_validate(migrate_record(values, path.parent))
        except (FileNotFoundError, NotADirectoryError):
            return cls()
        except InputError:
            raise
        except ValidationError as error:
            cause = f"{dotted(error.errors()[0]['loc'])}: {error.errors()[0]['msg']}"
        except (OSError, ValueError, KeyError, TypeError, AttributeError) as error:
            cause = repr(error)
        raise InputError(f"{path} is damaged ({cause}). Restore it, or move the run aside.")

    def write(self, path: Path) -> None:
        text = json.dumps(self.model_dump(), indent=2, ensure_ascii=False) + "\n"
        write_atomically(path, text.encode(errors="backslashreplace"))


def require_known_format(path: Path, number: int) -> None:
    if number > FORMAT:
        raise InputError(f"{path} has format {number}, but this rlpipe reads up to {FORMAT}. Upgrade rlpipe.")
