"""Makes a preprocessor from what the user wrote in a chain's list: a name, a class, a map with `type`, or an object."""

import weakref
from collections.abc import Mapping
from typing import Any, NamedTuple

from rlpipe import plugins
from rlpipe.config import components
from rlpipe.config.validation import INHERITED
from rlpipe.errors import InputError, blame
from rlpipe.preprocess.base import Preprocessor

Written = str | type[Preprocessor] | Preprocessor | Mapping[str, Any]

_IN_A_CHAIN: "weakref.WeakSet[Preprocessor]" = weakref.WeakSet()


class StageEntry(NamedTuple):
    """Holds a preprocessor that has not been set up, and the observation that it was asked to apply to."""

    name: str
    plugin: Preprocessor
    key: str | None = None


def make_entry(written: Written) -> StageEntry:
    options: dict[str, Any] = dict(written) if isinstance(written, Mapping) else {"type": written}
    if "type" not in options:
        raise InputError(f'a stage with options needs its type, as in {{"type": "clip_reward", ...}}, not {options}.')
    named = options.pop("type")
    key = options.pop("key", None)
    if isinstance(named, Preprocessor):
        return _entry_of_object(named, key, options)
    if named in (INHERITED, ...):
        raise InputError("... stands for a preset's stages, and a Chain has no preset. Write the stages out.")
    if isinstance(named, str):
        name = plugins.short_name(named)
        plugin_class = plugins.find("preprocessor", named)
    elif isinstance(named, type) and issubclass(named, Preprocessor):
        name = named.__name__
        plugin_class = named
    else:
        raise InputError(f"a stage is a name, a map with its type, or an rlpipe.Preprocessor, and not {named!r}.")
    with blame(f'the constructor of the preprocessor "{name}"'):
        return StageEntry(name, components.instantiate("preprocessor", plugin_class, options), key)


def _entry_of_object(plugin: Preprocessor, key: str | None, options: Mapping[str, Any]) -> StageEntry:
    name = type(plugin).__name__
    if options:
        raise InputError(f"{name} has been made already, so it cannot take {', '.join(options)}. Pass the class.")
    if plugin in _IN_A_CHAIN:
        raise InputError(f"this {name} is in a chain already, and the two would share its state. Make a new one.")
    _IN_A_CHAIN.add(plugin)
    return StageEntry(name, plugin, key)
