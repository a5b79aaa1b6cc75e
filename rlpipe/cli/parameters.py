"""What several commands take."""

from pathlib import Path
from typing import Any

import click

from rlpipe.config.numbers import parse_number

PATH = click.Path(path_type=Path)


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
