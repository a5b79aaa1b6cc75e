"""Runs a plugin and watches it, to find a hook that is misspelt and a branch that waits for training mode."""

import difflib
import inspect
import sys
from collections.abc import Callable, Collection
from types import CodeType, FrameType
from typing import Any

from torch import nn

from rlpipe.plugins import is_built_in


def misspelt_hooks(plugin: type, hooks: Collection[str], exercise: Callable[[], object]) -> list[tuple[str, str]]:
    """Returns each method that `exercise` never calls and that resembles a missing hook, with that hook."""
    suspects = _lookalikes(plugin, hooks)
    if not suspects:
        return []
    called: set[CodeType] = set()

    def note(frame: FrameType, event: str, argument: Any) -> None:
        called.add(frame.f_code)

    before = sys.getprofile()
    sys.setprofile(note)
    try:
        exercise()
    finally:
        sys.setprofile(before)
    return [(name, hook) for name, hook in suspects if _code(getattr(plugin, name)) not in called]


def readers_of_training(plugin: nn.Module, exercise: Callable[[], object]) -> set[CodeType]:
    """Returns the functions that read the plugin's `training` during `exercise`."""
    readers: set[CodeType] = set()

    def read(self: nn.Module) -> bool:
        readers.add(sys._getframe(1).f_code)
        return bool(vars(self)["training"])

    def write(self: nn.Module, mode: bool) -> None:
        vars(self)["training"] = mode

    own_class = type(plugin)
    members = {"training": property(read, write), "__module__": own_class.__module__}
    plugin.__class__ = type(own_class.__name__, (own_class,), members)
    try:
        exercise()
    finally:
        plugin.__class__ = own_class
    return readers


def _lookalikes(plugin: type, hooks: Collection[str]) -> list[tuple[str, str]]:
    own: set[str] = set()
    inherited: set[str] = set()
    for owner in plugin.__mro__:
        if owner is object or is_built_in(owner):
            inherited |= vars(owner).keys()
        else:
            own |= {name for name in vars(owner) if _code(getattr(owner, name, None))}
    found = []
    for name in sorted(own - inherited - set(hooks)):
        near = difflib.get_close_matches(name.lower().strip("_"), hooks, n=1, cutoff=0.7)
        near += [hook for hook in hooks if f"_{hook}_" in f"_{name}_"]
        if near and near[0] not in own:
            found.append((name, near[0]))
    return found


def _code(method: Any) -> CodeType | None:
    function = getattr(method, "__func__", method)
    return inspect.unwrap(function).__code__ if inspect.isfunction(function) else None
