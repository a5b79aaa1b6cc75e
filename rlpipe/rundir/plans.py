"""Reads and writes an experiment's compare.json, which holds its plans."""

import json
from collections.abc import Iterator
from pathlib import Path

from pydantic import TypeAdapter, ValidationError

from rlpipe.errors import InputError, dotted
from rlpipe.rundir.files import write_atomically
from rlpipe.rundir.folder import RunFolder
from rlpipe.rundir.migrate import migrate_plans
from rlpipe.rundir.record import FORMAT, require_known_format
from rlpipe.verdict.history import History

FILE = "compare.json"

_HISTORY = TypeAdapter(History)


def read_history(experiment: Path) -> History:
    """Returns an empty history if the experiment's folder has no such file."""
    path = experiment / FILE
    try:
        values = json.loads(path.read_bytes())
        require_known_format(path, int(values.get("format", 2)))
        records = (folder.read_record() for folder in _run_folders(experiment))
        history = _HISTORY.validate_python(migrate_plans(values, records))
        for variant in history.current:
            history.entry(variant).plan.arm(variant)
        return history
    except (FileNotFoundError, NotADirectoryError):
        return History()
    except InputError:
        raise
    except ValidationError as error:
        cause = f"{dotted(error.errors()[0]['loc'])}: {error.errors()[0]['msg']}"
    except (OSError, ValueError, LookupError, TypeError, AttributeError, StopIteration) as error:
        cause = repr(error)
    raise InputError(f"{path} is damaged ({cause}). Restore it from a backup.")


def write_history(experiment: Path, history: History) -> None:
    if history != read_history(experiment):
        values = {"format": FORMAT} | _HISTORY.dump_python(history, mode="json")
        write_atomically(experiment / FILE, json.dumps(values, indent=1) + "\n")


def _run_folders(experiment: Path) -> Iterator[RunFolder]:
    """Only a migration asks for these."""
    yield from RunFolder.find_all(experiment)
