"""Prints what `rlpipe run` says of a whole experiment."""

import os
import shlex
from collections.abc import Sequence
from pathlib import Path

from rlpipe.config.differences import differences
from rlpipe.errors import InputError, RunError
from rlpipe.formatting import counted, format_bytes, format_count, format_duration
from rlpipe.launch.duration import DurationEstimator
from rlpipe.planning.planned_run import PlannedRun
from rlpipe.progress.output import Output
from rlpipe.progress.overview import remember_verdicts
from rlpipe.progress.status import read_status, status_table
from rlpipe.rundir.folder import RunFolder

Failures = dict[RunFolder, str]  # the runs that failed, with their causes


def tell_warnings(planned: Sequence[PlannedRun], output: Output) -> None:
    """Prints the warnings once each, with the variants that it concerns unless that is all of them."""
    variants: dict[str, dict[str, None]] = {}
    for run in planned:
        for warning in run.checked.warnings:
            variants.setdefault(warning, {})[run.config.variant] = None
    for warning, names in variants.items():
        everywhere = len(names) == len({run.config.variant for run in planned})
        output.warn(warning if everywhere else f"in {', '.join(names)}: {warning}")


def compare_variants(planned: Sequence[PlannedRun], output: Output) -> None:
    """Prints the network of each variant's first run, and how that run differs from the first variant's."""
    firsts: dict[str, PlannedRun] = {}
    for run in planned:
        firsts.setdefault(run.config.variant, run)
    settings = {name: run.config.model_dump(mode="json", exclude={"variant"}) for name, run in firsts.items()}
    base = planned[0].config.variant
    for name, run in firsts.items():
        lines = [f"{key}: {before} -> {after}" for key, before, after in differences(settings[base], settings[name])]
        if not lines and name != base:
            lines = [f"the same settings as {base}"]
        output.note("\n  ".join([f"{name}: {run.checked.network}", *lines]))
    output.note("")


def list_runs(planned: Sequence[PlannedRun], output: Output) -> None:
    output.note(f"{'action':<10}{'steps':>7}{'memory':>10}{'disk':>10}  folder")
    for run in planned:
        memory, disk = format_bytes(run.checked.memory_estimate.memory), format_bytes(run.checked.memory_estimate.disk)
        action = "reuse" if run.twin else run.action
        output.note(f"{action:<10}{format_count(run.config.steps):>7}{memory:>10}{disk:>10}  {run.folder.path}")
    disk = format_bytes(sum(run.checked.memory_estimate.disk for run in planned))
    output.note(f"{counted(len(planned), 'run')}, about {disk} on disk. Nothing was created.")


def tell_duration(planned: Sequence[PlannedRun], at_once: int, output: Output) -> None:
    estimator = DurationEstimator()
    seconds = estimator.estimate([run for run in planned if run.needs_training], at_once)
    if not seconds:
        return
    speeds = [
        f"{format_count(float(f'{1 / step:.2g}'))} steps/s for {variant}"
        for variant, step in estimator.seconds_per_step.items()
    ]
    together = f", {at_once} at once" if at_once > 1 else ""
    duration = format_duration(float(f"{seconds:.2g}"))
    output.note(f"Training takes roughly {duration} on this machine{together}: {', '.join(speeds)}.")


def conclude(planned: Sequence[PlannedRun], failures: Failures, output: Output, waited: bool) -> None:
    several, first, home = len(planned) > 1, planned[0].folder.path, _home(planned)
    if not waited and any(run.action != "skip" for run in planned):  # busy runs are then the expected state of things
        output.note(f"Results will be in {home}")
        return advise(output, status=home)
    for run in planned:
        if run.action == "busy":
            failures[run.folder] = f"another process is already training it. {run.folder.advice_if_busy}"
        elif cause := run.taken_by_another():
            failures[run.folder] = cause
    if len({run.config.variant for run in planned}) > 1:
        _tell_verdicts(home, output)
    statuses = [read_status(run.folder) for run in planned]
    output.console.print(status_table(statuses))
    for status in statuses:
        if status.error and status.state not in ("failed", "diverged"):
            output.warn(status.error)
    raise_failures(failures, len(planned))
    output.note(f"Results are in {home if several else first}")
    advise(output, plot=home, **({"report": home} if several else {"eval": first}))


def raise_failures(failures: Failures, runs: int) -> None:
    """Runs that failed for one cause are named together."""
    causes: dict[str, list[str]] = {}
    for folder, cause in failures.items():
        causes.setdefault(cause, []).append(str(folder.path))
    lines = [f"{', '.join(paths)}: {cause}" for cause, paths in causes.items()]
    if lines and runs > 1:
        lines.insert(0, f"{len(failures)} of {counted(runs, 'run')} failed.")
    if lines:
        raise RunError("\n".join(lines))


def _tell_verdicts(home: Path, output: Output) -> None:
    """Judges all that the experiment's folder holds, as a report of it would."""
    from rlpipe.comparison.study import Study
    from rlpipe.comparison.verdicts import verdicts
    from rlpipe.sources.load import read_sources  # these load scipy, which training does not need

    try:
        with remember_verdicts(home) as judged:
            study = Study(read_sources([home]))
            judged += verdicts(study)
    except InputError as error:
        return output.note(f"There is no verdict yet: {error}\n")
    for line in (*judged, *study.omissions):
        output.note(f"{line}\n")


def advise(output: Output, **commands: Path) -> None:
    output.note("\n".join(["Next:", *(f"  rlpipe {name} {shlex.quote(str(path))}" for name, path in commands.items())]))


def _home(planned: Sequence[PlannedRun]) -> Path:
    """Returns the experiment's folder, or a run's own if it has been moved out of that."""
    paths = [
        run.folder.path.parents[2] if run.folder.path.parts[-4:-3] == (run.config.name,) else run.folder.path
        for run in planned
    ]
    return Path(os.path.commonpath(paths))
