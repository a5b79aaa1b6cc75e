"""Defines `rlpipe eval`, `rlpipe replay` and `rlpipe export`."""

from pathlib import Path
from typing import Any

import click

from rlpipe.cli.parameters import PATH, Command, flags_of, options_from
from rlpipe.config.commands import EvalOptions
from rlpipe.system import machine


@click.command("eval", cls=Command)
@click.argument("path", type=PATH)
@flags_of(EvalOptions)
def evaluate(path: Path, **flags: Any) -> None:
    """Play trained agents, and save the scores in their runs' folders.

    PATH is a folder of runs, one run, or one of its checkpoint files. What has been played before is not played again.
    """
    options = options_from(EvalOptions, flags)
    machine.prepare_process()
    from rlpipe.commands import evaluate

    evaluate.evaluate(path, options)


@click.command(cls=Command)
@click.argument("run", type=PATH)
@click.option(
    "--episode",
    default="best",
    show_default=True,
    metavar="best|worst|last|ROW",
    help="Which episode to film. ROW counts the rows of episodes.csv from 1.",
)
@click.option(
    "-o",
    "--output",
    type=PATH,
    metavar="FILE",
    help="A .webm (for browsers) or .mp4.  [default: replay.webm]",
)
def replay(run: Path, episode: str, output: Path | None) -> None:
    """Film an episode of training, by playing its actions again."""
    from rlpipe.commands.replay import replay
    from rlpipe.rundir.folder import RunFolder
    from rlpipe.rundir.outputs import output_file

    with output_file(output, Path("replay.webm")) as path:
        click.echo(replay(RunFolder.find_one(run), episode, path))


@click.command(cls=Command)
@click.argument("run", type=PATH)
@click.option("-o", "--output", type=PATH, required=True, metavar="FILE", help="An .onnx or a .pt2.")
def export(run: Path, output: Path) -> None:
    """Write the preprocessors and the policy as one graph, from raw observations to greedy actions.

    RUN is a run's folder, or one of its checkpoint files.
    """
    from rlpipe.commands import export

    click.echo(export.export(run, output))
