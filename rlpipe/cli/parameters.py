"""What several commands take."""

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


def assignments(help_text: str) -> Any:
    return click.option("--set", "assignments", multiple=True, metavar="KEY=VALUE", help=help_text)
