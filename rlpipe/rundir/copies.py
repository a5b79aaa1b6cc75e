"""Names and writes the copies of the user's code that a folder keeps."""

import hashlib
from pathlib import Path

from rlpipe.rundir.code import RunCode
from rlpipe.rundir.files import write_atomically
from rlpipe.rundir.record import KeptFile
from rlpipe.system.imports import SourceFile


class CodeCopies:
    """Gathers files under the paths that their copies get."""

    def __init__(self) -> None:
        self._files: dict[str, SourceFile] = {}
        self._modules: dict[str, str] = {}

    def add_modules(self, code: RunCode) -> None:
        for module, file in code.modules.items():
            name = module.replace(".", "/") + ("/__init__.py" if file.path.name == "__init__.py" else ".py")
            self._files.setdefault(name, file)
            self._modules[name] = module

    def add_file(self, code: RunCode, path: str) -> str:
        """Adds a `file.py` that the settings name, and returns the name of its copy."""
        file = code.files[Path(path)]
        name = Path(path).name
        while self._files.setdefault(name, file) != file:  # another file has that name
            name = f"{len(self._files)}_{name}"
        return name

    def describe(self) -> dict[str, KeptFile]:
        return {
            name: KeptFile(
                sha256=hashlib.sha256(file.source).hexdigest(), origin=str(file.origin), module=self._modules.get(name)
            )
            for name, file in self._files.items()
        }

    def write(self, folder: Path) -> None:
        for name, file in self._files.items():
            write_atomically(folder / name, file.source)
