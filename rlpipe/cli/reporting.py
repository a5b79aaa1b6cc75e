"""`rlpipe plot`, `rlpipe report` and `rlpipe status`."""

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from rlpipe.cli.parameters import PATH, Command, Count, Limit, Size, together
from rlpipe.errors import InputError, warn

if TYPE_CHECKING:
    from rlpipe.results.sources.record import Run

FACTS = {
    "budget": ("STEPS", "The steps behind a paper's table of scores."),
    "rows": ("games|averages", "What a table's rows are."),
    "unit": ("steps|frames|N", "What a log counts. N is the agent steps in one of its units."),
    "game": ("NAME", "The game of a log that does not say. For this and the next three, SOURCE is a label or a PATH."),
}


def _facts(command: Callable[..., None]) -> Callable[..., None]:
    """The flags that state what a source leaves open."""
    for fact, (value, help_text) in FACTS.items():
        command = click.option(f"--{fact}", multiple=True, metavar=f"[SOURCE=]{value}", help=help_text)(command)
    return command


study_flags = together(
    click.option(
        "--baseline", metavar="VARIANT", help="[default: as the experiment says, else baseline, else the first]"
    ),
    click.option(
        "--margin",
        type=click.FloatRange(min=0),
        metavar="X",
        help="The smallest difference that matters.  [default: 0.05]",
    ),
    click.option(
        "--score",
        type=click.Choice(["train", "eval", "auc"]),
        help="Go by the end of training, by what rlpipe eval played, or by the area under the curve.  [default: train]",
    ),
    click.option(
        "--steps", type=Count(), metavar="N", help="Compare all runs after this many steps.  [default: at their ends]"
    ),
    click.option(
        "--last", type=Count(), metavar="N", help="Score a run by its last N games.  [default: those of its last tenth]"
    ),
    click.option(
        "--condition", metavar="NAME", help="With --score eval, the one to compare under.  [default: default]"
    ),
    _facts,
)
_captions = click.option(
    "--captions/--no-captions", default=True, help="Say in each figure what it shows.  [default: captions]"
)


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
@click.option("-x", "--x", "x", type=click.Choice(["steps", "frames", "time"]), default="steps", show_default=True)
@click.option(
    "-y",
    "--metric",
    "metrics",
    multiple=True,
    default=["score"],
    show_default=True,
    help="score, length, eval_score or a column of metrics.csv. Repeatable.",
)
@click.option(
    "--window",
    type=Count(),
    metavar="N",
    help="Average the last N games or updates.  [default: a tenth of the run]",
)
@click.option(
    "--band",
    type=click.Choice(["ci", "std", "sem", "range"]),
    default="ci",
    show_default=True,
    help="Over seeds. ci is the 95% interval of the mean.",
)
@click.option("--normalize", is_flag=True, help="Draw human-normalised scores.")
@click.option(
    "--references",
    type=click.Choice(["near", "always", "never"]),
    default="near",
    show_default=True,
    help="Lines for random and human play. near leaves out those that would flatten the curves.",
)
@click.option(
    "--variant", "variants", multiple=True, metavar="NAME[=LABEL]", help="Draw only these, in this order. Repeatable."
)
@click.option("--columns", type=Count(), metavar="N", help="Of panels.")
@click.option("--xlim", type=Limit(), nargs=2, metavar="LOW HIGH", help="Either may be auto.")
@click.option("--ylim", type=Limit(), nargs=2, metavar="LOW HIGH", help="Either may be auto.")
@click.option("--size", type=Size(), metavar="WxH", help="In inches.  [default: as wide as a paper's column or page]")
@click.option("--font-size", type=click.FloatRange(1, 100), metavar="POINTS", help="[default: 8, or 6 with many games]")
@click.option("--title")
@click.option("--style", metavar="NAME|FILE", help="A matplotlib style.")
@_captions
@_facts
def plot(sources: tuple[str, ...], output: tuple[Path, ...], **flags: Any) -> None:
    """Draw curves: a panel per game, a colour per variant, a band over seeds.

    A PATH is a folder of runs; logs of Stable-Baselines3, CleanRL or Dopamine; a chart exported from W&B; a paper's
    table; a table with the columns variant,game,seed,step,score; or published:NAME. LABEL=PATH names it.
    """
    from rlpipe.results.figures import Look
    from rlpipe.results.plot import Options, draw_curves
    from rlpipe.results.pooling import split_unlike
    from rlpipe.results.sources.facts import assumptions
    from rlpipe.results.sources.load import doubts, home_of
    from rlpipe.rundir.outputs import output_file

    runs = split_unlike(read_runs(sources, {fact: flags.pop(fact) for fact in FACTS}))
    for doubt in doubts(runs):
        warn(doubt)
    look = Look(*(flags.pop(name) for name in Look._fields))
    with output_file(output[0] if output else None, home_of(sources[0]) / "curves.png") as first:
        paths = first, *output[1:]
        draw_curves(runs, paths, Options(**flags, look=look))
    click.echo("\n".join([*assumptions(runs), *(f"Wrote {path}" for path in paths)]))


@click.command(cls=Command)
@click.argument("sources", nargs=-1, required=True, metavar="PATH...")
@click.option("-o", "--out", type=PATH, metavar="DIR", help="[default: report in the first PATH]")
@_captions
@study_flags
def report(sources: tuple[str, ...], out: Path | None, captions: bool, **flags: Any) -> None:
    """Write the verdicts, aggregate statistics, tables and figures for a paper.

    PATHs are as for plot.
    """
    from rlpipe.results.report.study import Study
    from rlpipe.results.report.write import write_report
    from rlpipe.results.sources.load import home_of

    runs = read_runs(sources, {fact: flags.pop(fact) for fact in FACTS})
    study = Study(runs, **flags)
    page, summary, caveats = write_report(study, out or home_of(sources[0]) / "report", captions)
    for caveat in caveats:
        click.echo(f"Warning: {caveat}", err=True)
    click.echo(f"{summary}\nWrote {page}")


@click.command()
@click.argument("path", type=PATH)
@click.option("--watch", is_flag=True, help="Keep the table live, until no run is pending or running.")
def status(path: Path, watch: bool) -> None:
    """Show each run's state, progress, score and speed, or why it failed."""
    from rich.console import Console

    from rlpipe.results.status import read_status, status_table
    from rlpipe.rundir.folder import RunFolder

    if not (folders := RunFolder.find_all(path)):
        raise InputError(f"{path}: there are no runs here.")
    if watch:
        from rlpipe.experiment.progress import follow

        follow(path)
        folders = RunFolder.find_all(path)
    console = Console(highlight=False)
    console.width = console.width if console.is_terminal else 10_000  # a row stays one line for grep
    statuses = [read_status(folder) for folder in folders]
    console.print(status_table(statuses))
    for each in statuses:
        if each.error:
            click.secho(f"\n{each.name}: {each.error}", fg="red")


def read_runs(sources: tuple[str, ...], facts: dict[str, tuple[str, ...]]) -> list["Run"]:
    from rlpipe.results.sources.load import read_sources

    stated: dict[str, dict[str | None, str]] = {fact: {} for fact in facts}
    for fact, given in facts.items():
        for source, _, value in (each.rpartition("=") for each in given):
            if stated[fact].setdefault(source or None, value) != value:
                raise InputError(
                    f"--{fact} is given twice. Say which source each is for, as in --{fact} LABEL={value}."
                )
    return read_sources(sources, stated)
