"""Reads a plugin's options off its constructor, completes them, and builds the plugin with them."""

import functools
import inspect
from collections.abc import Iterator, Mapping
from typing import Any, get_type_hints

from pydantic import ConfigDict, create_model

from rlpipe.config.schema import Config, LearnerConfig
from rlpipe.config.validation import Component, Settings, validate
from rlpipe.errors import InputError, Key, about, dotted
from rlpipe.plugins import KINDS, find, is_built_in
from rlpipe.system import secrets


@functools.cache
def options_model(kind: str, plugin: type) -> type[Settings]:
    """Returns a plugin's options: the keyword arguments of its constructor, with their annotations and defaults.

    A constructor that takes `**options` also takes what the next class up takes.
    """
    fields: dict[str, Any] = {}
    base: type[Settings] = Settings
    for owner in plugin.__mro__:
        if isinstance(model := vars(owner).get("Options"), type) and issubclass(model, Settings):
            base = model
            break
        if owner is object or owner.__module__.startswith("torch.nn") or owner.__name__ == "Optimizer":
            base = _AnyOptions if "__init__" in vars(plugin) else Settings
            break
        if "__init__" in vars(owner):
            parameters = list(inspect.signature(vars(owner)["__init__"]).parameters.values())[1:]
            fields = _fields(owner, parameters[KINDS[kind].arguments :]) | fields
            if not any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters):
                break
    fields = {name: field for name, field in fields.items() if name not in KINDS[kind].supplied}
    return create_model(plugin.__name__, __base__=base, **fields)


def complete(config: Config) -> None:
    """Writes out the options of every plugin that `config` names. This imports them."""
    for kind, key, component in config.components():
        with about(*key, "type"):
            plugin = find(kind, component.type)
        inherited = _inherit(plugin, component) if isinstance(component, LearnerConfig) else {}
        component.__pydantic_extra__ = complete_options(kind, plugin, inherited | component.options, key)


def complete_options(kind: str, plugin: type, options: Mapping[str, Any], key: Key) -> dict[str, Any]:
    """Returns `options`, validated and with the defaults filled in.

    Defaults that YAML cannot hold, or that a run's folder must not, are left to Python.
    """
    model = options_model(kind, plugin)
    if kind == "preprocessor" and (taken := {"type", "key"} & model.model_fields.keys()):
        raise InputError(f'{dotted(key)}: rlpipe keeps the option "{min(taken)}" for itself. Rename it.', key)
    plain = {name: value for name, value in validate(model, options, key) if _is_plain(value)}
    if not is_built_in(plugin):  # its defaults may have come from the environment
        plain = {name: value for name, value in plain.items() if name in options or not _may_be_secret(name, value)}
    return plain | {name: value for name, value in options.items() if name not in plain}


def construct(kind: str, component: Component, *arguments: Any, **supplied: Any) -> Any:
    return instantiate(kind, find(kind, component.type), secrets.reveal(component.options), *arguments, **supplied)


def instantiate(kind: str, plugin: type, options: Mapping[str, Any], /, *arguments: Any, **supplied: Any) -> Any:
    """Calls a plugin's constructor with its validated options."""
    return plugin(*arguments, **dict(validate(options_model(kind, plugin), options)), **supplied)


def settings_at_default(config: Config) -> list[str]:
    """Returns the dotted keys of the complete settings that have their default values. This imports the plugins."""
    usual = Config.of({"name": config.name, "env": {"game": config.env.game, "id": config.env.id}})
    keys = list(_equal_keys(config.model_dump(mode="json"), usual.model_dump(mode="json"), ""))
    for kind, key, component in config.components():
        fields = options_model(kind, find(kind, component.type)).model_fields
        defaults = {
            name: field.get_default(call_default_factory=True)
            for name, field in fields.items()
            if not field.is_required()
        }
        plain = Component(type="", **{name: value for name, value in defaults.items() if _is_plain(value)})
        keys += _equal_keys(component.model_dump(mode="json"), plain.model_dump(mode="json"), f"{dotted(key)}.")
    return sorted(set(keys))


def _equal_keys(values: dict[str, Any], defaults: dict[str, Any], prefix: str) -> Iterator[str]:
    for name in values.keys() & defaults.keys():
        if values[name] == defaults[name]:
            yield prefix + name
        if isinstance(values[name], dict) and isinstance(defaults[name], dict):
            yield from _equal_keys(values[name], defaults[name], f"{prefix}{name}.")


def _may_be_secret(name: str, value: Any) -> bool:
    if isinstance(value, bool | int | float | None | Settings):
        return False
    return bool(secrets.variable_in(value)) or secrets.hide(str(value), name) != str(value)


class _AnyOptions(Settings):
    model_config = ConfigDict(extra="allow")


def _inherit(plugin: type, learner: LearnerConfig) -> dict[str, Any]:
    """Returns, for a subclass of a built-in learner, the options that earlier layers gave its parents.

    They are lost where a layer in between named a learner of another family.
    """
    later, options = [plugin], dict[str, Any]()
    while learner.replaced:
        earlier = learner.replaced.pop()
        if hasattr(plugin, "Options"):
            try:
                parent = find("learner", earlier.type)
            except InputError:  # it is no longer named, so it need not exist
                parent = object
            if hasattr(parent, "Options") and all(issubclass(each, parent) for each in later):
                options = earlier.options | options
            later.append(parent)
    if refused := options.keys() - options_model("learner", plugin).model_fields.keys():
        problem = f"{plugin.__name__} does not take {', '.join(sorted(refused))}, which its parent was given"
        advice = "End its __init__'s arguments with **options, and call super().__init__(task, **options)."
        raise InputError(f"{problem}. {advice}", ("learner", "type"))
    return options


def _fields(owner: type, parameters: list[inspect.Parameter]) -> dict[str, Any]:
    try:
        hints = get_type_hints(vars(owner)["__init__"], include_extras=True)
    except (NameError, TypeError):  # annotations that only a type checker can resolve
        hints = {}
    fields = {}
    for parameter in parameters:
        if parameter.kind in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY):
            hint = hints.get(parameter.name, Any)
            default = ... if parameter.default is parameter.empty else parameter.default
            fields[parameter.name] = (hint | None if default is None and hint is not Any else hint, default)
    return fields


def _is_plain(value: Any) -> bool:
    if isinstance(value, dict):
        return all(isinstance(key, str) and _is_plain(item) for key, item in value.items())
    if isinstance(value, list | tuple):
        return all(map(_is_plain, value))
    return type(value) in (str, int, float, bool, type(None)) or isinstance(value, Settings)
