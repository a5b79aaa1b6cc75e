"""Writes into a folder that may hold the user's own files. rlpipe replaces or deletes only what it wrote itself."""

import hashlib
import itertools
import json
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

from rlpipe.errors import warn
from rlpipe.rundir.files import write_atomically

LEDGER = ".rlpipe-files.json"


class Outputs:
    """Keeps a folder's ledger of the files that rlpipe wrote there. A file that has been edited since is the user's."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._digests: dict[str, list[str]] = {}
        with suppress(OSError, ValueError, TypeError):  # without a ledger, every file is the user's
            self._digests = dict(json.loads((folder / LEDGER).read_bytes()))

    def own(self, names: Iterable[str]) -> list[Path]:
        """Returns those of these files that exist, and are as rlpipe wrote them."""
        paths = [self.folder / name for name in names if (self.folder / name).is_file()]
        return [path for path in paths if _digest(path.read_bytes()) in self._digests.get(path.name, ())]

    def is_free(self, name: str, data: bytes | None = None) -> bool:
        """Returns whether writing a file loses nothing. That is also so if it holds the `data` already."""
        path = self.folder / name
        return not path.exists() or bool(self.own([name])) or (path.is_file() and path.read_bytes() == data)

    def claim(self, contents: Mapping[str, bytes]) -> None:
        """Notes what these files are about to hold. What they hold now stays noted, in case writing is cut short."""
        for name, data in contents.items():
            before = [_digest(path.read_bytes()) for path in self.own([name])]
            self._digests[name] = list(dict.fromkeys([*before, _digest(data)]))
        write_atomically(self.folder / LEDGER, json.dumps(self._digests, indent=1, sort_keys=True) + "\n")


@contextmanager
def output_file(named: Path | None, default: Path) -> Iterator[Path]:
    """Yields the file that the user has `named`, or else `default`, with a number if that file is the user's."""
    if named is not None:
        yield named
        return
    outputs = Outputs(default.parent)
    numbered = (default.with_stem(f"{default.stem}-{number}") for number in itertools.count(2))
    path = next(each for each in itertools.chain([default], numbered) if outputs.is_free(each.name))
    if path != default:
        warn(f"{default} is not as rlpipe wrote it, so it stays, and the new one is {path.name}.")
    try:
        yield path
    finally:
        if path.is_file():
            outputs.claim({path.name: path.read_bytes()})


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:16]
