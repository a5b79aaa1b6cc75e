"""What a plugin file means, as opposed to how it is written."""

import ast
import hashlib
import re
import sys
from collections.abc import Iterable

_HARMLESS = {*sys.stdlib_module_names, "torch", "numpy", "gymnasium", "rlpipe"}  # importing these changes no run
_REFLECTIVE = {"globals", "locals", "vars", "eval", "exec", "modules", "__subclasses__", "__init_subclass__"}


def fingerprint(source: bytes, roots: Iterable[str]) -> str:
    """A digest of the code that the names in `roots` can reach, and of all that runs on import.

    Layout, comments, docstrings, the order of imports and unused definitions do not count. In doubt, code counts.
    """
    try:
        tree = ast.parse(source)
    except (SyntaxError, ValueError):
        return hashlib.sha256(source).hexdigest()
    for node in ast.walk(tree):
        if isinstance(body := getattr(node, "body", None), list):
            body[:] = [statement for statement in body if not _is_idle(statement)]
    statements = [part for statement in tree.body for part in _split(statement)]
    texts, defined = [ast.unparse(each) for each in statements], [_only_defines(each) for each in statements]
    words, kept = {word for root in roots for word in re.findall(r"\w+", root)}, set[int]()
    while reached := {
        index
        for index, name in enumerate(defined)
        if index not in kept and (name is None or name in words or words & _REFLECTIVE)
    }:
        kept |= reached
        words |= {word for index in reached for word in re.findall(r"\w+", texts[index])}
    imports = {index for index in kept if isinstance(statements[index], ast.Import | ast.ImportFrom)}
    lines = [*sorted({texts[index] for index in imports}), *(texts[index] for index in sorted(kept - imports))]
    return hashlib.sha256("\n".join(lines).encode(errors="backslashreplace")).hexdigest()


def _is_idle(statement: ast.stmt) -> bool:
    if isinstance(statement, ast.If) and not statement.orelse:
        return ast.unparse(statement.test) == "__name__ == '__main__'"
    return isinstance(statement, ast.Pass) or (
        isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Constant)
    )


def _split(statement: ast.stmt) -> list[ast.stmt]:
    """An import of several names as one for each."""
    if isinstance(statement, ast.Import):
        return [ast.Import([alias]) for alias in statement.names]
    if isinstance(statement, ast.ImportFrom):
        return [ast.ImportFrom(statement.module, [alias], statement.level) for alias in statement.names]
    return [statement]


def _only_defines(statement: ast.stmt) -> str | None:
    """The name that a statement binds, if it does nothing else."""
    match statement:
        case ast.ClassDef(name=name, decorator_list=marks) | ast.FunctionDef(name=name, decorator_list=marks):
            return (
                name if all(re.match(r"(\w+\.)?(dataclass|no_grad)\b", ast.unparse(each)) for each in marks) else None
            )
        case ast.Assign(targets=[ast.Name(id=name)]) | ast.AnnAssign(target=ast.Name(id=name)):
            return None if any(isinstance(node, ast.Call) for node in ast.walk(statement)) else name
        case ast.Import(names=[alias]) | ast.ImportFrom(names=[alias]):
            package = (getattr(statement, "module", None) or alias.name).partition(".")[0]
            harmless = package in _HARMLESS and alias.name != "*"
            return (alias.asname or alias.name).partition(".")[0] if harmless else None
    return None
