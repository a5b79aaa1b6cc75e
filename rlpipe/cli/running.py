"""`rlpipe run` and `rlpipe eval`."""

from pathlib import Path
from typing import Any

import click
from click.core import ParameterSource

from rlpipe.cli.parameters import PATH, Command, Count, assignments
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
@click.option("--dry-run", is_flag=True, help="Check everything and list the runs, but create nothing.")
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


@click.command("eval", cls=Command)
@click.argument("path", type=PATH)
@click.option(
    "--condition",
    multiple=True,
    metavar="NAME",
    help="default, or one of evaluation.conditions. Repeatable.  [default: all]",
)
@click.option(
    "--episodes", type=Count(), default=10, metavar="N", help="Whole games.  [default: evaluation.episodes, 10]"
)
@click.option(
    "--greedy/--sample", default=None, help="Take the best action, or draw one.  [default: evaluation.greedy]"
)
@click.option("--protocol", type=click.Choice(["classic", "sticky"]), help="[default: the run's own]")
@click.option("--seed", type=click.IntRange(min=0), default=0, metavar="N", help="Picks other fresh games.")
@click.option("--steps", type=Count(), metavar="N", help="Play each run's milestone of this many steps.")
@click.option("--jobs", type=Count(), default=1, show_default=True, metavar="N", help="Evaluations at once.")
@click.option("--device", default="auto", show_default=True)
@click.option("--video", type=PATH, metavar="FILE", help="Also record one game, as .webm (for browsers) or .mp4.")
@click.option("--show-input", is_flag=True, help="In the video, show what the network sees beside the game.")
def evaluate(path: Path, **flags: Any) -> None:
    """Play trained agents, and save the scores in their runs' folders.

    PATH is a folder of runs, one run, or one of its checkpoint files. What has been played before is not played again.
    """
    if flags["show_input"] and not flags["video"]:
        raise click.UsageError("--show-input needs --video FILE.")
    if click.get_current_context().get_parameter_source("episodes") is ParameterSource.DEFAULT:
        flags["episodes"] = None
    machine.prepare_process()
    from rlpipe.experiment import evaluate

    evaluate.evaluate(path, evaluate.Request(**flags))
