"""Trains the seeds that a preset's stored baseline lacks, and adds each to the package's table once it has ended.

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

FIRST_SEED = 1001  # far from the seeds that users get, and from those that the games were chosen on
SEEDS = {"screen": 32, "confirm": 8}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("preset", choices=SEEDS)
    parser.add_argument("--seeds", type=int, help="How many seeds each game is to have.")
    parser.add_argument("--out", type=Path, default=ROOT / "results", help="Where the run folders go.")
    arguments = parser.parse_args()
    preset = arguments.preset
    path = ROOT / f"rlpipe/config/presets/{preset}.csv"

    stored = set()
    if path.exists():
        table = read_stored_runs(path)
        stored = {(run.game, run.seed) for run in table.runs}
        if difference := why_not_reproduced(table, SUITES[preset][0]):
            sys.exit(f"New runs would not be like the stored ones, since {difference}.")
    for seed in range(FIRST_SEED, FIRST_SEED + (arguments.seeds or SEEDS[preset])):
        if games := [game for game in SUITES[preset] if (game, seed) not in stored]:
            experiment = {"extends": preset, "name": preset, "seed": seed, "threads": 1, "sweep": {"env.game": games}}
            folders = rlpipe.run(experiment, out=arguments.out)
            store(list(map(str, folders)), path, renew_checks=not path.exists())


if __name__ == "__main__":
    main()
