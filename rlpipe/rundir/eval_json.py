"""Reads and writes eval.json, which is a list with an entry for each evaluation of a run."""

import json
from pathlib import Path
from typing import Any, NamedTuple

from rlpipe.config.schema import DEFAULT_CONDITION
from rlpipe.config.text import read_text
from rlpipe.errors import InputError, warn
from rlpipe.rundir.files import write_atomically, writing
from rlpipe.rundir.folder import RunFolder
from rlpipe.rundir.migrate import migrate_evaluation
from rlpipe.rundir.table import MAX_BYTES

EvaluationEntry = dict[str, Any]


class EvaluationRequest(NamedTuple):
    """Says what to play for one entry. `checkpoint` is a run's folder or one of its files."""

    checkpoint: Path
    condition: str
    episodes: int
    greedy: bool
    protocol: str | None
    seed: int


def read_scores(folder: RunFolder) -> list[EvaluationEntry]:
    """Returns the entries of a run's eval.json, oldest first."""
    if not folder.scores.exists():
        return []
    try:
        entries = [*json.loads(read_text(folder.scores, MAX_BYTES))]
        if not all(int(entry["step"]) >= 0 and [float(score) for score in entry["scores"]] for entry in entries):
            raise ValueError("an entry has no episodes")
    except (ValueError, TypeError, KeyError, RecursionError) as error:
        raise InputError(f"{folder.scores} is damaged ({error}). Restore it, or run rlpipe eval again.") from None
    record = folder.read_record()
    return [migrate_evaluation(entry, record) for entry in entries]


def add_scores(folder: RunFolder, entry: EvaluationEntry) -> None:
    """Adds an entry to eval.json. If the file is damaged, it is kept under another name."""
    from filelock import FileLock

    with writing(folder.scores), FileLock(folder.path / ".eval.lock"):  # several commands may end at once
        try:
            earlier, keep_as = read_scores(folder), None
        except InputError:
            earlier, keep_as = [], folder.scores.with_suffix(".damaged.json")
            warn(f"{folder.scores} was damaged, and is now {keep_as.name}.")
        entries = [*(each for each in earlier if each != entry), entry]
        write_atomically(folder.scores, "[\n" + ",\n".join(map(json.dumps, entries)) + "\n]\n", keep_as)


def condition_name(name: str, protocol: str | None) -> str:
    """Returns the name that episodes are filed under once `--protocol` has changed their condition."""
    return name if protocol is None else f"{name},protocol={protocol}".removeprefix(f"{DEFAULT_CONDITION},")
