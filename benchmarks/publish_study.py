"""Puts an experiment's runs into results/published, as one table beside the experiment's plan.

The table has every episode's score, the evaluations, and the diagnostics thinned to a few points.
With --into, several experiments against one stored baseline share a table, and each keeps its own plan.
"""

import argparse
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
from common import PUBLISHED
from store_runs import shared_record

from rlpipe.comparison.confounds import scales_of
from rlpipe.reports.diagnostics import METRICS
from rlpipe.rundir.eval_json import read_scores
from rlpipe.rundir.folder import RunFolder
from rlpipe.rundir.log import Columns
from rlpipe.rundir.plans import read_history, write_history
from rlpipe.rundir.record import RunRecord
from rlpipe.sources.load import read_sources
from rlpipe.sources.run import Run
from rlpipe.sources.stored import STUDY_TABLE, read_stored_runs, write_stored_runs
from rlpipe.verdict.history import History

POINTS = 20
OF_AN_EVALUATION = ("condition", "protocol", "changes", "step", "greedy", "seed", "own", "scores", "truncated")


def thinned(metrics: Columns) -> Columns:
    """Returns the mean of each diagnostic over equal stretches of the run, at each stretch's last step."""
    if not metrics:
        return {}
    stretches = np.array_split(np.arange(len(metrics["step"])), min(POINTS, len(metrics["step"])))
    columns = {"step": np.array([metrics["step"][rows[-1]] for rows in stretches])}
    for name in METRICS:
        if name in metrics:
            columns[name] = np.array([float(f"{metrics[name][rows].mean():.3g}") for rows in stretches])
    return columns


def as_row(run: Run) -> Run:
    metrics = thinned(run.table("metrics"))
    entries = read_scores(RunFolder(run.path))
    return replace(
        run,
        scales=scales_of(run),
        read_log=lambda name: metrics,
        eval_entries=[{key: entry[key] for key in OF_AN_EVALUATION if key in entry} for entry in entries],
    )


def records_and_rows(experiment: Path, may_be_unfinished: bool = False) -> tuple[list[RunRecord], list[Run]]:
    """Returns the record that each variant's runs share, and the runs as rows."""
    runs = [run for run in read_sources([experiment]) if not run.is_stored]
    if damaged := [run.name for run in runs if not run.complete]:
        raise SystemExit(f"These runs have lost rows: {', '.join(damaged)}")
    unfinished = [run.name for run in runs if not run.is_finished]
    # The table has one state for all of a variant's runs, so an unfinished run must be alone.
    if unfinished and not (may_be_unfinished and len(runs) == 1):
        raise SystemExit(f"These runs are not finished: {', '.join(unfinished)}")
    variants = dict.fromkeys(run.variant for run in runs)
    records = [
        shared_record([run for run in runs if run.variant == variant]).model_copy(update={"variant": variant})
        for variant in variants
    ]
    return records, [as_row(run) for run in runs]


def write_study(target: Path, records: list[RunRecord], runs: list[Run], history: History, experiment: Path) -> None:
    target.mkdir(parents=True, exist_ok=True)
    write_stored_runs(target / STUDY_TABLE, records, {}, runs)
    write_history(target, history)
    for earlier in target.glob("stored-*.csv"):
        earlier.unlink()
    for baseline in experiment.glob("stored-*.csv"):
        shutil.copy(baseline, target)
    print(f"{target} has {len(runs)} runs.")


def publish(experiment: Path, target: Path, may_be_unfinished: bool = False) -> None:
    records, runs = records_and_rows(experiment, may_be_unfinished)
    write_study(target, records, runs, read_history(experiment), experiment)


def publish_into(experiment: Path, target: Path) -> None:
    records, runs = records_and_rows(experiment)
    records = [record.model_copy(update={"name": target.name}) for record in records]
    own = read_history(experiment)
    history = read_history(target)
    if repeated := history.current.keys() & own.current.keys():
        raise SystemExit(f"{target} already has {', '.join(sorted(repeated))}. To train it anew, delete that folder.")
    if history.question and history.question.stored != own.question.stored:
        raise SystemExit(f"The runs in {target} were judged against another stored baseline.")

    if history.entries:
        table = read_stored_runs(target / STUDY_TABLE)
        records = [*table.records, *records]
        runs = [*table.runs, *runs]
    history.current |= {variant: len(history.entries) + position for variant, position in own.current.items()}
    history.entries += own.entries
    write_study(target, records, runs, history, experiment)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("experiment", type=Path, help="An experiment's folder, such as results/ablation.")
    parser.add_argument("--into", metavar="NAME", help="Add it to the study of this name, such as atlas.")
    arguments = parser.parse_args()
    if arguments.into:
        publish_into(arguments.experiment, PUBLISHED / arguments.into)
    else:
        publish(arguments.experiment, PUBLISHED / arguments.experiment.name)


if __name__ == "__main__":
    main()
