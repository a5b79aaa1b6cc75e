"""What a run was made with, for its run.json."""

import platform
import subprocess
from datetime import UTC, datetime
from importlib.metadata import version
from pathlib import Path
from typing import Any

from rlpipe.rundir.folder import RunFolder
from rlpipe.system import machine

_LIBRARIES = ("rlpipe", "torch", "ale-py", "gymnasium", "numpy")


def record_machine(folder: RunFolder, step: int, used: dict[str, Any]) -> list[str]:
    """Records versions and hardware at the start, and under `moves` whenever they differ on resuming at `step`.

    Returns the names of what differs.
    """
    now = {
        "versions": {"python": platform.python_version()} | {name: version(name) for name in _LIBRARIES},
        "hardware": {"processor": machine.processor_name()} | used,
    }
    if step == 0:
        folder.update_record(**now, started=datetime.now(UTC).isoformat(timespec="seconds"), moves=[])
        return []
    record = folder.read_record()
    moves = record.get("moves", [])
    last = moves[-1] if moves else record
    changed = [name for part in now for name, value in now[part].items() if last.get(part, {}).get(name) != value]
    if changed:
        folder.update_record(moves=[*moves, {"step": step, **now}])
    return changed


def git_commit(folder: Path) -> str | None:
    """The commit of the checkout that `folder` is in, with `-dirty` if tracked files differ from it."""
    command = ["git", "describe", "--always", "--dirty", "--abbrev=40", "--exclude=*"]
    try:
        return subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=10).stdout.strip() or None
    except (OSError, subprocess.TimeoutExpired):
        return None
