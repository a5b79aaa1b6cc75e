"""`rlpipe compare`."""

from typing import Any

import click
from click.core import ParameterSource

from rlpipe.cli.parameters import Command, Count
from rlpipe.cli.reporting import FACTS, read_runs, study_flags
from rlpipe.cli.running import RUN_FLAGS, parse_run_flags, run_flags
from rlpipe.errors import as_path, warn

_OF_THE_SECTION = ("baseline", "max_seeds", "margin", "score")


@click.command(cls=Command)
@click.argument("sources", nargs=-1, required=True, metavar="FILE | PATH...")
@click.option("--max-seeds", type=Count(), metavar="N", help="With FILE, the most seeds to train.  [default: 10]")
@run_flags
@study_flags
def compare(sources: tuple[str, ...], **flags: Any) -> None:
    """Say whether each variant is better than the baseline, worse, equivalent, or still undecided.

    Given an experiment FILE, it trains seeds in rounds until each variant has a verdict, and takes the flags of run.
    Given PATHs of results, as for report, it judges those and trains nothing.
    """
    from rlpipe.experiment.compare import is_experiment

    if is_experiment(sources):
        _refuse(flags.keys() - {*RUN_FLAGS, *_OF_THE_SECTION}, "results that exist, and not for an experiment file")
        _train_and_judge(sources[0], flags)
    else:
        _refuse({*RUN_FLAGS, "max_seeds"}, "an experiment file, and not for results that exist")
        _judge(sources, {name: flags[name] for name in flags.keys() - {*RUN_FLAGS, "max_seeds"}})


def _train_and_judge(file: str, flags: dict[str, Any]) -> None:
    from pathlib import Path

    from rlpipe.config.document import Node, Origin
    from rlpipe.experiment.api import compare_experiment

    overrides, variants, request = parse_run_flags({name: flags[name] for name in RUN_FLAGS})
    for key in (key for key in _OF_THE_SECTION if flags[key] is not None):
        overrides.append((f"compare.{key}", Node.of(flags[key], Origin(f"--{key.replace('_', '-')}", Path.cwd()))))
    compare_experiment(as_path("FILE", file), overrides, variants, request)


def _judge(sources: tuple[str, ...], flags: dict[str, Any]) -> None:
    from rlpipe.experiment.compare import require_verdicts
    from rlpipe.results.report.study import Study

    study = Study(read_runs(sources, {fact: flags.pop(fact) for fact in FACTS}), **flags)
    found = require_verdicts(study)
    for omission in study.omissions:
        warn(omission)
    click.echo("\n\n".join([*map(str, found), *study.assumed]))


def _refuse(names: set[str], purpose: str) -> None:
    context = click.get_current_context()
    for option in context.command.params:
        if option.name in names and context.get_parameter_source(str(option.name)) is not ParameterSource.DEFAULT:
            raise click.UsageError(f"{option.opts[-1]} is for {purpose}.")
