"""Writes a run's logs, and passes its numbers on to its loggers."""

import time
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from statistics import fmean

from rlpipe.envs.episodes import Episode
from rlpipe.rundir.actions import ActionLog
from rlpipe.rundir.folder import RunFolder
from rlpipe.rundir.log import EPISODE_COLUMNS, Log, Row, read_log
from rlpipe.scores.final_score import window_start
from rlpipe.train.build import Assembly
from rlpipe.train.loggers.base import Relay
from rlpipe.train.loop import Update


class Recorder:
    """Goes on from `step` and `seconds`, and forgets whatever was logged after them.

    `rows` are how many each log had by then, by its file's name.
    """

    def __init__(
        self,
        folder: RunFolder,
        warn: Callable[[str], None],
        step: int,
        seconds: float,
        rows: Mapping[str, int],
        parts: Assembly,
    ) -> None:
        self._folder, config = folder, parts.config
        self._warn = warn
        self._zero = time.perf_counter() - seconds
        self._episodes = Log(folder.episodes, EPISODE_COLUMNS, step)
        self._metrics = Log(folder.metrics, ("step", "seconds"), step)
        evaluated = folder.evaluations.exists() or folder.evaluations.name in rows
        self._evaluations = Log(folder.evaluations, EPISODE_COLUMNS, step) if evaluated else None
        for log in self._logs:
            if (expected := rows.get(log.path.name, log.count)) != log.count:
                warn(f"{log.path} has {log.count:,} rows, but {expected:,} were written. The run goes on.")
                log.count = expected  # so that readers go on noticing
        logged = read_log(folder.episodes)
        self._recent = deque(zip(logged["step"].tolist(), logged["score"].tolist(), strict=True))
        self._actions = ActionLog(folder, parts.spaces.actions, config.env.num_envs)
        self._actions.go_on_from(step // config.env.num_envs)
        settings = folder.read_record().settings or config.model_dump(mode="json")
        self._relays = [Relay(logger, settings, folder.path, step, warn) for logger in config.loggers]

    @property
    def seconds(self) -> float:
        return time.perf_counter() - self._zero

    def record(self, update: Update) -> None:
        self._actions.append(update.actions, update.seedings)
        self._episodes.append([self._row(ended, episode) for ended, episode in update.episodes])
        self._recent.extend((ended, episode.score) for ended, episode in update.episodes)

        row: dict[str, float] = {"step": update.step, "seconds": round(self.seconds, 3)}
        for name, value in update.metrics.items():
            if name not in row:
                row[name] = value
            elif update.start == 0:
                self._warn(
                    f'the learner\'s metric "{name}" is not logged, since metrics.csv has that column. Rename it.'
                )
        self._metrics.append([row])

        for relay in self._relays:
            for ended, episode in update.episodes:
                relay.log(ended, {"score": episode.score, "length": episode.length})
            relay.log(update.step, {name: value for name, value in row.items() if name != "step"})

    def record_evaluation(self, step: int, episodes: Sequence[Episode]) -> None:
        self._evaluations = self._evaluations or Log(self._folder.evaluations, EPISODE_COLUMNS, step)
        self._evaluations.append([self._row(step, episode) for episode in episodes])
        for relay in self._relays:
            relay.log(step, {"eval_score": fmean(episode.score for episode in episodes)})

    @contextmanager
    def paused(self) -> Iterator[None]:
        """Stops the run's clock for the block."""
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

    def score_at(self, step: int) -> float | None:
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
