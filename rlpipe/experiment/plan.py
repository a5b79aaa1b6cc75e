"""Deciding what to do for each run. Every fault is found here, before anything is created."""

import json
import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal, NamedTuple
from warnings import catch_warnings

from rlpipe.config import components
from rlpipe.config.schema import Config
from rlpipe.config.sweep import Draft, located
from rlpipe.errors import InputError, about, blame
from rlpipe.evaluation.conditions import try_conditions
from rlpipe.experiment.progress import Output
from rlpipe.experiment.transfer import Layout, Transfer, find_source, layout, plan_transfer
from rlpipe.formatting import folder_name, format_runs
from rlpipe.rundir import trash
from rlpipe.rundir.folder import TRASH, RunFolder
from rlpipe.rundir.log import read_log
from rlpipe.rundir.provenance import git_commit
from rlpipe.rundir.snapshot import Snapshot, read_settings
from rlpipe.system.devices import CPU, META, pick_device
from rlpipe.system.ranks import Ranks
from rlpipe.training.assemble import assemble
from rlpipe.training.checkpoint import save_tensors
from rlpipe.training.footprint import Footprint, estimate
from rlpipe.training.review import review

Overwrite = bool | Literal["changed"]

_OWN = ("name", "variant", "seed", "init_from")  # runs that differ in these alone share a recipe
_OLDER_SCALING = (
    "a stored run keeps dividing its images by 255, as it was trained to, whereas a new run scales them by their own "
    "bounds. To make all runs alike, write preprocessors: [scale_obs], or add --overwrite."
)
_SLOW_RECIPES = 5  # checking more than so many takes long enough to be announced
_SHOWN = 3  # of the runs that are refused


class Checked(NamedTuple):
    """What building a run once has shown. `network` describes its shapes and size."""

    config: Config
    footprint: Footprint
    network: str
    observations: list[str]
    warnings: list[str]
    layout: Layout


@dataclass(frozen=True)
class Job:
    """A run and its `action`: start, resume, extend, overwrite, skip (it is finished) or busy (it is being trained).

    `differences` tell it from the run that its folder holds.
    """

    folder: RunFolder
    snapshot: Snapshot
    checked: Checked
    action: str
    differences: list[str]
    transfer: Transfer | None = None

    @property
    def config(self) -> Config:
        return self.snapshot.config

    def prepare(self, commit: str | None) -> None:
        """Makes the folder, whose lock the caller holds, all that an engine needs to train the run."""
        config, folder = self.config, self.folder
        if not folder.has_progress():
            trash.clear(folder)
        record = {"state": "pending", "error": None, "name": config.name, "variant": config.variant}
        record |= {"game": config.env.label, "protocol": config.env.protocol_label}
        facts = {"frame_skip": config.env.frame_skip, "seed": config.seed, "steps": config.steps}
        earlier = folder.read_record()
        commit, record["id"] = earlier.get("git_commit", commit), earlier.get("id") or uuid.uuid4().hex
        # The record comes first, so that a crash in between cannot leave an extended run marked as finished.
        folder.update_record(**record, **facts, git_commit=commit, **self.snapshot.record())
        self.snapshot.write(folder)
        if self.transfer:
            source, step, _, fresh = self.transfer
            folder.update_record(init_from={"path": str(source), "step": step, "fresh": fresh})
            save_tensors(folder.initial_weights, self.transfer.weights())


def plan(
    drafts: Sequence[Draft],
    out: Path | RunFolder,
    overwrite: Overwrite,
    jobs: int,
    ranks: Ranks,
    note: Callable[[str], None] = lambda message: None,
) -> list[Job]:
    """`out` holds all results, or is a single run that goes on where it is. `jobs` runs will share this machine."""
    recipes = [_recipe(draft.config) for draft in drafts]
    if (count := len(set(recipes))) > _SLOW_RECIPES:
        note(f"Checking {format_runs(len(drafts))}, by building each of their {count} recipes.")
    checked: dict[str, Checked] = {}
    planned: dict[str, Job] = {}
    for draft, recipe in zip(drafts, recipes, strict=True):
        with located(draft.root):
            if recipe not in checked:
                checked[recipe] = _check(draft.config, jobs, ranks)
        config = checked[recipe].config.model_copy(update={key: getattr(draft.config, key) for key in _OWN})
        folder = out if isinstance(out, RunFolder) else RunFolder(out / _place(config))
        if str(folder.path).casefold() in planned:  # some file systems ignore case
            origin = draft.root.nearest(("sweep",)).origin
            raise origin.error(f"two runs would share {folder.path}. Remove the repeated value, or name them apart.")
        with located(draft.root):
            planned[str(folder.path).casefold()] = _with_transfer(
                _decide(folder, config, checked[recipe], overwrite), draft
            )
    if refused := [job for job in planned.values() if job.differences and not overwrite]:
        raise InputError(_refusal(refused, len(planned)))
    due = [job for job in planned.values() if job.action not in ("skip", "busy")]
    for job in due:
        job.folder.require_writable()
    sources = {RunFolder.find_one(job.transfer.source).path.resolve() for job in due if job.transfer}
    if changing := [job.folder.path for job in due if job.folder.path.resolve() in sources]:
        raise InputError(f"init_from: this command would also train {changing[0]}. Run that first, with --variant.")
    return list(planned.values())


def prepare(planned: Sequence[Job], source: Path, output: Output) -> list[Job]:
    """Returns the runs that are due. `source` is the experiment's folder, whose git commit is recorded."""
    if finished := sum(job.action == "skip" for job in planned):
        output.note(f"Already finished: {finished} of {format_runs(len(planned))}.")
    if amended := [job for job in planned if job.action == "skip" and job.snapshot.amend_evaluation(job.folder)]:
        output.note(f"Took over the new evaluation settings in {format_runs(len(amended))}. rlpipe eval plays them.")
    due, commit = [job for job in planned if job.action not in ("skip", "busy")], git_commit(source)
    if replaced := [job for job in due if job.action == "overwrite"]:
        aside = trash.new_bin(_results_folder(replaced[0]))
        output.note(f"Moving {format_runs(len(replaced))} to {aside}, to start afresh.")
    for job in due:
        with job.folder.locked():
            if job.action == "overwrite":
                trash.move_aside(job.folder, aside / _place(job.config))
            job.prepare(commit)
    return due


def _recipe(config: Config) -> str:
    inherited = [learner.model_dump(mode="json") for learner in config.learner.replaced]
    return json.dumps([config.model_dump(mode="json", exclude=set(_OWN)), inherited, bool(config.init_from)])


def _place(config: Config) -> Path:
    return Path(config.name, config.variant, folder_name(config.env.label), f"seed-{config.seed}")


def _results_folder(job: Job) -> Path:
    """OUT, or the folder above a run that has been moved out of that."""
    for path in (job.folder.path, job.folder.path.resolve()):
        if path.parts[-4:] == _place(job.config).parts:
            return path.parents[3]
    return path.parent


def _check(draft: Config, jobs: int, ranks: Ranks) -> Checked:
    # A first build without storage refuses a network that would not fit. Not every plugin can be built that way.
    for device in (META, CPU):
        try:
            with device, catch_warnings(action="ignore") if device == META else nullcontext():
                footprint = estimate(parts := assemble(draft, device, ranks))
        except InputError:
            if device == CPU:
                raise
        else:
            if jobs:
                footprint.require_room(pick_device(draft.device), jobs)
    for position, logger in enumerate(parts.config.all_loggers()):
        place = ("loggers", position) if position < len(draft.loggers) else ("tensorboard",)
        with about(*place), blame(f'the constructor of the logger "{logger.type}"'):
            components.construct("logger", logger)
    warnings = [*review(parts), *try_conditions(parts, draft.evaluation.conditions)]
    entries = layout(parts) if draft.init_from else {}
    return Checked(parts.config, footprint, parts.describe(), list(parts.spaces.observations), warnings, entries)


def _with_transfer(job: Job, draft: Draft) -> Job:
    """The source is read only for a run that has yet to get its first weights."""
    folder, starts = job.folder, job.action in ("start", "overwrite")
    has_weights = folder.has_checkpoint() or folder.initial_weights.exists()
    if not job.config.init_from or not (starts or (job.action == "resume" and not has_weights)):
        return job
    source = find_source(job.config.init_from, draft.root.nearest(("init_from",)).origin.folder)
    transfer, warnings = plan_transfer(source, job.checked.layout)
    return replace(job, transfer=transfer, checked=job.checked._replace(warnings=[*job.checked.warnings, *warnings]))


def _decide(folder: RunFolder, config: Config, checked: Checked, overwrite: Overwrite) -> Job:
    record, snapshot, differences = folder.read_record(), Snapshot(config), list[str]()
    if not folder.has_progress():
        action = "start"
    elif overwrite is True:
        action = "overwrite"
    else:
        differences = snapshot.differences(folder, checked.observations)
        if (
            differences
            and (older := _with_byte_scaling(config))
            and not older.differences(folder, checked.observations)
        ):
            snapshot, differences = older, []
            checked = checked._replace(warnings=[*checked.warnings, _OLDER_SCALING])
        if record or folder.config.exists():
            differences += _obstacles(folder, record, config.steps)
        action = "overwrite" if differences else _continuation(record, config.steps)
    return Job(folder, snapshot, checked, "busy" if folder.is_locked() else action, differences)


def _continuation(record: dict[str, Any], steps: int) -> str:
    if record.get("state") != "finished":
        return "resume"
    return "extend" if steps > record.get("steps", 0) else "skip"


def _obstacles(folder: RunFolder, record: dict[str, Any], steps: int) -> Iterator[str]:
    """Why a run with the right settings cannot be taken to `steps`."""
    trained, budget = record.get("checkpoint_step") or 0, record.get("steps", 0)
    if not record:
        trained, budget = int(max(read_log(folder.metrics).get("step", ()), default=0)), read_settings(folder).steps
    if steps < min(trained, budget):  # the last rollout may have gone past the budget
        yield f"steps: it has been trained for {trained:,} already, which is more than {steps:,}"
    if not folder.has_checkpoint() and (not record or _continuation(record, steps) == "extend"):
        yield f"{folder.checkpoint} is missing, so it cannot go on"


def _with_byte_scaling(config: Config) -> Snapshot | None:
    """Folders of format 1 may hold runs whose default chain divided every uint8 image by 255, whatever its bounds."""
    older = config.model_copy(deep=True)
    bounded = [stage for stage in older.preprocessors or () if stage.by_default and "high" in stage.options]
    for stage in bounded:
        stage.__pydantic_extra__ = stage.options | {"low": 0.0, "high": 255.0}
    return Snapshot(older) if bounded else None


def _refusal(refused: Sequence[Job], total: int) -> str:
    lines = []
    for job in refused[:_SHOWN]:
        lines += [f"{job.folder.path} holds a run with other settings:", *(f"  {each}" for each in job.differences)]
    lines += [f"So do {len(refused) - _SHOWN} more."] * (len(refused) > _SHOWN)
    which = f"only what differs ({len(refused)} of {format_runs(total)})" if total > 1 else "it"
    return "\n".join(
        [
            *lines,
            f"To redo {which}, add --overwrite-changed. What is replaced moves to {TRASH} in the results folder.",
            "To keep both, name the new one with --variant NAME (or rename it under variants).",
        ]
    )
