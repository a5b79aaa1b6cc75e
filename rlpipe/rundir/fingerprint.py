"""Works out what a file of code means, as opposed to how it is written."""

import ast
import functools
import hashlib
import itertools
import re
import sys
from collections.abc import Iterable, Iterator
from typing import NamedTuple

_HARMLESS = {*sys.stdlib_module_names, "torch", "numpy", "gymnasium", "rlpipe"}  # importing these changes no run
_REFLECTIVE = {"globals", "locals", "vars", "eval", "exec", "modules", "__subclasses__", "__init_subclass__"}
_IMPORTING = {"import_module", "__import__"}


class Meaning(NamedTuple):
    """Holds the part of a file that a run can reach, with all that runs on import.

    Attributes:
        digest: Layout, comments, docstrings, the order of imports and unused definitions do not count.
        words: The names by which this code may reach into the modules that it imports.
        imports: The dotted names that it imports, with leading dots where they are relative. Not each is a module.
        guesses: If it imports by a computed name, all that the name might be made of.
    """

    digest: str
    words: frozenset[str]
    imports: frozenset[str]
    guesses: frozenset[str]


class _Statement(NamedTuple):
    text: str
    words: frozenset[str]
    defines: str | None  # the name that it binds, if it does nothing else
    is_import: bool
    imports: frozenset[str]


def words_of(*texts: str) -> frozenset[str]:
    return frozenset(word for text in texts for word in re.findall(r"\w+", text))


@functools.lru_cache(maxsize=1024)
def meaning_of(source: bytes, roots: frozenset[str]) -> Meaning:
    """Follows the names in `roots` through a file. Where in doubt, code counts."""
    try:
        statements = _statements(source)
    except (SyntaxError, ValueError):
        return Meaning(hashlib.sha256(source).hexdigest(), roots, frozenset(), frozenset())
    words, count, reached = set(roots), -1, list[_Statement]()
    while len(reached) > count:
        count, reflective = len(reached), bool(words & _REFLECTIVE)
        reached = [each for each in statements if reflective or each.defines in words or each.defines is None]
        words.update(*(each.words for each in reached))
    lines = sorted({each.text for each in reached if each.is_import})
    lines += [each.text for each in reached if not each.is_import]
    digest = hashlib.sha256("\n".join(lines).encode(errors="backslashreplace")).hexdigest()

    guesses = frozenset(words) if any(each.words & _IMPORTING for each in reached) else frozenset[str]()
    if "getattr" in words:  # it may look anything up in another module
        words |= _REFLECTIVE
    return Meaning(digest, frozenset(words), frozenset().union(*(each.imports for each in reached)), guesses)


@functools.lru_cache(maxsize=256)
def _statements(source: bytes) -> list[_Statement]:
    tree = ast.parse(source)
    for node in ast.walk(tree):
        if isinstance(body := getattr(node, "body", None), list):
            body[:] = [statement for statement in body if not _is_idle(statement)]
    statements = []
    for node in itertools.chain.from_iterable(map(_split, tree.body)):
        text, is_import = ast.unparse(node), isinstance(node, ast.Import | ast.ImportFrom)
        statements.append(_Statement(text, words_of(text), _only_defines(node), is_import, frozenset(_imports(node))))
    return statements


def _imports(statement: ast.stmt) -> Iterable[str]:
    """Yields the modules that a statement imports, also inside functions, and those that text such as "module:Class"
    names.
    """
    for node in ast.walk(statement):
        match node:
            case ast.Import(names=aliases):
                yield from (alias.name for alias in aliases)
            case ast.ImportFrom(module=module, names=aliases, level=level):
                package = "." * level + (f"{module}." if module else "")
                yield from (package + alias.name for alias in aliases)
            case ast.Constant(value=str(text)) if re.fullmatch(r"[\w.]+:[\w./-]+", text):
                yield text.partition(":")[0]


def _is_idle(statement: ast.stmt) -> bool:
    if isinstance(statement, ast.If) and not statement.orelse:
        return ast.unparse(statement.test) == "__name__ == '__main__'"
    return isinstance(statement, ast.Pass) or (
        isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Constant)
    )


def _split(statement: ast.stmt) -> Iterator[ast.stmt]:
    """Turns an import of several names into one import for each."""
    if isinstance(statement, ast.Import):
        yield from (ast.Import([alias]) for alias in statement.names)
    elif isinstance(statement, ast.ImportFrom):
        yield from (ast.ImportFrom(statement.module, [alias], statement.level) for alias in statement.names)
    else:
        yield statement


def _only_defines(statement: ast.stmt) -> str | None:
    match statement:
        case ast.FunctionDef(name="__getattr__"):
            return None
        case ast.ClassDef(name=name, decorator_list=marks) | ast.FunctionDef(name=name, decorator_list=marks):
            harmless = all(re.match(r"(\w+\.)?(dataclass|no_grad)\b", ast.unparse(each)) for each in marks)
            return name if harmless else None
        case ast.Assign(targets=[ast.Name(id=name)]) | ast.AnnAssign(target=ast.Name(id=name)):
            return None if any(isinstance(node, ast.Call) for node in ast.walk(statement)) else name
        case ast.Import(names=[alias]) | ast.ImportFrom(names=[alias]):
            package = (getattr(statement, "module", None) or alias.name).partition(".")[0]
            harmless = package in _HARMLESS and alias.name != "*"
            return (alias.asname or alias.name).partition(".")[0] if harmless else None
    return None
