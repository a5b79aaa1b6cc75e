"""`rlpipe run` and `rlpipe tune`."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from rlpipe.cli.parameters import PATH, Command, Count, assignments, together
from rlpipe.errors import require_extra
from rlpipe.experiment.engines import ENGINES
from rlpipe.experiment.request import Request
from rlpipe.system import machine

if TYPE_CHECKING:
    from rlpipe.config.document import Node

RUN_FLAGS = ("assignments", "variant", "out", "overwrite", "overwrite_changed", "dry_run", "jobs", "engine")

run_flags = together(
    assignments("Override a setting, such as learner.lr=1e-3. The value is YAML. Repeatable."),
    click.option(
        "--variant",
        multiple=True,
        metavar="NAME",
        help="Run only this variant; if the file has none, name its runs. Repeatable.",
    ),
    click.option("--out", type=PATH, default="results", show_default=True, metavar="DIR", help="Where run folders go."),
    click.option("--overwrite", is_flag=True, help="Start all these runs afresh. The old ones move to .trash."),
    click.option("--overwrite-changed", is_flag=True, help="The same, for only those whose settings or code differ."),
    click.option("--dry-run", is_flag=True, help="Check everything and estimate the time, but train nothing."),
    click.option("--jobs", type=Count(), metavar="N", help="Runs at once.  [default: 1 locally, else all]"),
    click.option("--engine", type=click.Choice(list(ENGINES)), default="local", show_default=True),
)


def parse_run_flags(flags: dict[str, Any]) -> tuple[list[tuple[str, "Node"]], tuple[str, ...], Request]:
    """Returns the overrides, the variants, and the rest of the `RUN_FLAGS`."""
    from rlpipe.config.merge import parse_assignment

    if flags.pop("overwrite_changed"):
        if flags["overwrite"]:
            raise click.UsageError("Give --overwrite or --overwrite-changed, not both.")
        flags["overwrite"] = "changed"
    overrides, variants = list(map(parse_assignment, flags.pop("assignments"))), flags.pop("variant")
    return overrides, variants, Request(**flags)


@click.command(cls=Command)
@click.argument("file", type=PATH)
@run_flags
def run(file: Path, **flags: Any) -> None:
    """Train every run that FILE describes.

    Run it again to resume unfinished runs; finished ones are skipped. FILE can also be one run's folder.
    """
    from rlpipe.experiment.api import run_experiment

    run_experiment(file, *parse_run_flags(flags))


@click.command(cls=Command)
@click.argument("file", type=PATH)
@assignments("Override a setting, such as tune.trials=40. The value is YAML. Repeatable.")
@click.option("--out", type=PATH, default="results", show_default=True, metavar="DIR", help="Where results go.")
@click.option("--overwrite", is_flag=True, help="Start the search afresh. The old one moves to .trash.")
@click.option("--jobs", type=Count(), metavar="N", help="Runs at once.  [default: 1 locally, else all]")
@click.option("--engine", type=click.Choice(list(ENGINES)), default="local", show_default=True)
def tune(file: Path, assignments: tuple[str, ...], **flags: Any) -> None:
    """Search FILE's tune.space, with the same budget for every variant, and write best.yaml.

    Run it again to resume, or with more tune.trials to go on.
    """
    require_extra("tune", "optuna")
    machine.prepare_process()
    from rlpipe.config.merge import parse_assignment
    from rlpipe.tuning import tune

    tune.tune(file, [parse_assignment(each) for each in assignments], Request(**flags))
