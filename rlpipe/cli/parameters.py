"""What several commands take."""

import functools
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from rlpipe.config.numbers import parse_number
from rlpipe.errors import as_path, warn


class _HomePath(click.Path):
    """A shell leaves the `~` of `--out=~/x` alone."""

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


class Count(click.ParamType):
    """A positive whole number, which may be written as 400k or 1e6."""

    name = "count"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> int:
        number = parse_number(str(value))
        if not isinstance(number, int) or number < 1:
            self.fail(f"{value} is not a whole number of at least 1.", param, ctx)
        return number


class Limit(click.ParamType):
    """One end of an axis."""

    name = "limit"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> float | None:
        number = parse_number(str(value))
        if value != "auto" and (number is None or not abs(number) < 1e300):
            self.fail(f"{value} is neither a number nor auto.", param, ctx)
        return number


class Size(click.ParamType):
    name = "size"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> tuple[float, float]:
        sides = [parse_number(side.strip()) or 0 for side in re.split("[xX,\N{MULTIPLICATION SIGN}]", str(value))]
        if len(sides) != 2 or not all(0.5 <= side <= 100 for side in sides):
            self.fail(f"{value} is not a width and a height of 0.5 to 100 inches, such as 3.3x2.5.", param, ctx)
        return sides[0], sides[1]


def assignments(help_text: str) -> Any:
    return click.option("--set", "assignments", multiple=True, metavar="KEY=VALUE", help=help_text)


def together(*options: Callable[[Any], Any]) -> Callable[[Any], Any]:
    """Joins the decorators of several options into one."""
    return lambda command: functools.reduce(lambda decorated, option: option(decorated), reversed(options), command)
