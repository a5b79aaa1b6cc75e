"""Defines an experiment's folder: what it keeps beside its runs, so that the experiment can go on from there alone."""

import json
from datetime import date
from pathlib import Path
from typing import Self

from pydantic import BaseModel, Field, ValidationError

from rlpipe.errors import InputError
from rlpipe.rundir.files import write_atomically
from rlpipe.rundir.record import FORMAT, KeptFile, require_known_format

EXPERIMENT = "experiment.yaml"
FILES = "experiment.files"


class ExperimentRecord(BaseModel):
    """Holds the contents of experiment.json.

    Attributes:
        began: The day of its first command.
        files: The copies of the user's code, by their paths under `experiment.files`.
        verdicts: Each variant's verdict in a few words, as the last command that trained has left it.
        judged_at: The digest of the runs and plans behind those. They count only while it fits.
    """

    format: int = FORMAT
    description: str = ""
    began: str = Field(default_factory=lambda: date.today().isoformat())
    files: dict[str, KeptFile] = Field(default_factory=dict)
    verdicts: dict[str, str] = Field(default_factory=dict)
    judged_at: str | None = None


class ExperimentFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.experiment = path / EXPERIMENT
        self.record = path / "experiment.json"
        self.files = path / FILES

    @classmethod
    def at(cls, path: Path) -> Self | None:
        """Returns None unless `path` is a folder that keeps its experiment."""
        folder = cls(path)
        return folder if folder.record.is_file() and folder.experiment.is_file() else None

    def read_record(self) -> ExperimentRecord | None:
        try:
            values = json.loads(self.record.read_bytes())
            require_known_format(self.path, int(values["format"]))
            return ExperimentRecord.model_validate(values)
        except (FileNotFoundError, NotADirectoryError):
            return None
        except InputError:
            raise
        except (ValidationError, OSError, ValueError, KeyError, TypeError):
            advice = "Restore it, or delete it and run the experiment's own file again."
            raise InputError(f"{self.record} is damaged. {advice}") from None

    def write_record(self, record: ExperimentRecord) -> None:
        text = json.dumps(record.model_dump(), indent=1, ensure_ascii=False) + "\n"
        write_atomically(self.record, text.encode(errors="backslashreplace"))
