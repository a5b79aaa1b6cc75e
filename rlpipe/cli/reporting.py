"""`rlpipe plot`, `rlpipe report` and `rlpipe status`."""

import os
from pathlib import Path

import click

from rlpipe.cli.parameters import PATH, Count
from rlpipe.errors import InputError


@click.command()
@click.argument("sources", nargs=-1, required=True, metavar="PATH...")
@click.option(
    "-o", "--output", type=PATH, metavar="FILE", help="A .png, .pdf or .svg.  [default: curves.png in the first PATH]"
)
@click.option("-x", "--x", "x", type=click.Choice(["steps", "frames", "time"]), default="steps", show_default=True)
@click.option(
    "-y", "--metric", default="score", show_default=True, help="score, length, eval_score or a column of metrics.csv."
)
@click.option("--window", type=Count(), metavar="N", help="Average the last N games or updates.  [default: up to 20]")
@click.option(
    "--band", type=click.Choice(["std", "sem", "range"]), default="std", show_default=True, help="Over seeds."
)
def plot(sources: tuple[str, ...], output: Path | None, x: str, metric: str, window: int | None, band: str) -> None:
    """Draw curves: a panel per game, a colour per variant, a band over seeds.

    A PATH is a folder of runs, a folder of Stable-Baselines3 Monitor logs, or a table with the columns
    variant,game,seed,step,score. LABEL=PATH names it.
    """
    from rlpipe.analysis.plot import draw_curves
    from rlpipe.analysis.sources.load import read_sources

    output = output or _home(sources) / "curves.png"
    draw_curves(read_sources(sources), [output], x=x, y=metric, window=window, band=band)
    click.echo(f"Wrote {output}")


@click.command()
@click.argument("sources", nargs=-1, required=True, metavar="PATH...")
@click.option("-o", "--out", type=PATH, metavar="DIR", help="[default: report in the first PATH]")
@click.option("--baseline", metavar="VARIANT", help="Give each other variant's probability of improving on this one.")
@click.option(
    "--steps", type=Count(), metavar="N", help="Compare all runs after this many steps.  [default: at their ends]"
)
@click.option("--last", type=Count(), default=100, show_default=True, metavar="N", help="Games in a run's final score.")
def report(sources: tuple[str, ...], out: Path | None, baseline: str | None, steps: int | None, last: int) -> None:
    """Write aggregate statistics, tables and figures for a paper.

    PATHs are as for plot.
    """
    from rlpipe.analysis.report.study import Study
    from rlpipe.analysis.report.write import write_report
    from rlpipe.analysis.sources.load import read_sources

    study = Study(read_sources(sources), steps=steps, last=last, baseline=baseline)
    page, summary = write_report(study, out or _home(sources) / "report")
    for caveat in study.caveats:
        click.echo(f"Warning: {caveat}", err=True)
    click.echo(f"{summary}\nWrote {page}")


@click.command()
@click.argument("path", type=PATH)
def status(path: Path) -> None:
    """Show each run's state, progress, recent score and speed, or why it failed."""
    from rich.console import Console

    from rlpipe.analysis.status import read_status, status_table
    from rlpipe.store.folder import RunFolder

    if not (folders := RunFolder.find_all(path)):
        raise InputError(f"{path}: there are no runs here.")
    console = Console(highlight=False)
    console.width = console.width if console.is_terminal else 10_000  # a row stays one line for grep
    statuses = [read_status(folder) for folder in folders]
    console.print(status_table(statuses))
    for each in statuses:
        if each.error:
            click.secho(f"\n{each.name}: {each.error}", fg="red")


def _home(sources: tuple[str, ...]) -> Path:
    """The first source if that is a folder, and else the current one."""
    return Path(sources[0]) if os.path.isdir(sources[0]) else Path()  # noqa: PTH112 - this never raises
