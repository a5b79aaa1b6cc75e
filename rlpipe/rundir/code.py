"""Finds all of the user's code that a run imports. None of it is run."""

import hashlib
import importlib
import importlib.metadata
import importlib.util
import json
import os
import re
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple, Self

from rlpipe import plugins
from rlpipe.config.schema import Config
from rlpipe.errors import InputError, dotted
from rlpipe.rundir.fingerprint import meaning_of, words_of
from rlpipe.rundir.folder import RunFolder
from rlpipe.rundir.identity import FREE
from rlpipe.rundir.record import ITS_SOURCE, OWN_FILE, CodeDigests, KeptFile
from rlpipe.system.imports import SourceFile, UserCode
from rlpipe.system.inputs import FileRead, Watch
from rlpipe.system.stale_modules import first_difference

# A run records the versions of the libraries that rlpipe stands on, and may go on under others.
_NOT_THE_USERS = {*sys.stdlib_module_names, *plugins.BUILT_IN, "numpy", "gymnasium", "ale_py", "__main__"}
# These open files in compiled code, which Python does not announce.
_READS_UNSEEN = re.compile(
    rb"\b(imread\w*|VideoCapture|read_image|decode_image|safe_open|safetensors|from_pretrained|InferenceSession"
    rb"|h5py|read_parquet|jit\.load)\b"
)


class RunCode(UserCode):
    """Holds the user's code that one run imports, and what it means."""

    def __init__(
        self,
        files: Mapping[Path, SourceFile],
        modules: Mapping[str, SourceFile],
        digests: CodeDigests,
        watch: Watch,
        unseen: str | None,
    ) -> None:
        super().__init__(files, modules, watch)
        self.digests = digests
        self._unseen = unseen

    @contextmanager
    def in_use(self, *, share: bool = False) -> Iterator[None]:
        with super().in_use(share=share):
            if self._unseen and not self.inputs.unseen:
                self.inputs.unseen = self._unseen
                self.inputs.files |= self._files_named()
            yield

    def files_read(self) -> dict[str, FileRead]:
        """Returns what this version has read, less the files that only another run's options name."""
        return {
            path: file
            for path, file in self.inputs.files.items()
            if not file.by_option or Path(path).name in self.watch.options
        }

    def _files_named(self) -> dict[str, FileRead]:
        """Returns the files that the code or the options name. It is the best guess at what was read unseen."""
        sources = [*self.files.values(), *self.modules.values()]
        texts = [self.watch.options, *(file.source.decode(errors="replace") for file in sources)]
        names = {name for text in texts for name in re.findall(r"""["']([^"'\n]+\.\w+)["']""", text)}
        folders = {Path.cwd(), *(file.origin.parent for file in sources)}
        paths = {os.path.normpath(folder / name) for folder in folders for name in names if not name.endswith(".py")}
        return {path: file._replace(content=None) for path in sorted(paths) if (file := self.watch.read(path))}

    def require_as_imported(self) -> None:
        """Refuses a module that is one thing in this process and another in its file, since either may be meant."""
        for name in self.modules.keys() & sys.modules.keys():
            file = self.modules[name]
            if differing := first_difference(sys.modules[name], file.path, file.source):
                raise InputError(
                    f"{name}.{differing} is not the same in this process as in {file.path}, which is what the run's "
                    f"folder would keep. If the file has changed, call importlib.reload({name}). To vary a value, "
                    "make it an option of the plugin."
                )


class KeptCode(NamedTuple):
    """Describes the copies of the user's files in a `folder`.

    Attributes:
        files: The code, by its path in the folder.
        inputs: The copy of each file that the code has read, by the original's path.
    """

    folder: Path
    files: Mapping[str, KeptFile]
    inputs: Mapping[str, Path]

    @classmethod
    def of(cls, run: RunFolder) -> Self:
        record = run.read_record()
        inputs = {
            original: Path(os.path.abspath(run.plugins / file.kept_as))  # noqa: PTH100
            for original, file in record.inputs.items()
            if file.kept_as and (run.plugins / file.kept_as).is_file()
        }
        return cls(run.plugins, record.files, inputs)


class CodeReader:
    """Reads each file once, so that one command runs one version of the code whatever is saved meanwhile.

    It takes the copies that a run's or an experiment's folder has `kept` before any other file.
    """

    def __init__(self, kept: RunFolder | KeptCode | None = None) -> None:
        importlib.invalidate_caches()
        if isinstance(kept, RunFolder):
            kept = KeptCode.of(kept)
        self._copies = kept.folder.absolute() if kept else None
        self._origins: dict[Path, Path] = {}
        self._kept: dict[str, Path] = {}
        self._files: dict[Path, SourceFile] = {}
        self._versions: dict[Path, str | None] = {}
        self._sources: dict[Path, str] = {}
        self._copies_of_inputs: dict[str, Path] = {}
        if kept:
            self._copies_of_inputs = dict(kept.inputs)
            for name, file in kept.files.items():
                path = kept.folder.absolute() / name
                self._origins[path] = Path(file.origin or path)
                if file.module and path.exists():
                    self._kept[file.module] = path

    def read(self, config: Config) -> RunCode:
        files: dict[Path, SourceFile] = {}
        modules: dict[str, SourceFile] = {}
        digests: CodeDigests = {}
        watched: dict[str, bytes] = {}  # the code that decides the run's result, by its path
        options_text = ""
        for key, name, options in _named_code(config):
            source, _, attribute = name.rpartition(":")
            roots = words_of(attribute, json.dumps(options, default=str))
            if source.endswith(".py"):
                file = files[Path(source)] = self._read(Path(source))
                beside, first = file.path.resolve().parent, {OWN_FILE: file}
                found = self._follow(first, {}, roots, beside, modules)
            else:
                first, versions = self._locate(source, self._copies)
                found = self._follow(first, versions, roots, self._copies, modules)
            if not found:
                continue
            digests[key] = found
            if key.split(".")[0] not in FREE:
                options_text += json.dumps(options, default=str, ensure_ascii=False)
                reached = [*first.values(), *(modules[module] for module in found if module in modules)]
                watched |= {str(file.origin): file.source for file in reached}
                if not first:
                    watched |= dict.fromkeys(_paths_of_package(source), b"")
        watch = Watch(tuple(watched), options_text, self._copies_of_inputs)
        return RunCode(files, modules, digests, watch, _why_unseen(config, watched, digests))

    def _follow(
        self,
        first: dict[str, SourceFile],
        versions: dict[str, str],
        roots: frozenset[str],
        beside: Path | None,
        modules: dict[str, SourceFile],
    ) -> dict[str, str]:
        """Returns the digest or the version of all that the `first` files import, and adds that to `modules`."""
        files, digests = dict(first), dict(versions)
        words, pending = dict.fromkeys(first, roots), list(first)
        while pending:
            name = pending.pop()
            meaning = meaning_of(files[name].source, words[name])
            digests[name] = meaning.digest
            imports = [_absolute(each, name, files[name]) for each in meaning.imports]
            imports += [each for guess in meaning.guesses for each in self._with_submodules(guess, beside)]
            for each in sorted(imports):
                imported, versions = self._locate(each, beside)
                digests |= versions
                for module, file in imported.items():
                    if module not in files or not meaning.words <= words[module]:
                        files[module], words[module] = file, words.get(module, frozenset()) | meaning.words
                        pending.append(module)
        for name, file in files.items():
            if name != OWN_FILE and modules.setdefault(name, file).source != file.source:
                raise InputError(f'{modules[name].path} and {file.path} are both imported as "{name}". Rename one.')
        return dict(sorted(digests.items()))

    def _locate(self, name: str, beside: Path | None) -> tuple[dict[str, SourceFile], dict[str, str]]:
        """Returns the user's files that importing `name` runs, or else the version of the distribution that has it."""
        parts = name.split(".")
        if not parts[0] or parts[0] in _NOT_THE_USERS:
            return {}, {}
        names = [".".join(parts[: count + 1]) for count in range(len(parts))]
        if any(each in self._kept for each in names):
            return {each: self._read(self._kept[each]) for each in names if each in self._kept}, {}
        places = _places_of(parts[0])
        if places and (version := self._installed_version(places[0])):
            return {}, {parts[0]: version, parts[0] + ITS_SOURCE: self._digest_of_installed(places[0])}
        nearby = _within(beside, parts[0]) if beside else None
        if nearby and nearby.is_file():
            places = [nearby]
        elif nearby and all(map(Path.is_dir, places)):
            places = [nearby, *places]

        found = {}
        for each, below in zip(names, [*parts[1:], ""], strict=True):
            if places and places[0].suffix == ".py":
                found[each] = self._read(places[0])
            places = [inner for folder in _folders(places) if below and (inner := _within(folder, below))]
        return found, {}

    def _with_submodules(self, name: str, beside: Path | None) -> Iterator[str]:
        """Yields `name`, and the modules in it, if it is code of the user's."""
        places = _places_of(name) if name not in _NOT_THE_USERS else []
        if places and self._installed_version(places[0]):
            return
        yield name
        if beside and (nearby := _within(beside, name)):
            places.append(nearby)
        for folder in _folders(places):
            yield from (f"{name}.{path.stem}" for path in folder.glob("[!_]*.py"))

    def _installed_version(self, place: Path) -> str | None:
        """Returns the distribution and version that hold `place`.

        An editable distribution has none, since its version says nothing of its code.
        """
        if place not in self._versions:
            self._versions[place] = _installed_version(place.parent if place.name == "__init__.py" else place)
        return self._versions[place]

    def _digest_of_installed(self, place: Path) -> str:
        """An installed package can be edited without a new version."""
        if place not in self._sources:
            digest = hashlib.sha256()
            for file in [file for folder in _folders([place]) for file in sorted(folder.rglob("*.py"))] or [place]:
                with suppress(OSError):
                    digest.update(file.read_bytes())
            self._sources[place] = digest.hexdigest()[:16]
        return self._sources[place]

    def _read(self, path: Path) -> SourceFile:
        path = path.absolute()
        if (real := path.resolve()) not in self._files:
            origin = self._origins.get(path, real)
            self._files[real] = SourceFile(plugins.read_source(path), path, origin)
        return self._files[real]


def _why_unseen(config: Config, watched: Mapping[str, bytes], digests: CodeDigests) -> str | None:
    """Says why not all that the code reads will be seen, where its text or the settings tell."""
    for source in watched.values():
        if found := _READS_UNSEEN.search(source):
            return f"it reads files through {found[0].decode()}"
    if config.env.subprocesses and any(key.startswith("env.") for key in digests):
        return "its environments run in other processes"
    return None


def _paths_of_package(module: str) -> list[str]:
    """Returns the folder of an installed module's package, or its file if it is no package."""
    places = _places_of(module.partition(".")[0])
    return [f"{folder}{os.sep}" for folder in _folders(places)] or list(map(str, places))


def _named_code(config: Config) -> Iterator[tuple[str, str, Any]]:
    """Yields each setting that names code, that code as `module:Name` or `file.py:Name`, and its options."""
    for reference in config.references():
        if reference.kind == "environment":
            name = reference.name if ":" in reference.name else _entry_point_of(reference.name)
        else:
            name = plugins.target_of(reference.kind, reference.name)
        yield dotted(reference.key), name, reference.options
    # Until the learner's class has been imported, its optimiser is just one of its options.
    for learner in (*config.learner.replaced, config.learner):
        optimizer = learner.options.get("optimizer")
        options = dict(optimizer) if isinstance(optimizer, dict) else {"type": optimizer}
        if isinstance(written := options.pop("type", None), str):
            yield "learner.optimizer", plugins.target_of("optimizer", written), options


def _entry_point_of(env_id: str) -> str:
    """Returns what makes the environment, if this process has registered its id."""
    spec = getattr(sys.modules.get("gymnasium"), "registry", {}).get(env_id)
    entry = getattr(spec, "entry_point", None) or ""
    return entry if isinstance(entry, str) else f"{entry.__module__}:{getattr(entry, '__name__', '')}"


def _absolute(name: str, importer: str, file: SourceFile) -> str:
    package = importer if file.path.name == "__init__.py" else importer.rpartition(".")[0]
    with suppress(ImportError):
        return importlib.util.resolve_name(name, package)
    return ""


def _places_of(name: str) -> list[Path]:
    """Returns the file of a top-level module as Python finds it, or the folders of a package that has no file."""
    try:
        spec = importlib.util.find_spec(name)
    except (ImportError, ValueError):
        return []
    if spec and spec.has_location:
        return [path] if (path := Path(str(spec.origin))).is_file() else []
    return [Path(folder) for folder in spec.submodule_search_locations or ()] if spec else []


def _within(folder: Path, name: str) -> Path | None:
    for path in (folder / name / "__init__.py", folder / f"{name}.py"):
        if path.is_file():
            return path
    return folder / name if (folder / name).is_dir() else None


def _folders(places: list[Path]) -> list[Path]:
    """Returns the folders in which a module's submodules are."""
    return [path for path in (each.parent if each.name == "__init__.py" else each for each in places) if path.is_dir()]


def _installed_version(top: Path) -> str | None:
    """Returns the name and version of the distribution that has put the module or package `top` where it is."""
    likely = importlib.metadata.distributions(name=top.name.partition(".")[0], path=[str(top.parent)])
    in_site = top.parent.name in ("site-packages", "dist-packages")
    for distribution in (*likely, *importlib.metadata.distributions(path=[str(top.parent)])):
        files = f"\n{distribution.read_text('RECORD') or ''}"
        packages = (distribution.read_text("top_level.txt") or "").split()
        if f"\n{top.name}/" in files or f"\n{top.name}," in files or (in_site and top.stem in packages):
            return f"{distribution.name} {distribution.version}"
    return None
