"""Defines `rlpipe plot`, `rlpipe report` and `rlpipe status`."""

from pathlib import Path
from typing import Any

import click

from rlpipe.cli.parameters import PATH, Command, flags_of, options_from
from rlpipe.config.commands import PlotOptions, ReportOptions
from rlpipe.errors import InputError, warn


@click.command(cls=Command)
@click.argument("sources", nargs=-1, required=True, metavar="PATH...")
@click.option(
    "-o",
    "--output",
    type=PATH,
    multiple=True,
    metavar="FILE",
    help="A .png, .pdf or .svg, or a .csv for the numbers. Repeatable.  [default: curves.png in the first PATH]",
)
@flags_of(PlotOptions)
def plot(sources: tuple[str, ...], output: tuple[Path, ...], **flags: Any) -> None:
    """Draw curves, with a panel for each game and a band over each variant's seeds.

    A PATH is a folder of runs, another program's logs, a table of scores, or published:NAME. Write LABEL=PATH to give
    its variant a name. The manual lists the formats.
    """
    from rlpipe.results.plot import draw_curves
    from rlpipe.results.pooling import split_unlike
    from rlpipe.results.sources.facts import assumptions
    from rlpipe.results.sources.load import home_of, read_sources, warnings_of
    from rlpipe.rundir.outputs import output_file

    options = options_from(PlotOptions, flags)
    runs = split_unlike(read_sources(sources, options.statements()))
    for warning in warnings_of(runs):
        warn(warning)
    with output_file(output[0] if output else None, home_of(sources[0]) / "curves.png") as first:
        paths = first, *output[1:]
        draw_curves(runs, paths, options)
    click.echo("\n".join([*assumptions(runs), *(f"Wrote {path}" for path in paths)]))


@click.command(cls=Command)
@click.argument("sources", nargs=-1, required=True, metavar="PATH...")
@click.option("-o", "--out", type=PATH, metavar="DIR", help="The folder to write.  [default: report in the first PATH]")
@flags_of(ReportOptions)
def report(sources: tuple[str, ...], out: Path | None, **flags: Any) -> None:
    """Write the verdicts, aggregate statistics, tables and figures for a paper.

    PATHs are as for plot.
    """
    from rlpipe.results.report.write import write_report
    from rlpipe.results.sources.load import home_of
    from rlpipe.results.study import read_study

    options = options_from(ReportOptions, flags)
    study = read_study(sources, options)
    page, summary, caveats = write_report(study, out or home_of(sources[0]) / "report", options.captions)
    for caveat in caveats:
        click.echo(f"Warning: {caveat}", err=True)
    click.echo(f"{summary}\nWrote {page}")


@click.command()
@click.argument("path", type=PATH)
@click.option("--watch", is_flag=True, help="Keep the table live, until no run is pending or running.")
def status(path: Path, watch: bool) -> None:
    """Show each run's state, progress, score and speed, or why it failed."""
    from rich.console import Console

    from rlpipe.launch.status import read_status, status_table
    from rlpipe.rundir.folder import RunFolder

    if not (folders := RunFolder.find_all(path)):
        raise InputError(f"{path}: there are no runs here.")
    if watch:
        from rlpipe.launch.progress import follow

        follow(path)
        folders = RunFolder.find_all(path)
    console = Console(highlight=False)
    console.width = console.width if console.is_terminal else 10_000  # a row stays one line for grep
    statuses = [read_status(folder) for folder in folders]
    console.print(status_table(statuses))
    for each in statuses:
        if each.error:
            click.secho(f"\n{each.name}: {each.error}", fg="red")
