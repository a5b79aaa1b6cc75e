"""Deciding what to do for each run. Every fault is found here, before anything is created."""

import importlib.util
import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from rlpipe.config.schema import Config
from rlpipe.config.sweep import Draft, located
from rlpipe.data.ranks import Ranks
from rlpipe.envs.make import probe_spaces
from rlpipe.errors import InputError
from rlpipe.experiment.request import Request
from rlpipe.store.folder import RunFolder, folder_name
from rlpipe.store.provenance import git_commit
from rlpipe.store.settings import Snapshot
from rlpipe.training.build import CPU, META, build_learner, pick_device
from rlpipe.training.footprint import Footprint, estimate
from rlpipe.training.resolve import resolve


@dataclass(frozen=True)
class Job:
    """A run and its `action`: start, resume, extend, overwrite, skip (it is finished) or busy (it is being trained)."""

    folder: RunFolder
    snapshot: Snapshot
    footprint: Footprint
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
            folder.update_record(
                state="pending",
                error=None,
                name=config.name,
                variant=config.variant,
                game=config.env.label,
                seed=config.seed,
                steps=config.steps,
                protocol=config.env.protocol_label,
                git_commit=folder.read_record().get("git_commit", commit),
                plugins=self.snapshot.hashes,
            )
            self.snapshot.write(folder)


def plan(drafts: Sequence[Draft], request: Request, ranks: Ranks, place: RunFolder | None = None) -> list[Job]:
    """`place` is the folder of a single run that goes on where it is."""
    out = request.out
    jobs = min(request.jobs or 1, len(drafts)) if request.engine == "local" else None  # that share this machine
    checked: dict[str, tuple[Config, Footprint]] = {}
    planned: dict[str, Job] = {}
    for draft in drafts:
        own = {key: getattr(draft.config, key) for key in ("name", "variant", "seed")}
        recipe = json.dumps(draft.config.model_dump(mode="json", exclude=set(own)))
        with located(draft.root):
            if recipe not in checked:
                checked[recipe] = _check(draft.config, jobs, ranks)
        config, footprint = checked[recipe]
        config = config.model_copy(update=own)
        folder = place or RunFolder(
            out / config.name / config.variant / folder_name(config.env.label) / f"seed-{config.seed}"
        )
        if str(folder.path).casefold() in planned:  # some file systems ignore case
            origin = draft.root.nearest(("sweep",)).origin
            raise origin.error(f"two runs would share {folder.path}. Remove the repeated value, or name them apart.")
        snapshot = Snapshot(config)
        planned[str(folder.path).casefold()] = Job(
            folder, snapshot, footprint, _action(folder, snapshot, request.overwrite)
        )
    return list(planned.values())


def prepare(jobs: Sequence[Job], source: Path) -> None:
    """`source` is the experiment's folder, whose git commit is recorded."""
    commit = git_commit(source)
    for job in jobs:
        job.prepare(commit)


def _check(draft: Config, jobs: int | None, ranks: Ranks) -> tuple[Config, Footprint]:
    spaces = probe_spaces(draft.env)
    config = resolve(draft, spaces)
    # A first build without storage refuses a network that would not fit. Not every plugin can be built that way.
    for device in (META, CPU):
        try:
            with device:
                footprint = estimate(build_learner(config, spaces, device, ranks), spaces)
        except InputError:
            if device == CPU:
                raise
        else:
            if jobs is not None:
                footprint.require_room(pick_device(config.device), jobs)
    if config.tensorboard and not importlib.util.find_spec("tensorboard"):
        raise InputError('tensorboard: it is not installed. Run: pip install "rlpipe[tensorboard]"', ("tensorboard",))
    return config, footprint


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
