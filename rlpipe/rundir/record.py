"""Defines run.json, which says what a run is and how far it has come. Nothing else reads or writes that file."""

import json
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from rlpipe.errors import InputError, dotted
from rlpipe.rundir.files import write_atomically
from rlpipe.system.secrets import redact

FORMAT = 3
OWN_FILE = "(its file)"  # stands among the names of modules for the `file.py` that a setting names
ITS_SOURCE = "'s source"  # ends the name under which an installed package has the digest of its files

# For each setting that names the user's code: the digest of each module that it reaches, or that module's version.
CodeDigests = dict[str, dict[str, str]]


class _Part(BaseModel):
    model_config = ConfigDict(defer_build=True)


class KeptFile(_Part):
    """Describes a copy under `plugins/`. `module` is the name by which the code imports it, if it does."""

    sha256: str
    origin: str | None = None
    module: str | None = None


class InputFile(_Part):
    """Describes a file that the run's code has read. `kept_as` is its copy under `plugins/`, if there is one."""

    sha256: str
    kept_as: Annotated[str, Field(pattern=r"^data/[^/\\]+$")] | None = None


class Behaviour(_Part):
    """Holds what the run's built-in parts gave on made-up play, under the `source` of rlpipe that began the run.

    Values can be compared only if they are of the same `case`.
    """

    case: str
    source: str
    values: dict[str, float]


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
        files: The copies of the user's code, by their paths under `plugins/`.
        defaults: The settings that have their default values, by dotted key. A record that lacks one has that value.
        inputs: The files that the code has read, by their paths.
        variables: A short digest of each environment variable that it has read.
        unseen_inputs: Why it may have read more. Such a run is never reused.
        overwritten: Whether it was started with `--overwrite`. Its variant then takes no run from elsewhere.
        warmup_steps: The steps of random play before training, which is none if no stage has statistics.
        follows_budget: Whether its `steps` have shaped its training, as they do through a schedule.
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
    observations: list[str] = Field(default_factory=list)
    code: CodeDigests = Field(default_factory=dict)
    files: dict[str, KeptFile] = Field(default_factory=dict)
    defaults: list[str] = Field(default_factory=list)
    inputs: dict[str, InputFile] = Field(default_factory=dict)
    variables: dict[str, str] = Field(default_factory=dict)
    unseen_inputs: str | None = None
    init_from: WarmStart | None = None
    budgets: list[Budget] = Field(default_factory=list)

    warmup_steps: int | None = None
    follows_budget: bool = False
    behaviour: Behaviour | None = None
    idle_stages: list[int] = Field(default_factory=list)
    warnings: list[str] = Field(default_factory=list)
    checkpoint_step: int = 0
    weights: dict[int, str] = Field(default_factory=dict)
    rows: dict[str, int] | None = None

    threads: int | None = None
    copied_from: str | None = None
    overwritten: bool = False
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

    @property
    def copies(self) -> list[str]:
        """Returns the paths under `plugins/` of all that the folder keeps of the user's files."""
        return [*self.files, *(file.kept_as for file in self.inputs.values() if file.kept_as)]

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
        messages = {"error": self.error and redact(self.error), "warnings": list(map(redact, self.warnings))}
        text = json.dumps(self.model_dump() | messages, indent=2, ensure_ascii=False) + "\n"
        write_atomically(path, text.encode(errors="backslashreplace"))


def require_known_format(path: Path, number: int) -> None:
    if number > FORMAT:
        raise InputError(f"{path} has format {number}, but this rlpipe reads up to {FORMAT}. Upgrade rlpipe.")
