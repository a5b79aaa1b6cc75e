"""Puts an experiment's runs into results/published, as one table beside the experiment's plan.

The table has every episode's score, the evaluations, and the diagnostics thinned to a few points.
"""

import argparse
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
from common import ROOT
from store_runs import shared_record

from rlpipe.comparison.confounds import scales_of
from rlpipe.reports.diagnostics import METRICS
from rlpipe.rundir.eval_json import read_scores
from rlpipe.rundir.folder import RunFolder
from rlpipe.rundir.log import Columns
from rlpipe.rundir.plans import read_history, write_history
from rlpipe.sources.load import read_sources
from rlpipe.sources.run import Run
from rlpipe.sources.stored import STUDY_TABLE, write_stored_runs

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


def publish(experiment: Path, target: Path) -> None:
    runs = [run for run in read_sources([experiment]) if not run.is_stored]
    if unfit := [run.name for run in runs if not (run.is_finished and run.complete)]:
        raise SystemExit(f"These runs are not finished, or have lost rows: {', '.join(unfit)}")
    variants = dict.fromkeys(run.variant for run in runs)
    records = [
        shared_record([run for run in runs if run.variant == variant]).model_copy(update={"variant": variant})
        for variant in variants
    ]
    target.mkdir(parents=True, exist_ok=True)
    write_stored_runs(target / STUDY_TABLE, records, {}, [as_row(run) for run in runs])
    write_history(target, read_history(experiment))
    for earlier in target.glob("stored-*.csv"):
        earlier.unlink()
    for baseline in experiment.glob("stored-*.csv"):
        shutil.copy(baseline, target)
    print(f"{target} has {len(runs)} runs.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("experiment", type=Path, help="An experiment's folder, such as results/ablation.")
    experiment = parser.parse_args().experiment
    publish(experiment, ROOT / "results/published" / experiment.name)


if __name__ == "__main__":
    main()
