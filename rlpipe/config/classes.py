"""Naming a class that was given as itself, so that a run's folder can find it again.

A class of a module goes by `module:Class`. One of a script, a notebook or a function is written to a file, with all
that it uses, and from there on is like any `file.py:Class`.
"""

import ast
import atexit
import functools
import hashlib
import inspect
import linecache
import marshal
import shutil
import symtable
import sys
import tempfile
import types
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from rlpipe import plugins
from rlpipe.errors import InputError, warn


class _UnwritableError(Exception):
    """Says what keeps a class from being written down."""


def name_class(given: type) -> str:
    if _is_importable(given):
        return f"{given.__module__}:{given.__qualname__}"
    try:
        parts: dict[str, str] = {}
        _define(given.__name__, given, parts)
        source = "\n\n".join(parts.values()) + "\n"
        path = _scratch() / hashlib.sha256(source.encode()).hexdigest()[:16] / f"{given.__name__}.py"
        path.parent.mkdir(exist_ok=True)
        path.write_text(source, encoding="utf-8")
        plugins.import_source(str(path))
        return f"{path}:{given.__name__}"
    except (_UnwritableError, InputError) as error:
        warn(
            f"the source of {given.__name__} cannot be kept with the run: {str(error).splitlines()[-1]}. "
            "It trains in this process, but no other can resume or evaluate it, and not every edit is noticed. "
            "Move it into a file.py."
        )
    code = b"".join(
        marshal.dumps((each.__code__.co_code, each.__code__.co_names, _constants(each))) for each in _functions(given)
    )
    name = f"{plugins.UNSAVED}{hashlib.sha256(code).hexdigest()[:16]}"
    setattr(sys.modules.setdefault(name, types.ModuleType(name)), given.__name__, given)
    return f"{name}:{given.__name__}"


def _define(name: str, value: Any, parts: dict[str, str]) -> None:
    """Adds the code that binds `name` to `value`, after the code for all that this needs."""
    if name in parts:
        return
    if isinstance(value, types.ModuleType):
        parts[name] = f"import {value.__name__}" + f" as {name}" * (name != value.__name__)
    elif (inspect.isclass(value) or inspect.isroutine(value)) and _is_importable(value):
        parts[name] = f"from {value.__module__} import {value.__name__}" + f" as {name}" * (name != value.__name__)
    elif inspect.isclass(value) or inspect.isfunction(value):
        parts[name] = ""  # it may name itself
        node, visible = _definition(value), _visible(value)
        for used in sorted(
            {each.id for each in ast.walk(node) if isinstance(each, ast.Name)} & visible.keys() - _own(node)
        ):
            _define(used, visible[used], parts)
        del parts[name]
        aliases = [f"{name} = {value.__name__}"] * (name != value.__name__)
        parts[name] = "\n".join([ast.unparse(node), *_attributes(value), *aliases])
    else:
        parts[name] = f"{name} = {_literal(name, value)}"


def _definition(value: Any) -> ast.ClassDef | ast.FunctionDef:
    """A notebook's classes know no file, but their functions do."""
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
    """A method may have been put on its class later."""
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


def _own(node: ast.AST) -> set[str]:
    """The names that are only ever its own, such as an argument `obs`, whatever the notebook holds under them."""
    table = symtable.symtable(ast.unparse(node), "<class>", "exec")
    scopes, outer = [table], set[str]()
    while scopes:
        scope = scopes.pop()
        scopes += scope.get_children()
        outer |= {
            each.get_name()
            for each in scope.get_symbols()
            if each.is_referenced() and (each.is_global() or scope is table)
        }
    return {each.id for each in ast.walk(node) if isinstance(each, ast.Name)} - outer


def _attributes(value: Any) -> Iterator[str]:
    """As they are now, since a class's may have been set after its definition."""
    for name, each in vars(value).items() if inspect.isclass(value) else ():
        if not name.startswith("_") and not (
            callable(each) or inspect.ismethoddescriptor(each) or inspect.isdatadescriptor(each)
        ):
            yield f"{value.__name__}.{name} = {_literal(f'{value.__name__}.{name}', each)}"


def _literal(name: str, value: Any) -> str:
    """An empty list is there to be filled, and its owner would not see the copy's."""
    with suppress(ValueError, SyntaxError, TypeError):
        same = type(copy := ast.literal_eval(text := repr(value))) is type(value) and copy == value
        if same and (value or not isinstance(value, list | dict | set)):
            return text
    raise _UnwritableError(f"it uses {name}, a {type(value).__name__}")


def _functions(value: Any) -> Iterator[types.FunctionType]:
    for member in vars(value).values() if inspect.isclass(value) else [value]:
        member = inspect.unwrap(getattr(member, "__func__", None) or getattr(member, "fget", None) or member)
        if inspect.isfunction(member) and member.__name__ != "__annotate__":
            yield member


def _constants(function: types.FunctionType) -> tuple[Any, ...]:
    return tuple(each for each in function.__code__.co_consts if not inspect.iscode(each))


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
