"""Adds finished runs of one recipe to the table of a stored baseline.

It takes every finished run, and refuses one that diverged or that has other settings than the table's.
"""

import argparse
import sys
from dataclasses import replace
from pathlib import Path
from typing import Any

from rlpipe.comparison.confounds import scales_of
from rlpipe.config.schema import Config
from rlpipe.rundir.identity import Identity
from rlpipe.rundir.record import RunRecord
from rlpipe.sources.load import read_sources
from rlpipe.sources.run import Run
from rlpipe.sources.stored import read_stored_runs, write_stored_runs
from rlpipe.studies.stored_check import trace_miniature, trace_start

_SHARED = {
    *("format", "state", "name", "variant", "game", "seed", "protocol", "frame_skip", "steps", "settings"),
    *("observations", "code", "budgets", "warmup_steps", "follows_budget", "defaults", "git_commit"),
}


def shared_record(runs: list[Run]) -> RunRecord:
    """Returns what the runs' records have in common, with every machine that trained one."""
    records = [run.record for run in runs]
    recipe = Identity.of(records[0]).recipe(any_game=True)
    for run, record in zip(runs, records, strict=True):
        if record.steps != records[0].steps or recipe.differences(Identity.of(record).recipe(any_game=True)):
            sys.exit(f"{run.name} has other settings than {runs[0].name}.")
    machines = {machine.model_dump_json(): machine for record in records for machine in record.machines}
    first, *others = machines.values()
    # The miniature is of this record's game. Qbert soon has lost lives, and rewards large enough to be clipped.
    shared = next((record for record in records if record.game == "qbert"), records[0]).model_dump(include=_SHARED)
    return RunRecord(**shared, versions=first.versions, hardware=first.hardware, moves=others)


def make_checks(runs: list[Run], record: RunRecord) -> dict[str, Any]:
    """Traces the start of each game's first run. Where that run's own log is at hand, the trace must equal it."""
    starts = {}
    for run in runs:
        if run.game in starts:
            continue
        starts[run.game] = trace_start(Config.of(run.record.settings))
        logged = run.table("metrics")
        if logged and any(logged[name][0] != value for name, value in starts[run.game]["metrics"][0].items()):
            sys.exit(f"This code does not repeat the start of {run.name}.")
    return {"starts": starts, "miniature": trace_miniature(Config.of(record.settings))}


def store(results: list[str], path: Path, renew_checks: bool = False) -> None:
    table = read_stored_runs(path) if path.exists() else None
    by_place = {(run.game, run.seed): run for run in table.runs} if table else {}
    new_runs = []
    if results:
        new_runs = read_sources(results)
    for run in new_runs:
        if run.has_diverged:
            sys.exit(f"{run.name} diverged. Leaving it out would flatter the recipe.")
        if run.is_finished and run.complete and not run.is_stored:
            by_place[run.game, run.seed] = replace(run, scales=scales_of(run), read_log=lambda name: {})
    runs = [by_place[place] for place in sorted(by_place)]
    record = shared_record(runs)
    checks = table.checks if table else {}
    if renew_checks:
        checks = make_checks(runs, record)
    write_stored_runs(path, [record], checks, runs)
    print(f"{path} has {len(runs)} runs.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", nargs="*", help="Folders of runs.")
    parser.add_argument("table", type=Path)
    parser.add_argument("--checks", action="store_true", help="Make the checks that a baseline needs, or renew them.")
    arguments = parser.parse_args()
    store(arguments.results, arguments.table, arguments.checks)


if __name__ == "__main__":
    main()
