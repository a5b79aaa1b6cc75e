"""Trains the seeds that the stored baseline of `screen` lacks, and adds each to the package's table once it has ended.

It can be stopped at any time, and goes on where it was. To train the baseline anew, delete the table first.
"""

import argparse
import sys
from pathlib import Path

from common import ROOT
from store_runs import store

import rlpipe
from rlpipe.config.games import SUITES
from rlpipe.sources.stored import read_stored_runs
from rlpipe.studies.stored_check import why_not_reproduced

TABLE = ROOT / "rlpipe/config/presets/screen.csv"
FIRST_SEED = 1001  # far from the seeds that users get, and from those that the games were chosen on


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=32, help="How many seeds each game is to have.")
    parser.add_argument("--out", type=Path, default=ROOT / "results", help="Where the run folders go.")
    arguments = parser.parse_args()

    stored = set()
    if TABLE.exists():
        table = read_stored_runs(TABLE)
        stored = {(run.game, run.seed) for run in table.runs}
        if difference := why_not_reproduced(table, "breakout"):
            sys.exit(f"New runs would not be like the stored ones, since {difference}.")
    for seed in range(FIRST_SEED, FIRST_SEED + arguments.seeds):
        if games := [game for game in SUITES["screen"] if (game, seed) not in stored]:
            experiment = {
                "extends": "screen",
                "name": "screen",
                "seed": seed,
                "threads": 1,
                "sweep": {"env.game": games},
            }
            folders = rlpipe.run(experiment, out=arguments.out)
            store(list(map(str, folders)), TABLE, renew_checks=not TABLE.exists())


if __name__ == "__main__":
    main()
