"""What `rlpipe run` says of a whole experiment."""

import math
import os
import shlex
from collections.abc import Sequence
from pathlib import Path

from rlpipe.checks.preflight import try_update
from rlpipe.config.compare import differences
from rlpipe.errors import InputError, RunError, describe_exception
from rlpipe.experiment.engines import Failures
from rlpipe.experiment.plan import Job
from rlpipe.experiment.progress import Output
from rlpipe.formatting import format_bytes, format_count, format_duration, format_runs
from rlpipe.results.report.study import Study
from rlpipe.results.sources.run_folder import read_run
from rlpipe.results.status import read_status, status_table
from rlpipe.results.verdict import verdicts
from rlpipe.rundir.folder import RunFolder
from rlpipe.system.machine import usable_cores
from rlpipe.training.forecast import seconds_per_step


def warn_of_slips(planned: Sequence[Job], output: Output) -> None:
    """Once each, with the variants that it concerns unless that is all of them."""
    variants: dict[str, dict[str, None]] = {}
    for job in planned:
        for warning in job.checked.warnings:
            variants.setdefault(warning, {})[job.config.variant] = None
    for warning, names in variants.items():
        everywhere = len(names) == len({job.config.variant for job in planned})
        output.warn(warning if everywhere else f"in {', '.join(names)}: {warning}")
    if earlier := [job for job in planned if job.kept_options]:
        options = ", ".join(dict.fromkeys(option for job in earlier for option in job.kept_options))
        output.note(
            f"The defaults have changed since {format_runs(len(earlier))} began, which keep {options}. Runs that start "
            "now are not pooled with them. To train them again under today's defaults, add --overwrite-changed."
        )


def compare_variants(planned: Sequence[Job], output: Output) -> None:
    """The network of each variant's first run, and how that run differs from the first variant's."""
    firsts: dict[str, Job] = {}
    for job in planned:
        firsts.setdefault(job.config.variant, job)
    settings = {name: job.config.model_dump(mode="json", exclude={"variant"}) for name, job in firsts.items()}
    base = planned[0].config.variant
    for name, job in firsts.items():
        lines = [f"{key}: {before} -> {after}" for key, before, after in differences(settings[base], settings[name])]
        lines = lines or [f"the same settings as {base}"] * (name != base)
        output.note("\n  ".join([f"{name}: {job.checked.network}", *lines]))
    output.note("")


def list_runs(planned: Sequence[Job], output: Output) -> None:
    output.note(f"{'action':<10}{'steps':>7}{'memory':>10}{'disk':>10}  folder")
    for job in planned:
        memory, disk = format_bytes(job.checked.footprint.memory), format_bytes(job.checked.footprint.disk)
        output.note(f"{job.action:<10}{format_count(job.config.steps):>7}{memory:>10}{disk:>10}  {job.folder.path}")
    disk = format_bytes(sum(job.checked.footprint.disk for job in planned))
    output.note(f"{format_runs(len(planned))}, about {disk} on disk. Nothing was created.")


def foretell(planned: Sequence[Job], jobs: int, output: Output) -> None:
    rates: dict[str, float] = {}
    if seconds := estimate_seconds([job for job in planned if job.is_due], jobs, rates, output):
        speeds = ", ".join(
            f"{format_count(float(f'{1 / rate:.2g}'))} steps/s for {name}" for name, rate in rates.items()
        )
        at_once = f", {jobs} at once" if jobs > 1 else ""
        output.note(
            f"Training takes roughly {format_duration(float(f'{seconds:.2g}'))} on this machine{at_once}: {speeds}."
        )


def estimate_seconds(due: Sequence[Job], jobs: int, rates: dict[str, float], output: Output) -> float | None:
    """Returns the time that is left if so many runs share this machine, or None if that cannot be told.

    Each variant's first run stands for its others. `rates` keeps their seconds for each step, for a later call.
    """
    seconds = []
    for job in due:
        if job.config.variant not in rates:
            rates[job.config.variant] = _time_a_step(job, max(1, usable_cores() // max(1, jobs)), output)
        done = job.found.checkpoint_step if job.action in ("resume", "extend") else 0
        seconds.append(max(0, job.config.steps - done) * rates[job.config.variant])
    if not seconds or any(map(math.isnan, seconds)):
        return None
    return max(*seconds, sum(seconds) / max(1, jobs))


def _time_a_step(job: Job, cores: int, output: Output) -> float:
    with job.checked.code.in_use(share=True):
        try:
            return seconds_per_step(job.checked.config, cores)
        except Exception as error:
            # A plugin need not cope with the blank observations of the timing. Real ones show whether it fails.
            try_update(job.checked.config)
            output.note(f"The time cannot be estimated: {describe_exception(error).splitlines()[-1]}")
            return math.nan


def conclude(planned: Sequence[Job], failures: Failures, output: Output, waited: bool) -> None:
    several, first, home = len(planned) > 1, planned[0].folder.path, _home(planned)
    if not waited and any(job.action != "skip" for job in planned):  # busy runs are then the expected state of things
        output.note(f"Results will be in {home}")
        return advise(output, status=home)
    for job in planned:
        if job.action == "busy":
            failures[job.folder] = "another process is already training it."
        elif cause := job.taken_by_another():
            failures[job.folder] = cause
    if len({job.config.variant for job in planned}) > 1:
        _tell_verdicts(home, output)
    statuses = [read_status(job.folder) for job in planned]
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
        lines.insert(0, f"{len(failures)} of {format_runs(runs)} failed.")
    if lines:
        raise RunError("\n".join(lines))


def _tell_verdicts(home: Path, output: Output) -> None:
    """Judges all that the experiment's folder holds, as a report of it would."""
    try:
        study = Study([read_run(folder) for folder in RunFolder.find_all(home)])
    except InputError as error:
        return output.note(f"There is no verdict yet: {error}\n")
    for line in (*verdicts(study), *study.omissions):
        output.note(f"{line}\n")


def advise(output: Output, **commands: Path) -> None:
    output.note("\n".join(["Next:", *(f"  rlpipe {name} {shlex.quote(str(path))}" for name, path in commands.items())]))


def _home(planned: Sequence[Job]) -> Path:
    """The experiment's folder, or a run's own if it has been moved out of that."""
    paths = [
        job.folder.path.parents[2] if job.folder.path.parts[-4:-3] == (job.config.name,) else job.folder.path
        for job in planned
    ]
    return Path(os.path.commonpath(paths))
