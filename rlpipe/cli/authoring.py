"""Defines `rlpipe plugins`."""

import sys
from pathlib import Path

import click

from rlpipe.cli.parameters import PATH, assignments

KINDS = ("preprocessor", "augmentation", "bonus", "representation", "filter", "recurrent", "ram", "annealed")


@click.group()
def plugins() -> None:
    """Write, verify, picture and list plugins."""


@plugins.command("list")
def list_plugins() -> None:
    """Show every installed plugin, with its options."""
    from rlpipe.checks.catalogue import catalogue

    for line in catalogue():
        click.echo(line)


@plugins.command()
@click.argument("name")
@click.option("--kind", type=click.Choice(KINDS), default=KINDS[0], show_default=True, help="The kind of stage.")
def new(name: str, kind: str) -> None:
    """Write a working preprocessor NAME.py, and NAME.yaml, which compares it with the baseline."""
    from rlpipe.checks.scaffold import scaffold

    click.echo(scaffold(name, kind))


@plugins.command()
@click.argument("plugin")
@assignments("An option of the plugin, or a key of the env section such as env.game=breakout. Repeatable.")
def check(plugin: str, assignments: tuple[str, ...]) -> None:
    """Verify a preprocessor or an encoder on real frames and rewards.

    PLUGIN is a registered name, module:Class or file.py:Class.
    """
    from rlpipe.checks.report import check_named
    from rlpipe.config.merge import parse_assignment

    report = check_named(plugin, [parse_assignment(assignment) for assignment in assignments])
    click.echo(str(report))
    sys.exit(0 if report.passed else 1)


@plugins.command()
@click.argument("file", type=PATH)
@assignments("Override a setting, as for run. Repeatable.")
@click.option("--variant", metavar="NAME", help="Draw only this variant.  [default: each one whose stages differ]")
@click.option("-o", "--output", type=PATH, metavar="FILE", help="The picture to write.  [default: preview.png]")
def preview(file: Path, assignments: tuple[str, ...], variant: str | None, output: Path | None) -> None:
    """Picture real frames and rewards before and after each stage.

    FILE is an experiment or a run's folder. A run's stages use the statistics that they learned.
    """
    from rlpipe.checks.preview import draw_preview
    from rlpipe.config.merge import parse_assignment
    from rlpipe.rundir.outputs import output_file

    with output_file(output, Path("preview.png")) as path:
        draw_preview(file, [parse_assignment(assignment) for assignment in assignments], variant, path)
    click.echo(f"Wrote {path}")
