"""Writing a run's logs, and telling whoever watches it."""

import time
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from statistics import fmean
from typing import Protocol

import numpy as np

from rlpipe.envs.episodes import Episode
from rlpipe.rundir.actions import ActionLog, Seeding
from rlpipe.rundir.folder import RunFolder
from rlpipe.rundir.log import GAME_COLUMNS, RECENT_GAMES, Log, Row, read_log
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
        self._recent = deque(read_log(folder.episodes)["score"].tolist(), maxlen=RECENT_GAMES)
        self._actions = ActionLog(folder, parts.spaces.actions, config.env.num_envs)
        self._actions.go_on_from(step // config.env.num_envs)
        settings = folder.read_record().get("settings") or config.model_dump(mode="json")
        self._relays = [Relay(logger, settings, folder.path, step, observer.warn) for logger in config.all_loggers()]
        self._observer.progress(step, seconds, self.recent_score)

    @property
    def seconds(self) -> float:
        return time.perf_counter() - self._zero

    @property
    def recent_score(self) -> float | None:
        return fmean(self._recent) if self._recent else None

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
        self._recent.extend(episode.score for _, episode in episodes)
        for relay in self._relays:
            for ended, episode in episodes:
                relay.log(ended, {"score": episode.score, "length": episode.length})
            relay.log(step, {name: value for name, value in row.items() if name != "step"})
        self._observer.progress(step, self.seconds, self.recent_score)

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

    @property
    def _logs(self) -> list[Log]:
        return [log for log in (self._episodes, self._metrics, self._evaluations) if log]

    def _row(self, step: int, episode: Episode) -> Row:
        row = {"step": step, **episode._asdict(), "seconds": round(self.seconds, 3)}
        return row | {"truncated": int(episode.truncated)}
