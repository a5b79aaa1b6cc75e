"""Writing a run's logs, and telling whoever watches it."""

import time
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from statistics import fmean
from typing import Protocol

import numpy as np

from rlpipe.envs.episodes import Episode
from rlpipe.results.final_score import window_start
from rlpipe.rundir.actions import ActionLog, Seeding
from rlpipe.rundir.folder import RunFolder
from rlpipe.rundir.log import GAME_COLUMNS, Log, Row, read_log
from rlpipe.tracking.relay import Relay
from rlpipe.training.assemble import Assembly


class Observer(Protocol):
    def progress(self, step: int, seconds: float, score: float | None) -> None: ...

    def note(self, message: str) -> None: ...

    def warn(self, message: str) -> None: ...


class Recorder:
    """Goes on from `step` and `seconds`, and forgets whatever was logged after them.

    `rows` are how many each log had by then, by its file's name.
    """

    def __init__(
        self,
        folder: RunFolder,
        observer: Observer,
        step: int,
        seconds: float,
        rows: Mapping[str, int],
        parts: Assembly,
    ) -> None:
        self._folder, self._observer, config = folder, observer, parts.config
        self._zero = time.perf_counter() - seconds
        self._episodes = Log(folder.episodes, GAME_COLUMNS, step)
        self._metrics = Log(folder.metrics, ("step", "seconds"), step)
        evaluated = folder.evaluations.exists() or folder.evaluations.name in rows
        self._evaluations = Log(folder.evaluations, GAME_COLUMNS, step) if evaluated else None
        for log in self._logs:
            if (expected := rows.get(log.path.name, log.count)) != log.count:
                observer.warn(f"{log.path} has {log.count:,} rows, but {expected:,} were written. The run goes on.")
                log.count = expected  # so that readers go on noticing
        logged = read_log(folder.episodes)
        self._recent = deque(zip(logged["step"].tolist(), logged["score"].tolist(), strict=True))
        self._actions = ActionLog(folder, parts.spaces.actions, config.env.num_envs)
        self._actions.go_on_from(step // config.env.num_envs)
        settings = folder.read_record().settings or config.model_dump(mode="json")
        self._relays = [Relay(logger, settings, folder.path, step, observer.warn) for logger in config.all_loggers()]
        self._observer.progress(step, seconds, self._score_at(step))

    @property
    def seconds(self) -> float:
        return time.perf_counter() - self._zero

    def record(
        self,
        step: int,
        metrics: Mapping[str, float],
        episodes: Sequence[tuple[int, Episode]],
        played: tuple[np.ndarray, Sequence[Seeding]],
    ) -> None:
        self._actions.append(*played)
        self._episodes.append([self._row(*entry) for entry in episodes])
        own: dict[str, float] = {"step": step, "seconds": round(self.seconds, 3)}
        row = own | {f"learner/{name}" if name in own else name: metrics[name] for name in metrics}
        self._metrics.append([row])
        self._recent.extend((ended, episode.score) for ended, episode in episodes)
        for relay in self._relays:
            for ended, episode in episodes:
                relay.log(ended, {"score": episode.score, "length": episode.length})
            relay.log(step, {name: value for name, value in row.items() if name != "step"})
        self._observer.progress(step, self.seconds, self._score_at(step))

    def record_evaluation(self, step: int, episodes: Sequence[Episode]) -> None:
        self._evaluations = self._evaluations or Log(self._folder.evaluations, GAME_COLUMNS, step)
        self._evaluations.append([self._row(step, episode) for episode in episodes])
        for relay in self._relays:
            relay.log(step, {"eval_score": fmean(episode.score for episode in episodes)})

    @contextmanager
    def paused(self) -> Iterator[None]:
        """The block's time is not training."""
        start = time.perf_counter()
        yield
        self._zero += time.perf_counter() - start

    def sync(self) -> dict[str, int]:
        """Counts each log's rows. A checkpoint must never be on the disk before those that it takes for granted."""
        self._actions.sync()
        for log in self._logs:
            log.sync()
        return {log.path.name: log.count for log in self._logs if log.count}

    def close(self) -> None:
        for relay, deadline in [(relay, relay.finish()) for relay in self._relays]:
            relay.wait(deadline)

    def _score_at(self, step: int) -> float | None:
        """Returns the final score that the run would have if it ended here."""
        while len(self._recent) > 1 and self._recent[0][0] <= window_start(step):
            self._recent.popleft()
        return fmean(score for _, score in self._recent) if self._recent else None

    @property
    def _logs(self) -> list[Log]:
        return [log for log in (self._episodes, self._metrics, self._evaluations) if log]

    def _row(self, step: int, episode: Episode) -> Row:
        row = {"step": step, **episode._asdict(), "seconds": round(self.seconds, 3)}
        return row | {"truncated": int(episode.truncated)}
