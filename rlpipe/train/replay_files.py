"""Keeps the replay ring on disk, as files that are written once each, so that a save writes only the new rows."""

from collections.abc import Callable
from pathlib import Path

from rlpipe.buffer.ring import Buffer
from rlpipe.rundir.files import writing
from rlpipe.rundir.migrate import migrate_rows
from rlpipe.train.checkpoint import DamagedError, load_tensors, save_tensors

SEGMENT_BYTES = 1 << 27  # bounds the memory that saving and loading take

Segments = list[tuple[int, int]]  # the times at which each file's rows start and stop


class ReplayFiles:
    def __init__(self, folder: Path, buffer: Buffer) -> None:
        self._folder, self._buffer = folder, buffer
        self._segments: Segments = []
        self._before: Segments = []  # what the previous checkpoint needs
        self._floor = 0

    def save(self) -> Segments:
        """Writes the rows that are new. Returns the segments that a checkpoint of this moment needs."""
        buffer = self._buffer
        end = int(buffer.cursor[0])
        oldest = max(end + 1 - buffer.capacity, self._floor)
        self._before, self._segments = self._segments, [segment for segment in self._segments if segment[1] > oldest]
        rows = max(1, SEGMENT_BYTES * buffer.capacity // buffer.nbytes)
        for start in range(self._segments[-1][1] if self._segments else oldest, end, rows):
            stop = min(start + rows, end)
            save_tensors(self._path(start, stop), buffer.dump(start, stop))
            self._segments.append((start, stop))
        return list(self._segments)

    def prune(self) -> None:
        """Deletes the files that neither kept checkpoint needs. Call it once the new checkpoint is safe."""
        needed = {self._path(*segment) for segment in (*self._before, *self._segments)}
        for path in set(self._folder.glob("rows-*.pt")) - needed:
            with writing(path):
                path.unlink()

    def load(self, segments: Segments, warn: Callable[[str], None]) -> int:
        """Fills the ring, and returns the time from which it is whole. Rows up to a damaged file are given up."""
        self._floor, problem = segments[0][0], None
        for start, stop in segments:
            try:
                self._buffer.load(start, stop, migrate_rows(load_tensors(self._path(start, stop))))
                self._segments.append((start, stop))
            except DamagedError as error:
                self._floor, self._segments, problem = stop, [], error
        if problem:
            warn(f"{problem}. Replay goes on without the steps up to there, so it differs from an unbroken run's.")
        return self._floor

    def _path(self, start: int, stop: int) -> Path:
        return self._folder / f"rows-{start}-{stop}.pt"
