"""Implements `rlpipe tune`."""

from collections.abc import Iterable
from pathlib import Path

from rlpipe.config.commands import LaunchOptions
from rlpipe.config.document import Node
from rlpipe.config.experiment import keep_stored_names, read_experiment
from rlpipe.engines import check_engine
from rlpipe.launch.driver import Driver
from rlpipe.rundir.folder import TRIALS
from rlpipe.tuning.batches import make_searches, tune_in_batches


def tune(file: Path, overrides: Iterable[tuple[str, Node]], options: LaunchOptions) -> None:
    specs = read_experiment(file, overrides)
    check_engine(options.engine, options.jobs)
    home = options.out / specs[0].config.name
    keep_stored_names(specs, home / TRIALS)
    searches = make_searches(specs, home / TRIALS)
    first = searches[0]
    runs_in_a_batch = len(first.specs) * len(first.tuning.seeds) * first.tuning.batch
    driver = Driver(options, first.reader, first.specs[0].root.origin.folder, runs_in_a_batch)
    driver.drive(tune_in_batches(searches, specs, home, driver))
