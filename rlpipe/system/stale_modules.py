"""Finds out whether a module that the process has imported still is what its file says."""

import ast
import functools
import inspect
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from importlib.machinery import SourceFileLoader
from pathlib import Path
from types import CodeType, ModuleType

_SCALARS = (bool, int, float, str)


def holds_source(module: ModuleType, path: Path, source: bytes) -> bool:
    """Returns whether `module` is the file at `path`, as it was when that held `source`."""
    if not _may_hold(module, path, source) or first_difference(module, path, source):
        return False
    vars(module.__spec__)["rlpipe_source"] = source  # reloading the module gives it a new spec
    return True


def first_difference(module: ModuleType, path: Path, source: bytes) -> str | None:
    """Names a function or a constant that the module has otherwise than `source` defines it.

    A module of another file has no difference, nor has one whose file is known to have been edited since its import.
    """
    if not _may_hold(module, path, source):
        return None
    functions, constants = _definitions(source)
    rewritten = type(module.__loader__) is not SourceFileLoader  # as pytest's modules are
    for name, value in _members(module):
        if type(value) in _SCALARS and constants.get(name, value) != value:
            return name
        if inspect.isfunction(value) and not rewritten:
            code = value.__code__
            defined = functions.get(code.co_qualname) if code.co_filename == module.__file__ else None
            if defined and _instructions(code) not in defined:
                return name
    return None


def _may_hold(module: ModuleType, path: Path, source: bytes) -> bool:
    file, spec = getattr(module, "__file__", None), getattr(module, "__spec__", None)
    if file is None or spec is None or Path(file).resolve() != path.resolve():
        return False
    return getattr(spec, "rlpipe_source", source) == source


def _members(module: ModuleType) -> Iterator[tuple[str, object]]:
    for name, value in list(vars(module).items()):
        yield name, value
        if inspect.isclass(value) and value.__module__ == module.__name__:
            for inner, member in vars(value).items():
                yield f"{name}.{inner}", member


@functools.lru_cache(maxsize=256)
def _definitions(source: bytes) -> tuple[dict[str, list[object]], dict[str, object]]:
    """Returns the instructions of each function, and the value of each constant that is assigned only once."""
    try:
        tree = ast.parse(source)
        pending = [compile(tree, "<source>", "exec", dont_inherit=True)]
    except (SyntaxError, ValueError):
        return {}, {}
    functions: dict[str, list[object]] = {}
    while pending:
        code = pending.pop()
        functions.setdefault(code.co_qualname, []).append(_instructions(code))
        pending += [constant for constant in code.co_consts if isinstance(constant, CodeType)]

    assignments = Counter[str]()
    for node in ast.walk(tree):
        if isinstance(node, ast.Name | ast.Attribute) and isinstance(node.ctx, ast.Store):
            assignments[node.id if isinstance(node, ast.Name) else node.attr] += 1
    scopes = {"": tree.body} | {f"{node.name}.": node.body for node in tree.body if isinstance(node, ast.ClassDef)}
    constants = {}
    for prefix, statements in scopes.items():
        for statement in statements:
            match statement:
                case ast.Assign([ast.Name(name)], value) | ast.AnnAssign(ast.Name(name), _, ast.expr() as value):
                    if assignments[name] == 1:
                        with suppress(ValueError, TypeError):
                            constants[prefix + name] = ast.literal_eval(value)
    return functions, constants


def _instructions(code: CodeType) -> object:
    """Returns what a function does, apart from the lines that it stands on."""
    constants = [_instructions(each) if isinstance(each, CodeType) else each for each in code.co_consts]
    return code.co_code, code.co_names, constants
