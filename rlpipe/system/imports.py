"""Imports one fixed version of the user's code, whatever its files hold by now.

A process may need several versions of one module: today's for a new run, and an older one for a loaded agent. So each
version's modules stand in `sys.modules` only while that version is in use.
"""

import hashlib
import importlib.abc
import importlib.util
import re
import sys
import threading
import warnings
import weakref
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from importlib.machinery import ModuleSpec
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple

from rlpipe.system.inputs import Inputs, Watch, may_keep_what_it_read
from rlpipe.system.stale_modules import holds_source


class SourceFile(NamedTuple):
    """Describes a file of the user's code.

    Attributes:
        path: Where `source` was read, which may be a run's folder.
        origin: Where the user wrote it. This becomes `__file__`, so that data files beside it are found.
    """

    source: bytes
    path: Path
    origin: Path


@dataclass
class _Loaded:
    """Holds what running one version of the code has made, and what it has read, which its variables may hold."""

    modules: dict[str, ModuleType] = field(default_factory=dict)
    environments: dict[str, Any] = field(default_factory=dict)
    inputs: Inputs = field(default_factory=Inputs)


# Each version runs once in a process, and again only when something that it has read has changed.
_LOADED: dict[tuple[object, ...], list[_Loaded]] = {}
_CHOSEN: "weakref.WeakKeyDictionary[UserCode, dict[tuple[object, ...], int]]" = weakref.WeakKeyDictionary()
_IN_USE: list[tuple["UserCode", str]] = []  # innermost last, each with a name for that version
_ONE_THREAD = threading.RLock()


class UserCode(importlib.abc.MetaPathFinder, importlib.abc.Loader):
    """Holds one version of the user's code.

    Attributes:
        files: Each `file.py` that the settings name, by its path there.
        modules: Each module that the settings name or that the code imports, by its dotted name.
        watch: Says whose reads of files and variables are noted.
        inputs: What this version has read so far in this process, once it has been in use.
    """

    def __init__(
        self, files: Mapping[Path, SourceFile], modules: Mapping[str, SourceFile], watch: Watch | None = None
    ) -> None:
        self.files, self.modules = dict(files), dict(modules)
        self.watch = watch or Watch()
        self.inputs = Inputs()
        self._names = {name.rsplit(".", cut)[0] for name in modules for cut in range(name.count(".") + 1)}
        contents = [("", file.origin, file.source) for file in files.values()]
        contents += [(name, file.origin, file.source) for name, file in modules.items()]
        self._digest = hashlib.sha256(repr(sorted(contents)).encode()).hexdigest()
        self._installed = tuple(sorted(set(self.watch.code) - {str(origin) for _, origin, _ in contents}))

    @contextmanager
    def in_use(self, *, share: bool = False) -> Iterator[None]:
        """Makes every import of these modules in the block give this version.

        With `share`, the modules that the process has imported itself are used, as long as they are this version.
        """
        if not self.files and not self.modules and not self.watch.code:
            yield
            return
        with _ONE_THREAD:
            if _IN_USE and _IN_USE[-1][0] is self:
                yield
                return
            shared = self._shared_modules() if share else {}
            specs = sorted((name, id(module.__spec__)) for name, module in shared.items())
            version = (self._digest, self._installed, *specs)
            number = self._choose_loaded(version, shared)
            loaded = _LOADED[version][number]
            self.inputs = loaded.inputs
            _IN_USE.append((self, repr((version, number))))
            try:
                with (
                    self._modules_swapped(loaded, shared),
                    _environments_swapped(loaded),
                    self.watch.recording(loaded.inputs),
                ):
                    yield
            finally:
                _IN_USE.pop()

    def find_spec(self, fullname: str, path: object = None, target: object = None) -> ModuleSpec | None:
        if fullname not in self._names:
            return None
        if fullname in self.modules:
            origin = self.modules[fullname].origin
            folders = [str(origin.parent)] if origin.name == "__init__.py" else None
            return importlib.util.spec_from_file_location(
                fullname, origin, loader=self, submodule_search_locations=folders
            )
        # A folder without an __init__.py.
        name, file = next(item for item in self.modules.items() if item[0].startswith(f"{fullname}."))
        depth = name.count(".") - fullname.count(".") + (file.origin.name == "__init__.py")
        spec = ModuleSpec(fullname, None, is_package=True)
        spec.submodule_search_locations = [str(file.origin.parents[depth - 1])]
        return spec

    def exec_module(self, module: ModuleType) -> None:
        _execute(self.modules[module.__name__], module)

    def _choose_loaded(self, version: tuple[object, ...], shared: Mapping[str, ModuleType]) -> int:
        """Returns which of the times that this version has run to go on with. It keeps to its first choice."""
        chosen = _CHOSEN.setdefault(self, {})
        if version in chosen:
            return chosen[version]
        times = _LOADED.setdefault(version, [])
        fitting = (number for number, loaded in enumerate(times) if self.watch.finds_the_same(loaded.inputs))
        chosen[version] = next(fitting, len(times))
        if chosen[version] == len(times):
            # Modules that the process has imported itself cannot be run again.
            is_stale = bool(times and (shared or self._installed))
            sources = [self.modules[name].source for name in shared.keys() & self.modules.keys()]
            inputs = Inputs()
            if is_stale or may_keep_what_it_read(sources):
                inputs.unseen = "it may keep what it read when this process imported it"
            times.append(_Loaded(inputs=inputs))
        return chosen[version]

    def _shared_modules(self) -> dict[str, ModuleType]:
        """Returns all or none, since a module that the process has imported refers to the others that it has."""
        imported = {name: sys.modules[name] for name in self._names if name in sys.modules}
        for name in imported.keys() & self.modules.keys():
            if not holds_source(imported[name], self.modules[name].origin, self.modules[name].source):
                return {}
        return imported

    @contextmanager
    def _modules_swapped(self, loaded: _Loaded, shared: Mapping[str, ModuleType]) -> Iterator[None]:
        # A shared package keeps the submodules that are imported into it, so those are never swapped.
        packages = {name.partition(".")[0] for name in shared}
        swapped = [name for name in self._names if name.partition(".")[0] not in packages]
        displaced = {name: sys.modules.pop(name) for name in swapped if name in sys.modules}
        sys.modules.update(loaded.modules)
        sys.meta_path.insert(0, self)
        try:
            yield
        finally:
            sys.meta_path.remove(self)
            loaded.modules = {name: sys.modules.pop(name) for name in swapped if name in sys.modules}
            sys.modules.update(displaced)


def code_in_use() -> UserCode:
    return _IN_USE[-1][0] if _IN_USE else UserCode({}, {})


def import_file(path: Path) -> ModuleType:
    """Runs a `file.py` once for each version of the code, under a name that shadows no module."""
    file = code_in_use().files.get(path) or SourceFile(path.read_bytes(), path, path)
    version = _IN_USE[-1][1] if _IN_USE else ""
    digest = hashlib.sha256(version.encode() + file.source).hexdigest()[:16]
    name = f"rlpipe_plugin_{re.sub(r'[^0-9A-Za-z]', '_', file.origin.stem)}_{digest}"
    if name not in sys.modules:
        module = sys.modules[name] = ModuleType(name)  # dataclasses look their module up while it runs
        module.__file__ = str(file.origin)
        try:
            _execute(file, module)
        except BaseException:
            del sys.modules[name]
            raise
    return sys.modules[name]


def _execute(file: SourceFile, module: ModuleType) -> None:
    warnings.filterwarnings("ignore", ".*Overriding environment")  # Gymnasium's, when a second version registers an id
    exec(compile(file.source, str(file.path), "exec", dont_inherit=True), vars(module))


@contextmanager
def _environments_swapped(loaded: _Loaded) -> Iterator[None]:
    """Gives the block this version's environments.

    Gymnasium has one registry, in which two versions of the code would give one id two meanings.
    """
    from gymnasium import registry

    before = dict(registry)
    registry.update(loaded.environments)
    try:
        yield
    finally:
        loaded.environments |= {name: spec for name, spec in registry.items() if before.get(name) is not spec}
        registry.update(before)
