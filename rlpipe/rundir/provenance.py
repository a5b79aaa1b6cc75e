"""Records what a run was made with, for its run.json."""

import platform
import subprocess
from datetime import UTC, datetime
from importlib.metadata import version
from pathlib import Path
from typing import Any

from rlpipe.rundir.folder import RunFolder
from rlpipe.rundir.record import Machine
from rlpipe.system import machine

_LIBRARIES = ("rlpipe", "torch", "ale-py", "gymnasium", "numpy")


def record_machine(folder: RunFolder, step: int, used: dict[str, Any]) -> list[str]:
    """Records versions and hardware at the start, and under `moves` whenever they differ on resuming at `step`.

    Returns the names of what differs.
    """
    versions = {"python": platform.python_version()} | {name: version(name) for name in _LIBRARIES}
    hardware = {"processor": machine.processor_name()} | used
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


def git_commit(folder: Path) -> str | None:
    """Returns the commit of the checkout that `folder` is in, with `-dirty` if tracked files differ from it."""
    command = ["git", "describe", "--always", "--dirty", "--abbrev=40", "--exclude=*"]
    try:
        return subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=10).stdout.strip() or None
    except (OSError, subprocess.TimeoutExpired):
        return None
