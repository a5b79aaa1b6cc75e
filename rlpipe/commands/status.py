"""Implements `rlpipe status`."""

from pathlib import Path
from typing import TYPE_CHECKING

from rlpipe.errors import InputError
from rlpipe.progress.overview import Overview, find_experiments, summarise
from rlpipe.rundir.folder import RunFolder

if TYPE_CHECKING:
    from rlpipe.progress.status import Status


def status(path: Path, watch: bool = False) -> tuple[list[Overview], list["Status"]]:
    """Returns a line for each experiment below `path`, and each run's status unless there are several experiments.

    With `watch`, it first shows the runs live until all have ended.
    """
    if watch:
        from rlpipe.progress.board import follow

        follow(path)
    homes = [home for home in find_experiments(path) if home != path]
    if all(RunFolder(home).record.exists() for home in homes):  # `path` is an experiment, or within one
        homes = []
    if len(homes) > 1:
        return summarise(homes), []

    from rlpipe.progress.status import read_status

    folders = RunFolder.find_all(path)
    if not folders and not homes:
        raise InputError(f"{path}: there are no runs here.")
    return summarise(homes), [read_status(folder) for folder in folders]
