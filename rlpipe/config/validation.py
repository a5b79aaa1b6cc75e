"""Defines the base of all settings, and errors that say what is wrong and what to write instead."""

import re
from collections.abc import Iterator, Mapping
from typing import Annotated, Any, Literal, TypeVar, get_args, get_origin

from pydantic import BaseModel, ConfigDict, Field, ValidationError, ValidationInfo, field_validator

from rlpipe import plugins
from rlpipe.config.document import COMMA_ADVICE
from rlpipe.config.numbers import parse_number
from rlpipe.errors import InputError, Key, dotted, suggest

INHERITED = "..."  # in a list of components, stands for the list that it replaces

Count = Annotated[int, Field(ge=1, le=10**15)]
Natural = Annotated[int, Field(ge=0, le=10**15)]
Positive = Annotated[float, Field(gt=0)]
NonNegative = Annotated[float, Field(ge=0)]
Share = Annotated[float, Field(ge=0, le=1)]


class Settings(BaseModel):
    """Refuses unknown keys, and reads `400k`, `1e7` and quoted numbers wherever a number is wanted."""

    model_config = ConfigDict(
        extra="forbid", allow_inf_nan=False, defer_build=True, arbitrary_types_allowed=True, protected_namespaces=()
    )

    @field_validator("*", mode="before")
    @classmethod
    def _read_numbers(cls, value: Any, info: ValidationInfo) -> Any:
        kinds = set(_leaf_types(cls.model_fields[str(info.field_name)].annotation))
        return _as_numbers(value) if kinds & {int, float} and not kinds & {str, bool, dict, Any} else value


class Component(Settings):
    """Holds a plugin's name, and its options."""

    model_config = ConfigDict(extra="allow")

    type: str

    @property
    def options(self) -> dict[str, Any]:
        return dict(self.model_extra or {})


S = TypeVar("S", bound=Settings)


def validate(model: type[S], values: Mapping[str, Any], key: Key = ()) -> S:
    """Returns `values` as a `model`, or an InputError about the first thing wrong. `key` is where `values` stand."""
    try:
        return model.model_validate(values)
    except ValidationError as failure:
        errors = failure.errors()
    # A misspelt key explains a missing one, so it goes first.
    error = min(errors, key=lambda error: error["type"] != "extra_forbidden")
    where = _written_path(values, error["loc"], error["type"] == "missing")
    cause = error.get("ctx", {}).get("error")
    if isinstance(cause, InputError):
        where = (*key, *where, *(cause.key or ()))
        raise InputError(f"{dotted(where)}: {cause}" if where else str(cause), where)
    name = dotted((*key, *where))
    if error["type"] == "extra_forbidden":
        message = f'unknown key "{name}". {_suggest_key(model, where)}'
    elif error["type"] == "missing":
        message = f"{name} is required."
    else:
        # A union fails once for each of its members.
        wanted = [_wanted(other) for other in errors if _written_path(values, other["loc"], False) == where]
        message = f"{name} must be {' or '.join(dict.fromkeys(wanted))}, not {_show(error['input'])}."
        if error["type"] == "literal_error" and isinstance(error["input"], str) and len(wanted) == 1:
            near = suggest(error["input"], re.findall(r"'(.*?)'", wanted[0]))
            message += f" {near}" if near.startswith("Did") else ""
    raise InputError(message, (*key, *where))


def _as_numbers(value: Any) -> Any:
    if isinstance(value, list):
        return [_as_numbers(item) for item in value]
    if isinstance(value, bool):
        raise InputError(f"a number is needed here, not {_show(value)}.")
    if isinstance(value, str) and re.fullmatch(r"[-+]?[\d.]+(,[\d.]+)+([eE][-+]?\d+|[kKM])?", value.strip()):
        raise InputError(f"the number {value} has a comma. {COMMA_ADVICE}.")
    if isinstance(value, str) and (number := parse_number(value)) is not None:
        return number
    return value


def _leaf_types(annotation: Any) -> Iterator[Any]:
    origin, arguments = get_origin(annotation), get_args(annotation)
    if origin is Annotated:
        yield from _leaf_types(arguments[0])
    elif origin is not Literal:
        yield origin or annotation
        for argument in arguments:
            yield from _leaf_types(argument)


def _written_path(values: Any, location: Key, missing: bool) -> Key:
    """Returns Pydantic's location, less the names of union members that it puts in."""
    path = []
    for part in location:
        items = dict(enumerate(values)) if isinstance(values, list) else values
        if isinstance(items, Mapping) and part in items:
            path.append(part)
            values = items[part]
    return (*path, location[-1]) if missing else tuple(path)


def _suggest_key(model: type[BaseModel], where: Key) -> str:
    for part in where[:-1]:
        model = _sections(model).get(str(part), model)
    name = str(where[-1])
    if homes := [section for section, inner in _sections(model).items() if name in inner.model_fields]:
        return f'It belongs under "{homes[0]}".'
    if name in plugins.registered("logger") and "loggers" in model.model_fields:
        return f"Remove it. To log there, write loggers: [{name}]."
    if "." in name and name.split(".")[0] in model.model_fields:
        return "In a file, nest it: {}: {{{}: ...}}.".format(*name.split(".", 1))
    return suggest(name, [*model.model_fields, *getattr(model, "other_keys", ())])


def _sections(model: type[BaseModel]) -> dict[str, type[BaseModel]]:
    kinds = ((name, kind) for name, field in model.model_fields.items() for kind in _leaf_types(field.annotation))
    return {name: kind for name, kind in kinds if isinstance(kind, type) and issubclass(kind, BaseModel)}


def _wanted(error: Mapping[str, Any]) -> str:
    kind = error["type"].split("_")[0]
    plain = {"int": "a whole number", "float": "a number", "bool": "true or false", "string": "text"}
    plain |= {"list": "a list", "tuple": "a list", "dict": "a map of key: value", "model": "a map of key: value"}
    if kind == "too":
        bound, key = ("least", "min_length") if error["type"] == "too_short" else ("most", "max_length")
        return f"a list of at {bound} {error['ctx'][key]}"
    return plain.get(kind, error["msg"].removeprefix("Input should be ").removeprefix("Value error, "))


def _show(value: Any) -> str:
    if value is None or isinstance(value, bool):
        return {None: "null", True: "true", False: "false"}[value]
    shown = f'"{value}"' if isinstance(value, str) else str(value)
    return shown if len(shown) <= 60 else f"{shown[:57]}..."
