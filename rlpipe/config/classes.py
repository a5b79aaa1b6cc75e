"""Names a class that was given as itself, so that a run's folder can find it again.

A class of a module goes by `module:Class`. One of a script, a notebook or a function is written to a file, with all
that it uses, and from there on is like any `file.py:Class`.
"""

import ast
import atexit
import functools
import hashlib
import inspect
import linecache
import os
import re
import shutil
import symtable
import sys
import tempfile
import types
import uuid
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from rlpipe import plugins
from rlpipe.errors import InputError, warn
from rlpipe.system import secrets

_ENVIRONMENT = re.compile(r"\b(environ|getenv)\b")


class _UnwritableError(Exception):
    """Says what keeps a class from being written down."""


def name_class(given: type) -> str:
    if _is_importable(given):
        return f"{given.__module__}:{given.__qualname__}"
    try:
        source = _ClassSource(given).text
        path = _scratch() / hashlib.sha256(source.encode()).hexdigest()[:16] / f"{given.__name__}.py"
        path.parent.mkdir(exist_ok=True)
        path.write_text(source, encoding="utf-8")
        if _defaults(getattr(plugins.import_source(str(path)), given.__name__)) != _defaults(given):
            raise _UnwritableError("the default of an argument has changed since it was defined")
        return f"{path}:{given.__name__}"
    except (_UnwritableError, InputError) as error:
        warn(
            f"the source of {given.__name__} cannot be kept with the run: {str(error).splitlines()[-1]}. "
            "It trains in this process, but no other can resume or evaluate it. Move it into a file.py."
        )
    return _register_in_temp_module(given)


@functools.cache
def _register_in_temp_module(given: type) -> str:
    """Names a class by putting it in a module of its own, since nothing can tell whether another class of its name does
    the same.
    """
    module = types.ModuleType(f"{plugins.UNSAVED}{uuid.uuid4().hex[:12]}")
    setattr(sys.modules.setdefault(module.__name__, module), given.__name__, given)
    return f"{module.__name__}:{given.__name__}"


class _ClassSource:
    """Writes out the code of a class, after that of all that it needs."""

    def __init__(self, given: type) -> None:
        self._given = given
        self._values: dict[str, Any] = {}
        self._parts: list[str] = []
        self._bind(given.__name__, given)
        self.text = "\n\n".join(self._parts) + "\n"

    def _bind(self, name: str, value: Any) -> None:
        if name in self._values:
            if self._values[name] is not value:
                raise _UnwritableError(f"it uses two things that are both called {name}")
            return
        self._values[name] = value
        if not (inspect.ismodule(value) or inspect.isclass(value) or inspect.isroutine(value)):
            self._bind_value(name, value)
        elif inspect.ismodule(value) or _is_importable(value):
            origin = "" if inspect.ismodule(value) else f"from {value.__module__} "
            alias = "" if name == value.__name__ else f" as {name}"
            self._parts.append(f"{origin}import {value.__name__}{alias}")
        elif name != value.__name__:
            self._bind(value.__name__, value)
            self._parts.append(f"{name} = {value.__name__}")
        else:
            node, visible = _definition(value), _visible(value)
            for used in sorted(_outer_names(node) & visible.keys()):
                self._bind(used, visible[used])
            self._parts.append("\n".join([ast.unparse(node), *_attributes(value, node)]))

    def _bind_value(self, name: str, value: Any) -> None:
        """A value from the environment is not written. The copy reads it from there again."""
        assignment = _read_from_environment(name, self._given)
        if assignment is None:
            self._parts.append(f"{name} = {_literal(name, value)}")
            return
        visible = _visible(self._given)
        for used in sorted(_outer_names(assignment) & visible.keys()):
            self._bind(used, visible[used])
        self._parts.append(ast.unparse(assignment))


def _read_from_environment(name: str, user: type) -> ast.stmt | None:
    """Returns the assignment by which the script or notebook of the class `user` takes a name from the environment."""
    files = {function.__code__.co_filename for function in _functions(user)}
    files |= {file for file in linecache.cache if re.search("ipykernel|ipython-input", file)}
    assignments: dict[str, ast.stmt] = {}
    for file in files:
        with suppress(SyntaxError):
            for node in ast.walk(ast.parse("".join(linecache.getlines(file)))):
                match node:
                    case ast.Assign(targets=[ast.Name(id=target)]) | ast.AnnAssign(target=ast.Name(id=target)):
                        tainted = _ENVIRONMENT.search(ast.unparse(node)) or _outer_names(node) & assignments.keys()
                        if tainted and node.col_offset == 0:
                            assignments[target] = node
    return assignments.get(name)


def _definition(value: Any) -> ast.ClassDef | ast.FunctionDef:
    """Finds the syntax tree of a class or function. A notebook's classes know no file, but their functions do."""
    for function in _functions(value):
        code = function.__code__
        with suppress(SyntaxError):
            for node in ast.walk(ast.parse("".join(linecache.getlines(code.co_filename, function.__globals__)))):
                if isinstance(node, ast.ClassDef | ast.FunctionDef) and node.name == value.__name__:
                    start = min(each.lineno for each in (node, *node.decorator_list))
                    if start <= code.co_firstlineno <= (node.end_lineno or 0):
                        _require_unedited(value, node)
                        return node
    if inspect.isclass(value) and not any(_functions(value)):
        bases = ", ".join(base.__name__ for base in value.__bases__)
        return ast.parse(f"class {value.__name__}({bases}): pass").body[0]  # type: ignore[return-value]
    raise _UnwritableError(f"Python does not have the text of {value.__name__}")


def _require_unedited(value: Any, node: ast.AST) -> None:
    """Raises unless each method is in the class's text. A method may have been put on its class later."""
    defined = {each.name for each in ast.walk(node) if isinstance(each, ast.FunctionDef)}
    for function in _functions(value):
        if not function.__qualname__.startswith(value.__qualname__) or function.__name__ not in defined:
            raise _UnwritableError(f"{function.__name__} is not in the text of {value.__name__}")


def _visible(value: Any) -> dict[str, Any]:
    names = dict(vars(sys.modules.get(value.__module__, types.SimpleNamespace())))
    for function in _functions(value):
        names |= function.__globals__
        for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
            with suppress(ValueError):  # it is empty
                names[name] = cell.cell_contents
    names |= {base.__name__: base for base in getattr(value, "__bases__", ())}
    return {name: each for name, each in names.items() if not name.startswith("__")}


def _outer_names(node: ast.AST) -> set[str]:
    """Returns the names that a definition uses, without those that are only ever its own, such as an argument `obs`,
    whatever the notebook holds under them.
    """
    scopes, outer = [top := symtable.symtable(ast.unparse(node), "<class>", "exec")], set[str]()
    while scopes:
        scope = scopes.pop()
        scopes += scope.get_children()
        used = (each for each in scope.get_symbols() if each.is_referenced())
        outer |= {each.get_name() for each in used if each.is_global() or scope is top}
    return outer


def _attributes(value: Any, node: ast.ClassDef | ast.FunctionDef) -> Iterator[str]:
    """Yields an assignment for each attribute of a class as it is now, since it may have been set later."""
    if not inspect.isclass(value):
        return
    defined = {getattr(each, "name", None) for each in node.body}
    for statement in node.body:  # the class's text reads these from the environment again
        if isinstance(statement, ast.Assign | ast.AnnAssign) and _ENVIRONMENT.search(ast.unparse(statement)):
            defined.add(ast.unparse(statement).partition("=")[0].partition(":")[0].strip())
    for name, each in vars(value).items():
        if not name.startswith(("__", "_abc_")) and name not in defined:
            yield f"{value.__name__}.{name} = {_literal(f'{value.__name__}.{name}', each)}"


def _literal(name: str, value: Any) -> str:
    """Returns a value as source code. It refuses empty containers, which are probably shared mutable state."""
    if variable := secrets.variable_in(value):
        if value == os.environ[variable]:
            return f'__import__("os").environ[{variable!r}]'
        raise _UnwritableError(f"it uses {name}, which has the value of the environment variable {variable} in it")
    with suppress(ValueError, SyntaxError, TypeError):
        same = type(copy := ast.literal_eval(text := repr(value))) is type(value) and copy == value
        if same and (value or not isinstance(value, list | dict | set)):
            return text
    raise _UnwritableError(f"it uses {name}, a {type(value).__name__}")


def _functions(value: Any) -> Iterator[types.FunctionType]:
    members = vars(value).values() if inspect.isclass(value) else [value]
    for member in members:
        member = inspect.unwrap(getattr(member, "__func__", None) or getattr(member, "fget", None) or member)
        if inspect.isfunction(member) and member.__name__ != "__annotate__":
            yield member


def _defaults(value: type) -> list[str]:
    return [repr((each.__defaults__, each.__kwdefaults__)) for each in _functions(value)]


def _is_importable(value: Any) -> bool:
    module = sys.modules.get(getattr(value, "__module__", None) or "")
    found = getattr(module, value.__name__, None) is value
    return (
        found and getattr(module, "__spec__", None) is not None and value.__module__ not in ("__main__", "__mp_main__")
    )


@functools.cache
def _scratch() -> Path:
    atexit.register(shutil.rmtree, folder := tempfile.mkdtemp(prefix="rlpipe-"), ignore_errors=True)
    return Path(folder)
