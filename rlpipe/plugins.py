"""Defines the kinds of plugin, and finds a plugin by its name."""

import functools
import importlib
import pkgutil
import sys
import types
from importlib.metadata import EntryPoint, entry_points
from pathlib import Path
from typing import NamedTuple

from rlpipe.errors import InputError, Key, describe_exception, suggest
from rlpipe.system.imports import code_in_use, import_file


class Kind(NamedTuple):
    """Describes one kind of plugin. Packages register a kind's plugins in the entry-point group `rlpipe.<kind>s`."""

    base: str  # the class that each must derive from
    places: tuple[str, ...]  # the settings that name one; * stands for each item of a list, and ? of a map
    arguments: int = 1  # how many rlpipe passes before the options
    supplied: tuple[str, ...] = ()  # keyword arguments that are rlpipe's to set, and so are not options


UNSAVED = "rlpipe_unsaved_"  # begins the name of a module that holds a class whose source could not be kept

BUILT_IN = ("rlpipe", "rlpipe_preprocessors", "torch")  # the packages that the built-in plugins come from

KINDS = {
    "preprocessor": Kind("rlpipe.Preprocessor", ("preprocessors.*", "evaluation.conditions.?.perturb.*"), arguments=0),
    "encoder": Kind("torch.nn.Module", ("network.encoder", "network.vector_encoder")),
    "learner": Kind("rlpipe.Learner", ("learner",)),
    "wrapper": Kind("gymnasium.Wrapper", ("env.wrappers.*", "evaluation.conditions.?.env.wrappers.*")),
    "logger": Kind("rlpipe.Logger", ("loggers.*",), arguments=0),
    "optimizer": Kind(
        "torch.optim.Optimizer",
        ("learner.optimizer",),
        supplied=("lr", "eps", "foreach", "fused", "capturable", "differentiable"),
    ),
}


def kind_at(key: Key) -> str | None:
    """Returns the kind of plugin that the setting at `key` names, if it names one."""
    named = (*key[:2], "?", *key[3:]) if key[:2] == ("evaluation", "conditions") else key
    place = ".".join("*" if isinstance(part, int) else part for part in named)
    return next((name for name, kind in KINDS.items() if place in kind.places), None)


@functools.cache
def registered(kind: str) -> dict[str, list[EntryPoint]]:
    """Returns the entry points of the group `rlpipe.<kind>s`. Several packages may claim one name."""
    claims: dict[str, list[EntryPoint]] = {}
    for entry in entry_points(group=f"rlpipe.{kind}s"):
        claims.setdefault(entry.name, []).append(entry)
    return dict(sorted(claims.items()))


def split_file_name(name: str) -> tuple[str, str] | None:
    """Returns the file and the class of `file.py:Class`. None for any other kind of name."""
    file, _, attribute = name.rpartition(":")
    return (file, attribute) if file.endswith(".py") else None


def short_name(name: str) -> str:
    return name.rpartition(":")[2]


def target_of(kind: str, name: str) -> str:
    """Returns the `module:Class` behind a registered name. Any other name stays as it is."""
    return registered(kind)[name][0].value if name in registered(kind) else name


def is_built_in(plugin: type) -> bool:
    return plugin.__module__.partition(".")[0] in BUILT_IN


def check_name(kind: str, name: str) -> None:
    """Refuses a name that cannot be right, without importing anything."""
    check_file(name)
    if ":" not in name and name not in registered(kind):
        raise InputError(f'unknown {kind} "{name}". {suggest(name, registered(kind))}')


def check_file(name: str) -> None:
    if name.endswith(".py"):
        raise InputError(f'"{name}" names a file but no class. Write {name}:ClassName.')
    if (parts := split_file_name(name)) and Path(parts[0]) not in code_in_use().files:
        read_source(Path(parts[0]))


def import_source(source: str) -> types.ModuleType:
    """Imports a module, or a `file.py`."""
    if source.startswith(UNSAVED) and source not in sys.modules:
        raise InputError("this class lived only in the process that trained the run, which could not keep its source.")
    try:
        return import_file(Path(source)) if source.endswith(".py") else importlib.import_module(source)
    except (Exception, SystemExit) as error:
        raise InputError(f"cannot import {source}:\n{describe_exception(error)}") from None


def find(kind: str, name: str) -> type:
    """Returns the class behind a registered name, `module:Class` or `file.py:Class`."""
    check_name(kind, name)
    if ":" not in name:
        targets = sorted({entry.value for entry in registered(kind)[name]})
        if len(targets) > 1:
            raise InputError(f'several packages register the {kind} "{name}". Write {" or ".join(targets)}.')
        name = targets[0]
    source, _, attribute = name.rpartition(":")
    module = import_source(source)
    found = functools.reduce(lambda owner, part: getattr(owner, part, None), attribute.split("."), module)  # type: ignore[arg-type, return-value]
    if not isinstance(found, type):
        classes = [key for key, value in vars(module).items() if getattr(value, "__module__", 0) == module.__name__]
        raise InputError(f'{source} has no class "{attribute}". {suggest(attribute, classes)}')
    if not issubclass(found, pkgutil.resolve_name(KINDS[kind].base)):
        raise InputError(f"the {kind} {found.__name__} must be a subclass of {KINDS[kind].base}.")
    return found


def read_source(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except (OSError, ValueError):
        advice = "Its path is relative to the file that names it."
        raise InputError(f"cannot read the plugin file {path}. {advice}") from None
