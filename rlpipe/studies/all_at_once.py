"""Chooses every run of an experiment in one round, for `rlpipe run`."""

from collections.abc import Sequence
from pathlib import Path

from rlpipe.config.experiment import RunSpec
from rlpipe.launch.driver import Driver, Round, Rounds
from rlpipe.launch.messages import compare_variants, conclude, list_runs, tell_duration
from rlpipe.rundir.folder import RunFolder
from rlpipe.studies.keep import keep_experiment
from rlpipe.studies.question import Question


def run_all(
    specs: Sequence[RunSpec], out: Path | RunFolder, question: Question | None, driver: Driver, is_partial: bool
) -> Rounds[list[Path]]:
    """Returns the runs' folders. The `question` says how later reports are to judge them.

    `is_partial` says that these are only some of the experiment's variants.
    """
    output = driver.output
    planned = driver.plan(specs, out)
    if driver.options.dry_run:
        compare_variants(planned, output)
        list_runs(planned, output)
        tell_duration(planned, driver.at_once([run for run in planned if run.needs_training]), output)
    else:
        driver.require_trainable(planned)  # before anything is created
        homes = {out / spec.config.name for spec in specs} if isinstance(out, Path) else set()
        for home in homes:
            own = [spec for spec in specs if spec.config.name == home.name]
            keep_experiment(own, home, driver.planner, output.warn, is_partial)
        if question:
            question.record_terms()
        failures = yield Round(planned, needs_results=False)
        conclude(planned, failures, output, waited=driver.engine.waits)
    return [run.folder.path for run in planned]
