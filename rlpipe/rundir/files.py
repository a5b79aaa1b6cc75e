"""Writes files so that a crash or a full disk leaves the old one whole."""

import errno
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from rlpipe.errors import RunError


@contextmanager
def writing(path: Path) -> Iterator[None]:
    """Explains whatever keeps the block from writing `path`."""
    try:
        yield
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            advice = "What was saved before is intact: free some space, and it can go on from there."
            raise RunError(f"cannot write {path}: the disk is full ({error.strerror}). {advice}") from None
        raise RunError(f"cannot write {path}: {error.strerror or error}.") from None


def write_atomically(path: Path, data: bytes | memoryview | str, keep_as: Path | None = None) -> None:
    """Afterwards `path` holds `data`, on the disk itself. What it held moves to `keep_as`, if that is given."""
    partial = path.with_name(f".{path.name}.partial")
    with writing(path):
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            with partial.open("wb") as file:
                file.write(data.encode() if isinstance(data, str) else data)
                file.flush()
                os.fsync(file.fileno())
            if keep_as and path.exists():
                path.replace(keep_as)
            partial.replace(path)
        finally:
            with suppress(OSError):
                partial.unlink()
    _sync_folder(path.parent)


def _sync_folder(folder: Path) -> None:
    with suppress(OSError):  # not every system can open or sync a folder
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
