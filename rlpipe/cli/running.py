"""`rlpipe run` and `rlpipe tune`."""

from pathlib import Path
from typing import Any

import click

from rlpipe.cli.parameters import PATH, Command, Count, assignments
from rlpipe.errors import require_extra
from rlpipe.experiment.engines import ENGINES
from rlpipe.system import machine


@click.command(cls=Command)
@click.argument("file", type=PATH)
@assignments("Override a setting, such as learner.lr=1e-3. The value is YAML. Repeatable.")
@click.option(
    "--variant",
    multiple=True,
    metavar="NAME",
    help="Run only this variant; if the file has none, name its runs. Repeatable.",
)
@click.option("--out", type=PATH, default="results", show_default=True, metavar="DIR", help="Where run folders go.")
@click.option("--overwrite", is_flag=True, help="Start all these runs afresh. The old ones move to .trash.")
@click.option("--overwrite-changed", is_flag=True, help="The same, for only those whose settings or plugins differ.")
@click.option("--dry-run", is_flag=True, help="Check everything and list the runs and estimate their time.")
@click.option("--jobs", type=Count(), metavar="N", help="Runs at once.  [default: 1 locally, else all]")
@click.option("--engine", type=click.Choice(list(ENGINES)), default="local", show_default=True)
def run(
    file: Path, assignments: tuple[str, ...], variant: tuple[str, ...], overwrite_changed: bool, **flags: Any
) -> None:
    """Train every run that FILE describes.

    Run it again to resume unfinished runs; finished ones are skipped. FILE can also be one run's folder.
    """
    from rlpipe.config.merge import parse_assignment
    from rlpipe.experiment.api import Request, run_experiment

    if overwrite_changed:
        if flags["overwrite"]:
            raise click.UsageError("Give --overwrite or --overwrite-changed, not both.")
        flags["overwrite"] = "changed"
    run_experiment(file, [parse_assignment(each) for each in assignments], variant, Request(**flags))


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

    tune.tune(file, [parse_assignment(each) for each in assignments], tune.Request(**flags))
