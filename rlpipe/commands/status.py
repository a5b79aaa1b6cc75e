"""Implements `rlpipe status`."""

from pathlib import Path

from rlpipe.errors import InputError
from rlpipe.progress.board import follow
from rlpipe.progress.status import Status, read_status
from rlpipe.rundir.folder import RunFolder


def status(path: Path, watch: bool = False) -> list[Status]:
    """Returns how each run under `path` is getting on. With `watch`, it first shows them live until all have ended."""
    folders = RunFolder.find_all(path)
    if not folders:
        raise InputError(f"{path}: there are no runs here.")
    if watch:
        follow(path)
        folders = RunFolder.find_all(path)
    return [read_status(folder) for folder in folders]
