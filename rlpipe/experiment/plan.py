"""Deciding what to do for each run. Every fault is found here, before anything is created."""

import importlib.util
import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from rlpipe.config.schema import Config
from rlpipe.config.sweep import Draft, located
from rlpipe.errors import InputError
from rlpipe.experiment.progress import Output
from rlpipe.formatting import format_runs
from rlpipe.store.folder import RunFolder, folder_name
from rlpipe.store.provenance import git_commit
from rlpipe.store.snapshot import Snapshot
from rlpipe.system.devices import CPU, META, pick_device
from rlpipe.system.ranks import Ranks
from rlpipe.training.assemble import assemble
from rlpipe.training.footprint import Footprint, estimate
from rlpipe.training.review import review


class Checked(NamedTuple):
    """What building a run once has shown. `network` describes its shapes and size."""

    config: Config
    footprint: Footprint
    network: str
    warnings: list[str]


@dataclass(frozen=True)
class Job:
    """A run and its `action`: start, resume, extend, overwrite, skip (it is finished) or busy (it is being trained)."""

    folder: RunFolder
    snapshot: Snapshot
    checked: Checked
    action: str

    @property
    def config(self) -> Config:
        return self.snapshot.config

    def prepare(self, commit: str | None) -> None:
        """Makes the folder all that an engine needs to train the run."""
        config, folder = self.config, self.folder
        with folder.locked():
            if self.action == "overwrite" or not folder.has_progress():
                folder.clear()
            # The record comes first, so that a crash in between cannot leave an extended run marked as finished.
            record: dict[str, object] = {
                "state": "pending",
                "error": None,
                "name": config.name,
                "variant": config.variant,
            }
            record |= {"game": config.env.label, "protocol": config.env.protocol_label}
            record |= {"frame_skip": config.env.frame_skip}
            commit = folder.read_record().get("git_commit", commit)
            hashes = self.snapshot.hashes
            folder.update_record(**record, seed=config.seed, steps=config.steps, git_commit=commit, plugins=hashes)
            self.snapshot.write(folder)


def plan(drafts: Sequence[Draft], out: Path | RunFolder, overwrite: bool, jobs: int, ranks: Ranks) -> list[Job]:
    """`out` holds all results, or is a single run that goes on where it is. `jobs` runs will share this machine."""
    checked: dict[str, Checked] = {}
    planned: dict[str, Job] = {}
    for draft in drafts:
        own = {key: getattr(draft.config, key) for key in ("name", "variant", "seed")}
        inherited = [learner.model_dump(mode="json") for learner in draft.config.learner.replaced]
        recipe = json.dumps([draft.config.model_dump(mode="json", exclude=set(own)), inherited])
        with located(draft.root):
            if recipe not in checked:
                checked[recipe] = _check(draft.config, jobs, ranks)
        config = checked[recipe].config.model_copy(update=own)
        place = Path(config.name, config.variant, folder_name(config.env.label), f"seed-{config.seed}")
        folder = out if isinstance(out, RunFolder) else RunFolder(out / place)
        if str(folder.path).casefold() in planned:  # some file systems ignore case
            origin = draft.root.nearest(("sweep",)).origin
            raise origin.error(f"two runs would share {folder.path}. Remove the repeated value, or name them apart.")
        snapshot = Snapshot(config)
        job = Job(folder, snapshot, checked[recipe], _action(folder, snapshot, overwrite))
        planned[str(folder.path).casefold()] = job
    return list(planned.values())


def prepare(planned: Sequence[Job], source: Path, output: Output) -> list[Job]:
    """Returns the runs that are due. `source` is the experiment's folder, whose git commit is recorded."""
    if finished := sum(job.action == "skip" for job in planned):
        output.note(f"Already finished: {finished} of {format_runs(len(planned))}.")
    due, commit = [job for job in planned if job.action not in ("skip", "busy")], git_commit(source)
    for job in due:
        job.prepare(commit)
    return due


def _check(draft: Config, jobs: int, ranks: Ranks) -> Checked:
    # A first build without storage refuses a network that would not fit. Not every plugin can be built that way.
    for device in (META, CPU):
        try:
            with device:
                footprint = estimate(parts := assemble(draft, device, ranks))
        except InputError:
            if device == CPU:
                raise
        else:
            if jobs:
                footprint.require_room(pick_device(draft.device), jobs)
    if draft.tensorboard and not importlib.util.find_spec("tensorboard"):
        raise InputError('tensorboard: it is not installed. Run: pip install "rlpipe[tensorboard]"', ("tensorboard",))
    return Checked(parts.config, footprint, parts.describe(), review(parts))


def _action(folder: RunFolder, snapshot: Snapshot, overwrite: bool) -> str:
    if blocker := next((path for path in (folder.path, *folder.path.parents) if path.is_file()), None):
        raise InputError(f"{blocker} is a file, so it cannot hold results. Choose another folder with --out.")
    if not folder.has_progress():
        return "busy" if folder.is_locked() else "start"
    if overwrite:
        return "busy" if folder.is_locked() else "overwrite"
    if differences := snapshot.differences(folder):
        raise InputError(
            f"{folder.path} holds a run with other settings:\n"
            + "".join(f"  {line}\n" for line in differences)
            + "To keep both, name the new one with --variant NAME (or rename it under variants).\n"
            + "To delete the old one, add --overwrite. It starts afresh every run that the command covers."
        )
    if folder.is_locked():
        return "busy"
    record = folder.read_record()
    if record.get("state") != "finished":
        return "resume"
    return "extend" if snapshot.config.steps > record.get("steps", 0) else "skip"
