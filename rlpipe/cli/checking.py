"""Defines `rlpipe gpu-check`."""

import sys
from pathlib import Path

import click

from rlpipe.cli.parameters import PATH, Command
from rlpipe.config.schema import check_device
from rlpipe.system import machine


@click.command("gpu-check", cls=Command)
@click.option("--device", default="auto", show_default=True, help="cuda, cuda:N or mps. cpu rehearses the steps.")
@click.option(
    "--minutes",
    type=click.FloatRange(min=0, min_open=True),
    default=9.5,
    show_default=True,
    help="What is left after this long is not tried.",
)
@click.option("--only", multiple=True, metavar="TEXT", help="Take only the steps with this in their name. Repeatable.")
@click.option("-o", "--output", type=PATH, metavar="FILE", help="Where the results go.  [default: gpu-check.md]")
def gpu_check(device: str, minutes: float, only: tuple[str, ...], output: Path | None) -> None:
    """Compare a GPU's results with the CPU's, time it, and print a table for a bug report.

    The cheapest steps come first, and each result is saved as it comes.
    """
    machine.prepare_process()
    from rlpipe.commands import gpu_check
    from rlpipe.rundir.outputs import output_file

    with output_file(output, Path("gpu-check.md")) as report:
        table, passed = gpu_check.gpu_check(check_device(device), minutes, only, report, click.echo)
    click.echo(f"\n{table}\nWrote {report}")
    sys.exit(0 if passed else 1)
