"""Sees which files and environment variables the user's code reads. They decide a result as the code does.

Python announces each file that is opened to audit hooks. It does not announce reads of `os.environ`, so that object
gets a subclass while code is watched.
"""

import ast
import builtins
import functools
import hashlib
import importlib.util
import io
import os
import re
import site
import sys
import sysconfig
import threading
import traceback
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from types import FrameType
from typing import Any, NamedTuple

from rlpipe.system.secrets import says_where

_SMALL = 2**20  # bytes. A run's folder keeps a copy of a file up to this size
_MOST_FILES = 1000
_ELSEWHERE = {  # events after which anything may have been read
    **dict.fromkeys(("subprocess.Popen", "os.system"), "it starts another program"),
    **dict.fromkeys(("socket.connect", "sqlite3.connect"), "it connects to a server or a database"),
}
_ALL_VARIABLES = "it goes through all environment variables"
_WRITING = os.O_WRONLY | os.O_RDWR | os.O_APPEND
_READS = re.compile(r"\b(open|load\w*|read_\w+|fromfile|getenv)\(|\benviron\b")
_NOT_DATA = re.compile(r"linecache|tokenize|importlib\.metadata")  # modules that open files to describe code


class FileRead(NamedTuple):
    """Holds a file as it was read. `content` is None if it is large, and `by_option` says that an option names it."""

    sha256: str
    content: bytes | None
    by_option: bool = False


@dataclass
class Inputs:
    """Holds what one version of the user's code has read in this process.

    Attributes:
        files: By their absolute paths.
        variables: A short digest of each, and never its value.
        unseen: Why there may be more, if so.
        written: The files that the code writes, which are no inputs.
    """

    files: dict[str, FileRead] = field(default_factory=dict)
    variables: dict[str, str] = field(default_factory=dict)
    unseen: str | None = None
    written: set[str] = field(default_factory=set)


@dataclass(frozen=True)
class Watch:
    """Says whose reads count, and where they are served from.

    Attributes:
        code: The paths of the user's files, and of the folders of installed plugins.
        options: The text of the plugins' options.
        copies: For each file that a run's folder has a copy of, that copy. It is opened in the file's place.
    """

    code: tuple[str, ...] = ()
    options: str = ""
    copies: Mapping[str, Path] = field(default_factory=dict)

    def read(self, path: str, *, from_copy: bool = True) -> FileRead | None:
        """Returns the file as the code would find it now, or None if it is missing."""
        source = self.copies.get(path, Path(path)) if from_copy else Path(path)
        by_option = Path(path).name in self.options
        try:
            facts = source.stat()
            if facts.st_size > _SMALL:
                return FileRead(_digest_of_large(source, facts.st_size, facts.st_mtime_ns), None, by_option)
            if not source.is_file():
                return None
            with _OPEN(source, "rb") as file:
                content = file.read()
        except (OSError, ValueError):
            return None
        return FileRead(hashlib.sha256(content).hexdigest(), content, by_option)

    def finds_the_same(self, inputs: Inputs) -> bool:
        """Returns whether code that has read these inputs, and may have kept them, would read the same again."""
        for path, then in inputs.files.items():
            now = self.read(path)
            if now is None or now.sha256 != then.sha256:
                return False
        return all(digest_of_variable(name) == digest for name, digest in inputs.variables.items())

    @contextmanager
    def recording(self, inputs: Inputs) -> Iterator[None]:
        """Adds to `inputs` all that the code reads in the block."""
        _add_audit_hook()
        with ExitStack() as stack:
            stack.callback(setattr, os.environ, "__class__", type(os.environ))
            os.environ.__class__ = _WatchedEnvironment
            if self.copies:
                for module in (builtins, io):
                    stack.callback(setattr, module, "open", module.open)
                    vars(module)["open"] = _open_copy_instead
            callers = frozenset(frame for frame, _ in traceback.walk_stack(sys._getframe()))
            _ACTIVE.append(_Recording(self, inputs, callers))
            stack.callback(_ACTIVE.pop)
            yield


class _Recording(NamedTuple):
    """`callers` were running when the block began. A script that both defines a plugin and calls rlpipe is one."""

    watch: Watch
    inputs: Inputs
    callers: frozenset[FrameType]


def digest_of_variable(name: str) -> str:
    """Returns a digest that is too short to give the value away."""
    value = os.environ.get(name)
    return "unset" if value is None else hashlib.sha256(os.fsencode(f"{name}={value}")).hexdigest()[:6]


def may_keep_what_it_read(sources: Iterable[bytes]) -> bool:
    """Returns whether modules that were imported unwatched read something as they are imported, or into a cache."""
    at_import = ""
    definitions = {}
    for source in sources:
        tree = ast.parse(source)
        for node in ast.walk(tree):
            if isinstance(node, ast.FunctionDef | ast.ClassDef):
                text = ast.unparse(node)
                definitions[node.name] = text
                if isinstance(node, ast.FunctionDef) and not re.search(r"@\S*cache|\bglobal ", text):
                    node.body = [ast.Pass()]
        at_import += ast.unparse(tree) + "\n"
    while called := definitions.keys() & re.findall(r"(?<!def )(?<!class )\b(\w+)\(", at_import):
        at_import += "\n".join(definitions.pop(name) for name in called)
    return bool(_READS.search(at_import))


_ACTIVE: list[_Recording] = []  # innermost last
_THIS_THREAD = threading.local()
_OPEN = io.open  # as it is before `_open_copy_instead` takes its place


@functools.lru_cache(maxsize=256)
def _digest_of_large(path: Path, size: int, modified: int) -> str:
    """The size and the time of the last change make the cache forget an edited file."""
    with _OPEN(path, "rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


@functools.cache
def _add_audit_hook() -> None:
    sys.addaudithook(_audit)  # no hook can be removed, so there is one for the process


def _audit(event: str, arguments: tuple[Any, ...]) -> None:
    if not _ACTIVE or (event != "open" and event not in _ELSEWHERE) or getattr(_THIS_THREAD, "is_noting", False):
        return
    watch, inputs, _ = _ACTIVE[-1]
    _THIS_THREAD.is_noting = True
    try:
        if not _is_for_the_code(sys._getframe(1)):
            return
        if event in _ELSEWHERE:
            inputs.unseen = _ELSEWHERE[event]
        elif not isinstance(arguments[0], int):
            _note_file(os.path.abspath(os.fsdecode(arguments[0])), bool(arguments[2] & _WRITING), watch, inputs)  # noqa: PTH100
    finally:
        _THIS_THREAD.is_noting = False


def _note_file(path: str, is_written: bool, watch: Watch, inputs: Inputs) -> None:
    # Some readers get past `_open_copy_instead`, so it is the file that was really opened that counts.
    originals = {str(copy): original for original, copy in watch.copies.items()}
    is_copy = path in originals
    path = originals.get(path, path)
    if ".pyc" in Path(path).name:  # of a file that is run by its path. Writing one goes through a longer name
        if is_written:
            return
        with suppress(ValueError):
            path = importlib.util.source_from_cache(path)
    if is_written:
        inputs.written.add(path)
        inputs.files.pop(path, None)
    if path in inputs.written or path in watch.code:
        return
    if path.startswith(_system_folders()) and not path.startswith(watch.code):
        return
    if len(inputs.files) >= _MOST_FILES and path not in inputs.files:
        inputs.unseen = f"it reads more than {_MOST_FILES:,} files"
    elif found := watch.read(path, from_copy=is_copy):
        inputs.files[path] = found


def _is_for_the_code(frame: FrameType | None) -> bool:
    """Returns whether the watched code has asked for what is being done. Importing is followed elsewhere."""
    while frame is not None and frame not in _ACTIVE[-1].callers:
        if _is_of_the_code(frame):
            return True
        module = frame.f_globals.get("__name__") or ""
        if frame.f_code.co_name in ("<module>", "_find_and_load") or _NOT_DATA.match(module):
            return False
        frame = frame.f_back
    return False


def _is_of_the_code(frame: FrameType) -> bool:
    """A file that the code has read and run counts as code too."""
    watch, inputs, _ = _ACTIVE[-1]
    file = frame.f_globals.get("__file__")
    if not isinstance(file, str):
        return False
    file = os.path.abspath(file)  # noqa: PTH100
    return file.startswith(watch.code) or file in inputs.files


@functools.cache
def _system_folders() -> tuple[str, ...]:
    libraries = [sysconfig.get_path("stdlib"), *site.getsitepackages(), site.getusersitepackages()]
    folders = ["/proc", "/sys", "/dev", "/etc", "/usr/share", "/usr/lib", Path(__file__).parents[1], *libraries]
    return tuple(f"{folder}{os.sep}" for folder in folders)


def _open_copy_instead(file: Any, mode: str = "r", *arguments: Any, **options: Any) -> Any:
    """A relative path finds its copy from any folder."""
    if _ACTIVE and isinstance(file, str | os.PathLike) and not set(mode) & set("wax+"):
        watch, inputs, _ = _ACTIVE[-1]
        wanted = Path(os.path.normpath(file))
        parts = tuple(part for part in wanted.parts if part != "..")
        for original, copy in watch.copies.items():
            matches = parts and Path(original).parts[-len(parts) :] == parts and original not in inputs.written
            if matches and _is_for_the_code(sys._getframe(1)):
                return _OPEN(copy, mode, *arguments, **options)
    return _OPEN(file, mode, *arguments, **options)


class _WatchedEnvironment(os._Environ):
    """Notes only the code's own reads, since libraries read many variables that change no result."""

    def __getitem__(self, name: str) -> str:
        inputs = _inputs_of_caller()
        if inputs and inputs.unseen != _ALL_VARIABLES and not says_where(name):
            inputs.variables[name] = digest_of_variable(name)
        return super().__getitem__(name)

    def __iter__(self) -> Iterator[str]:
        if inputs := _inputs_of_caller():
            inputs.unseen = _ALL_VARIABLES
        return super().__iter__()


def _inputs_of_caller() -> Inputs | None:
    """Returns the inputs to add to, if it is the watched code that is using `os.environ`."""
    frame = sys._getframe(2)
    while frame.f_back and frame.f_globals.get("__name__") in ("os", "collections.abc"):
        frame = frame.f_back
    if _ACTIVE and _is_of_the_code(frame):
        return _ACTIVE[-1].inputs
    return None
