"""`rlpipe eval`, `rlpipe replay` and `rlpipe export`."""

from pathlib import Path
from typing import Any

import click

from rlpipe.cli.parameters import PATH, Command, Count
from rlpipe.system import machine


@click.command("eval", cls=Command)
@click.argument("path", type=PATH)
@click.option(
    "--condition",
    multiple=True,
    metavar="NAME",
    help="default, or one of evaluation.conditions. Repeatable.  [default: all]",
)
@click.option("--episodes", type=Count(), metavar="N", help="Whole games.  [default: evaluation.episodes, 10]")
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
    machine.prepare_process()
    from rlpipe.experiment import evaluate

    evaluate.evaluate(path, evaluate.Request(**flags))


@click.command(cls=Command)
@click.argument("run", type=PATH)
@click.option(
    "--game",
    default="best",
    show_default=True,
    metavar="best|worst|last|ROW",
    help="ROW counts the rows of episodes.csv from 1.",
)
@click.option(
    "-o",
    "--output",
    type=PATH,
    metavar="FILE",
    help="A .webm (for browsers) or .mp4.  [default: replay.webm]",
)
def replay(run: Path, game: str, output: Path | None) -> None:
    """Film a game of training, by playing its actions again."""
    from rlpipe.evaluation import replay
    from rlpipe.rundir.folder import RunFolder
    from rlpipe.rundir.outputs import output_file

    with output_file(output, Path("replay.webm")) as path:
        click.echo(replay.replay(RunFolder.find_one(run), game, path))


@click.command(cls=Command)
@click.argument("run", type=PATH)
@click.option("-o", "--output", type=PATH, required=True, metavar="FILE", help="An .onnx or a .pt2.")
def export(run: Path, output: Path) -> None:
    """Write the preprocessors and the policy as one graph, from raw observations to greedy actions.

    RUN is a run's folder, or one of its checkpoint files.
    """
    from rlpipe.evaluation import export

    click.echo(export.export(run, output))
