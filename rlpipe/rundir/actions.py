"""Logs every action of a run, and every seed of its environments. They are all that replaying an episode takes.

actions.bin is an array [rows, environments, size]. seeds.bin has three int64 for each seeding: the rows that had been
played, the environment, and the seed. Both are little-endian.
"""

import os
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from rlpipe.envs.interface import Actions
from rlpipe.rundir.files import writing
from rlpipe.rundir.folder import RunFolder

Seeding = tuple[int, int, int]

_SEEDING = np.dtype(("<i8", 3))


class ActionLog:
    def __init__(self, folder: RunFolder, actions: Actions, lanes: int) -> None:
        self._folder, self._dtype = folder, actions.dtype
        item = "<f4"
        if actions.classes:
            item = "u1" if max(actions.classes) <= 256 else "<i8"
        self._row = np.dtype((item, (lanes, actions.size)))

    def go_on_from(self, rows: int) -> None:
        """Forgets what came later. If earlier actions are missing, so that no seed leads anywhere, the seeds go too."""
        actions, seedings = self._folder.actions, self._seedings()
        whole = rows and actions.exists() and actions.stat().st_size >= rows * self._row.itemsize
        _resize(self._folder.seeds, int((seedings[:, 0] <= rows).sum()) * _SEEDING.itemsize if whole else 0)
        _resize(actions, rows * self._row.itemsize)

    def append(self, actions: np.ndarray, seedings: Sequence[Seeding]) -> None:
        for path, array in (
            (self._folder.actions, actions.astype(self._row.base)),
            (self._folder.seeds, np.array(seedings, "<i8")),
        ):
            if array.size:
                with writing(path), path.open("ab") as file:
                    file.write(array.tobytes())

    def sync(self) -> None:
        for path in (self._folder.actions, self._folder.seeds):
            with writing(path), path.open("ab") as file:
                os.fsync(file.fileno())

    def leading_to(self, lane: int, end: int) -> tuple[int, np.ndarray] | None:
        """Returns an environment's last seed before it had played `end` rows, and its actions since, if they were
        logged.
        """
        seedings, path = self._seedings(), self._folder.actions
        earlier = seedings[(seedings[:, 1] == lane) & (seedings[:, 0] < end)]
        if not len(earlier) or not path.exists() or path.stat().st_size < end * self._row.itemsize:
            return None
        start, _, seed = earlier[-1].tolist()
        return seed, np.fromfile(path, self._row, end - start, offset=start * self._row.itemsize)[:, lane].astype(
            self._dtype
        )

    def _seedings(self) -> np.ndarray:
        data = self._folder.seeds.read_bytes() if self._folder.seeds.exists() else b""
        return np.frombuffer(data, _SEEDING, len(data) // _SEEDING.itemsize)


def _resize(path: Path, size: int) -> None:
    with writing(path), path.open("ab") as file:
        file.truncate(size)
