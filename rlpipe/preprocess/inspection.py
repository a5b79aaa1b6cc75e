"""Reading a plugin's code for what would silently do nothing. None of it is run."""

import difflib
import dis
import inspect
import itertools
import sys
from collections.abc import Collection, Iterable, Iterator
from types import CodeType
from typing import Any

Methods = dict[str, CodeType]


def near_misses(plugin: type, hooks: Collection[str]) -> Iterator[tuple[str, str]]:
    """Each method that nothing calls, with the hook that it resembles, where the class does not override that."""
    methods = _own_methods(plugin)
    known = _functions_beside(plugin) | methods  # a method may pass `self` to a function of its module
    mentioned = _mentions(known[name] for name in _reached(known, methods))
    for name in sorted(methods.keys() - mentioned - set(hooks)):
        if not any(name in vars(owner) for owner in plugin.__mro__ if owner not in _own_classes(plugin)):
            near = difflib.get_close_matches(name.lower().strip("_"), hooks, n=1, cutoff=0.7)
            near = near or [hook for hook in hooks if f"_{hook}_" in f"_{name}_"]
            if near and near[0] not in methods:
                yield name, near[0]


def tests_training(plugin: type, method: str) -> bool:
    """Whether `method` reads `self.training`, itself or in a helper that no `update_*` method shares."""
    methods = _own_methods(plugin)
    shared = _reached(methods, ["update_obs", "update_rew"]) - {method}
    codes = (code for name in _reached(methods, [method]) - shared for code in _nested(methods[name]))
    for load, attribute in (pair for code in codes for pair in itertools.pairwise(dis.get_instructions(code))):
        loaded = load.argval[-1] if isinstance(load.argval, tuple) and load.argval else load.argval  # fused loads
        if attribute.opname == "LOAD_ATTR" and (loaded, attribute.argval) == ("self", "training"):
            return True
    return False


def _own_classes(plugin: type) -> list[type]:
    return [owner for owner in plugin.__mro__ if owner.__module__.split(".")[0] not in ("rlpipe", "torch", "builtins")]


def _own_methods(plugin: type) -> Methods:
    members = (item for owner in reversed(_own_classes(plugin)) for item in vars(owner).items())
    return {name: code for name, value in members if (code := _code(value))}


def _functions_beside(plugin: type) -> Methods:
    modules = (sys.modules.get(owner.__module__) for owner in _own_classes(plugin))
    members = (item for module in modules for item in list(getattr(module, "__dict__", {}).items()))
    return {name: code for name, value in members if (code := _code(value))}


def _code(value: Any) -> CodeType | None:
    function = value.__func__ if isinstance(value, staticmethod | classmethod) else value
    return inspect.unwrap(function).__code__ if inspect.isfunction(function) else None


def _nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _nested(constant)


def _mentions(codes: Iterable[CodeType]) -> set[str]:
    """Attributes, and the strings that `getattr` may be given."""
    words = (word for outer in codes for code in _nested(outer) for word in (*code.co_names, *code.co_consts))
    return {word for word in words if isinstance(word, str)}


def _reached(methods: Methods, roots: Iterable[str]) -> set[str]:
    reached, new = set[str](), methods.keys() & roots
    while new:
        reached |= new
        new = (methods.keys() & _mentions(methods[name] for name in new)) - reached
    return reached
