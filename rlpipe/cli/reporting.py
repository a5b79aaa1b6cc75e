"""Defines `rlpipe plot`, `rlpipe report`, `rlpipe status` and `rlpipe clean`."""

from pathlib import Path
from typing import Any

import click

from rlpipe.cli.parameters import PATH, Command, flags_of, options_from
from rlpipe.config.commands import PlotOptions, ReportOptions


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
    from rlpipe.commands.plot import plot_results
    from rlpipe.rundir.outputs import output_file
    from rlpipe.sources.load import home_of

    options = options_from(PlotOptions, flags)
    with output_file(output[0] if output else None, home_of(sources[0]) / "curves.png") as first:
        paths = first, *output[1:]
        _, assumed = plot_results(sources, paths, options)
    click.echo("\n".join([*assumed, *(f"Wrote {path}" for path in paths)]))


@click.command(cls=Command)
@click.argument("sources", nargs=-1, required=True, metavar="PATH...")
@click.option("-o", "--out", type=PATH, metavar="DIR", help="The folder to write.  [default: report in the first PATH]")
@flags_of(ReportOptions)
def report(sources: tuple[str, ...], out: Path | None, **flags: Any) -> None:
    """Write the verdicts, aggregate statistics, tables and figures for a paper.

    PATHs are as for plot.
    """
    from rlpipe.commands.report import report_results

    page, summary, _ = report_results(
        sources, out, options_from(ReportOptions, flags)
    )  # the summary has the assumptions
    click.echo(f"{summary}\nWrote {page}")


@click.command()
@click.argument("path", type=PATH)
@click.option("--watch", is_flag=True, help="Keep the table live, until no run is pending or running.")
def status(path: Path, watch: bool) -> None:
    """Show each experiment under PATH in one line, with its description, progress, size and verdict.

    On one experiment, show each run's state, progress, score and speed, or why it failed.
    """
    from rich.console import Console

    from rlpipe.commands import status
    from rlpipe.progress.overview import overview_table

    overviews, statuses = status.status(path, watch)
    console = Console(highlight=False)
    console.width = console.width if console.is_terminal else 10_000  # a row stays one line for grep
    if overviews:
        console.print(overview_table(overviews, path))
    if statuses:
        from rlpipe.progress.status import status_table

        if overviews:
            console.print()
        console.print(status_table(statuses))
    for overview in overviews:
        if overview.error:
            click.secho(f"\n{overview.path}: {overview.error}", fg="red")
    for run in statuses:
        if run.error:
            click.secho(f"\n{run.name}: {run.error}", fg="red")


@click.command()
@click.argument("path", type=PATH)
@click.option("-y", "--yes", is_flag=True, help="Do not ask first.")
@click.option("--dry-run", is_flag=True, help="Only list what would go.")
def clean(path: Path, yes: bool, dry_run: bool) -> None:
    """Free the space of the trash, and of finished runs' checkpoints.

    Scores, verdicts and reports stay as they are. A cleaned run can no longer be evaluated, exported, extended or
    reused by another experiment.
    """
    from rlpipe.commands.clean import Cleaning

    cleaning = Cleaning(path)
    click.echo("\n".join(cleaning.describe()))
    if not cleaning.items or dry_run:
        return
    if not yes and not click.confirm("Delete them?"):
        return click.echo("Nothing was deleted.")
    click.echo(cleaning.carry_out())
