"""Records what a run was made with, for its run.json."""

import functools
import hashlib
import importlib
import platform
import subprocess
from datetime import UTC, datetime
from importlib.metadata import version
from pathlib import Path
from typing import Any

from rlpipe import __version__
from rlpipe.rundir.folder import RunFolder
from rlpipe.rundir.record import Machine, RunRecord
from rlpipe.system import machine

SOURCE = "rlpipe's source"

_LIBRARIES = ("torch", "ale-py", "gymnasium", "numpy")


def record_machine(folder: RunFolder, step: int, used: dict[str, Any]) -> list[str]:
    """Records versions and hardware at the start, and under `moves` whenever they differ on resuming at `step`.

    Returns the names of what differs.
    """
    versions, hardware = library_versions(), {"processor": machine.processor_name()} | used
    if step == 0:
        started = datetime.now(UTC).isoformat(timespec="seconds")
        folder.update_record(versions=versions, hardware=hardware, started=started, moves=[])
        return []
    record = folder.read_record()
    last = record.machines[-1].versions | record.machines[-1].hardware
    changed = [name for name, value in (versions | hardware).items() if last.get(name) != value]
    if changed:
        folder.update_record(moves=[*record.moves, Machine(step=step, versions=versions, hardware=hardware)])
    return changed


@functools.cache
def library_versions() -> dict[str, str]:
    """Returns what a run stands on. rlpipe's source has a digest too, since an editable install keeps its version."""
    source = hashlib.sha256()
    for package in ("rlpipe", "rlpipe_preprocessors"):
        for folder in importlib.import_module(package).__path__:
            for file in sorted(Path(folder).rglob("*.py")):
                source.update(file.read_bytes())
    versions = {"python": platform.python_version(), "rlpipe": __version__}
    versions |= {name: version(name) for name in _LIBRARIES}
    return versions | {SOURCE: source.hexdigest()[:12]}


def kept_threads(record: RunRecord) -> int | None:
    """Returns the threads that a begun run goes on with under `threads: auto`, since another number rounds otherwise.

    It is None if the run has no checkpoint, or if this machine could not repeat its rounding anyway.
    """
    last = record.machines[-1].hardware
    if not record.checkpoint_step or last.get("processor") != machine.processor_name():
        return None
    threads: int = last.get("threads", 0)
    return threads if 0 < threads <= machine.usable_cores() else None


def git_commit(folder: Path) -> str | None:
    """Returns the commit of the checkout that `folder` is in, with `-dirty` if tracked files differ from it."""
    command = ["git", "describe", "--always", "--dirty", "--abbrev=40", "--exclude=*"]
    try:
        return subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=10).stdout.strip() or None
    except (OSError, subprocess.TimeoutExpired):
        return None
