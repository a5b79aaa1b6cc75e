"""Defines `rlpipe run`, `rlpipe compare` and `rlpipe tune`."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click
from click.core import ParameterSource

from rlpipe.cli.parameters import (
    PATH,
    Command,
    CountType,
    JobsType,
    assignments,
    find_modules_here,
    flags_of,
    options_from,
    together,
)
from rlpipe.config.commands import LaunchOptions, StudyOptions
from rlpipe.engines import ENGINES
from rlpipe.errors import as_path, require_extra
from rlpipe.system import machine

if TYPE_CHECKING:
    from rlpipe.config.document import Node

RUN_FLAGS = ("assignments", "variant", "out", "overwrite", "overwrite_changed", "dry_run", "jobs", "engine")

jobs_flag = click.option(
    "--jobs",
    type=JobsType(),
    metavar="N|auto",
    help="How many runs train at once. auto fills the machine or the cluster.  [default: auto]",
)
engine_flag = click.option(
    "--engine", type=click.Choice(list(ENGINES)), default="local", show_default=True, help="Where the runs train."
)

run_flags = together(
    assignments("Override a setting, such as learner.lr=1e-3. The value is YAML. Repeatable."),
    click.option(
        "--variant",
        multiple=True,
        metavar="NAME",
        help="Run only this variant. If the file has no variants, this names its runs. Repeatable.",
    ),
    click.option("--out", type=PATH, default="results", show_default=True, metavar="DIR", help="Where run folders go."),
    click.option("--overwrite", is_flag=True, help="Start all these runs afresh. The old ones move to .trash."),
    click.option("--overwrite-changed", is_flag=True, help="Start afresh only the runs whose settings or code differ."),
    click.option("--dry-run", is_flag=True, help="Check everything and estimate the time, but train nothing."),
    jobs_flag,
    engine_flag,
)


def parse_run_flags(flags: dict[str, Any]) -> tuple[list[tuple[str, "Node"]], tuple[str, ...], LaunchOptions]:
    """Returns the overrides, the variants, and the rest of the `RUN_FLAGS`."""
    from rlpipe.config.merge import parse_assignment

    if flags.pop("overwrite_changed"):
        if flags["overwrite"]:
            raise click.UsageError("Give --overwrite or --overwrite-changed, not both.")
        flags["overwrite"] = "changed"
    overrides, variants = list(map(parse_assignment, flags.pop("assignments"))), flags.pop("variant")
    return overrides, variants, LaunchOptions(**flags)


@click.command(cls=Command)
@click.argument("file", type=PATH)
@run_flags
def run(file: Path, **flags: Any) -> None:
    """Train every run that FILE describes.

    Give the command again to resume unfinished runs. Finished runs are skipped, or copied from another experiment
    that has them. FILE can also be the folder of an experiment, or of one run.
    """
    from rlpipe.commands.run import run_experiment

    run_experiment(file, *parse_run_flags(flags))


@click.command(cls=Command)
@click.argument("file", type=PATH)
@assignments("Override a setting, such as tune.trials=40. The value is YAML. Repeatable.")
@click.option("--out", type=PATH, default="results", show_default=True, metavar="DIR", help="Where results go.")
@click.option("--overwrite", is_flag=True, help="Start the search afresh. The old one moves to .trash.")
@jobs_flag
@engine_flag
def tune(file: Path, assignments: tuple[str, ...], **flags: Any) -> None:
    """Search FILE's tune.space, with the same budget for every variant, and write best.yaml.

    Run it again to resume, or with more tune.trials to go on.
    """
    require_extra("tune", "optuna")
    machine.prepare_process()
    from rlpipe.commands import tune
    from rlpipe.config.merge import parse_assignment

    tune.tune(file, [parse_assignment(each) for each in assignments], LaunchOptions(**flags))


_OF_THE_SECTION = ("baseline", "max_seeds", "margin", "score")


@click.command(cls=Command)
@click.argument("sources", nargs=-1, required=True, metavar="FILE | PATH...")
@click.option(
    "--max-seeds",
    type=CountType(),
    metavar="N",
    help="The most seeds to train. With it, an experiment's folder goes on.  [default: compare.max_seeds]",
)
@run_flags
@flags_of(StudyOptions)
def compare(sources: tuple[str, ...], **flags: Any) -> None:
    """Say whether each variant is better than the baseline, worse, equivalent, or still undecided.

    Given an experiment FILE, it trains seeds in rounds until each variant has a verdict, and takes the flags of run.
    Given PATHs of results, as for report, it judges those and trains nothing. An experiment's folder with
    --max-seeds trains on, wherever it has moved.
    """
    from rlpipe.commands.compare import is_experiment

    if is_experiment(sources, flags["max_seeds"]):
        _refuse(flags.keys() - {*RUN_FLAGS, *_OF_THE_SECTION}, "results that exist, and not for an experiment file")
        find_modules_here()
        _train_and_judge(sources[0], flags)
    else:
        _refuse({*RUN_FLAGS, "max_seeds"}, "an experiment file, and not for results that exist")
        _judge(sources, flags)


def _train_and_judge(file: str, flags: dict[str, Any]) -> None:
    from rlpipe.commands.compare import compare_experiment
    from rlpipe.config.document import Node, Origin

    overrides, variants, request = parse_run_flags({name: flags[name] for name in RUN_FLAGS})
    for key in _OF_THE_SECTION:
        if flags[key] is not None:
            origin = Origin(f"--{key.replace('_', '-')}", Path.cwd())
            overrides.append((f"compare.{key}", Node.of(flags[key], origin)))
    compare_experiment(as_path("FILE", file), overrides, variants, request)


def _judge(sources: tuple[str, ...], flags: dict[str, Any]) -> None:
    from rlpipe.commands.compare import compare_results

    found, assumed = compare_results(sources, options_from(StudyOptions, flags))
    click.echo("\n\n".join([*map(str, found), *assumed]))


def _refuse(names: set[str], purpose: str) -> None:
    context = click.get_current_context()
    for option in context.command.params:
        if option.name in names and context.get_parameter_source(str(option.name)) is not ParameterSource.DEFAULT:
            raise click.UsageError(f"{option.opts[-1]} is for {purpose}.")
