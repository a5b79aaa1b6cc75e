"""Empties a run folder without losing the run.

At every moment the run is whole in its folder or in the trash: it is linked into the trash first, then one file
disowns it, and only then do its old names go.
"""

import itertools
import os
import shutil
from datetime import datetime
from pathlib import Path

from rlpipe.rundir.files import write_atomically, writing
from rlpipe.rundir.folder import TRASH, RunFolder
from rlpipe.rundir.log import waiting_copy


def new_bin(out: Path) -> Path:
    """Returns a folder that does not exist yet, for all that one command replaces."""
    now = datetime.now().strftime("%Y-%m-%d_%H-%M-%S")
    names = itertools.chain([now], (f"{now}_{number}" for number in itertools.count(2)))
    return next(path for name in names if not (path := out / TRASH / name).exists())


def move_aside(folder: RunFolder, destination: Path) -> None:
    """Puts a run into the trash. The caller holds the lock, and calls `clear` next."""
    partial = destination.with_name(f".{destination.name}.partial")
    with writing(destination):
        ignore = shutil.ignore_patterns(".lock", ".*.partial", TRASH)
        shutil.copytree(folder.path, partial, symlinks=True, ignore=ignore, copy_function=_link)
        partial.replace(destination)
    write_atomically(folder.replaced, os.fsencode(destination))


def clear(folder: RunFolder) -> None:
    """Deletes rlpipe's own files from a folder that has no progress. The user's stay, also in its subfolders."""
    assert not folder.has_progress()
    names = [Path(name) for name in folder.read_record().copies]
    copies = [name for name in names if not name.is_absolute() and ".." not in name.parts]
    packages = sorted({folder.plugins / parent for name in copies for parent in name.parents}, reverse=True)
    own = [folder.plugins / name for name in copies]
    own += [*folder.replay.glob("rows-*.pt"), *folder.tensorboard.glob("events.out.tfevents.*"), *folder.logs]
    own += map(waiting_copy, folder.logs)
    own += [folder.checkpoint, folder.previous_checkpoint, folder.damaged_checkpoint, folder.scores, folder.curve]
    own += [folder.actions, folder.seeds, folder.initial_weights, *map(folder.milestone, folder.kept_steps())]
    with writing(folder.path):
        for path in [
            *own,
            folder.worker_log,
            folder.cleaned,
            folder.stop,
            folder.config,
            folder.record,
            folder.replaced,
        ]:
            path.unlink(missing_ok=True)
        for path in (*packages, folder.plugins, folder.replay, folder.tensorboard, folder.milestones):
            if path.is_dir() and not path.is_symlink() and not any(path.iterdir()):
                path.rmdir()


def _link(source: str, destination: str) -> None:
    """Gives a file a second name, or else copies it. A second name costs no space. Not every file system has them."""
    try:
        os.link(source, destination)
    except OSError:
        write_atomically(Path(destination), Path(source).read_bytes())
