"""Defines what several commands take."""

import functools
import sys
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, Literal, get_args, get_origin

import click
from pydantic.fields import FieldInfo

from rlpipe.config.commands import Flag, SourceOptions
from rlpipe.config.numbers import parse_number
from rlpipe.config.validation import S, Settings, validate
from rlpipe.errors import as_path, warn


class _HomePath(click.Path):
    """Expands `~`. A shell leaves the `~` of `--out=~/x` alone."""

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        return super().convert(as_path("a path", value), param, ctx)


PATH = _HomePath(path_type=Path)


class Command(click.Command):
    """Says so when an option that takes one value is given several."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        given = self.make_parser(ctx).parse_args(list(args))[2]
        for option in dict.fromkeys(given):
            if isinstance(option, click.Option) and given.count(option) > 1 and not (option.multiple or option.is_flag):
                warn(f"{option.opts[-1]} takes one value, so only the last that was given counts.")
        return super().parse_args(ctx, args)


class CountType(click.ParamType):
    """Reads a positive whole number, which may be written as 400k or 1e6."""

    name = "count"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> int:
        number = parse_number(str(value))
        if not isinstance(number, int) or number < 1:
            self.fail(f"{value} is not a whole number of at least 1.", param, ctx)
        return number


class JobsType(CountType):
    """Reads a count, or `auto` as None."""

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        return None if value == "auto" else super().convert(value, param, ctx)


def flags_of(model: type[Settings]) -> Callable[[Any], Any]:
    """Returns a decorator that gives a command a flag for each of the model's options."""
    own_first = sorted(model.model_fields.items(), key=lambda item: item[0] in SourceOptions.model_fields)
    return together(*(_flag(name, field) for name, field in own_first))


def options_from(model: type[S], flags: Mapping[str, Any]) -> S:
    """Validates those of a command's flags that `flags_of` gave it."""
    return validate(model, {name: flags[name] for name in model.model_fields if flags[name] not in (None, ())})


def _flag(name: str, field: FieldInfo) -> Callable[[Any], Any]:
    (flag,) = (each for each in field.metadata if isinstance(each, Flag))
    kinds = [field.annotation, *get_args(field.annotation)]
    settings: dict[str, Any] = {"help": flag.help, "metavar": flag.metavar, "default": field.default}
    if bool in kinds:
        settings["is_flag"] = True
    else:
        choices = [choice for kind in kinds if get_origin(kind) is Literal for choice in get_args(kind)]
        settings["type"] = click.Choice(choices) if choices else click.UNPROCESSED
        settings |= {"nargs": flag.values, "multiple": flag.repeatable, "show_default": field.default not in (None, [])}
    if flag.repeatable:
        settings["help"] = f"Repeatable. {flag.help}"
    return click.option(*(flag.names or [f"--{name.replace('_', '-')}"]), name, **settings)


def assignments(help_text: str) -> Any:
    return click.option("--set", "assignments", multiple=True, metavar="KEY=VALUE", help=help_text)


def together(*options: Callable[[Any], Any]) -> Callable[[Any], Any]:
    """Joins the decorators of several options into one."""
    return lambda command: functools.reduce(lambda decorated, option: option(decorated), reversed(options), command)


def find_modules_here() -> None:
    """Lets `module:Class` find a module in the current folder, where it shadows none.

    Only commands that run the user's code do this, since a library's optional import would find a file here too.
    """
    sys.path.append(str(Path.cwd()))
