import math
import os
import re
import time
from pathlib import Path
from typing import Any

from filelock import FileLock

from rlpipe.errors import require_extra
from rlpipe.rundir.folder import RunFolder
from rlpipe.rundir.log import read_log
from rlpipe.train.loggers.base import Logger, flattened

_LOCAL_STORE = "mlflow.db"
_STATUSES = {"finished": "FINISHED", "failed": "FAILED"}
_BATCH, _PERIOD = 1000, 5  # the metrics, and the seconds, after which a batch is sent


class MLflow(Logger):
    """Logs to MLflow, at `uri`, else at MLFLOW_TRACKING_URI, else in mlflow.db.

    A run is tagged with its variant and game.
    """

    def __init__(self, uri: str | None = None, experiment: str | None = None) -> None:
        require_extra("mlflow", "mlflow", "sqlalchemy", "alembic")
        os.environ.setdefault("MLFLOW_DISABLE_TELEMETRY", "true")  # it reads this when it is imported
        self._uri, self._experiment = uri or os.environ.get("MLFLOW_TRACKING_URI"), experiment

    def start(self, config: dict[str, Any], folder: Path, step: int) -> None:
        from mlflow import MlflowClient
        from mlflow.entities import Param

        self._folder = RunFolder(folder)
        record, name = self._folder.read_record(), self._experiment or config["name"]
        # Runs that start together would each create the store, and the experiment.
        with FileLock(folder.parents[min(2, len(folder.parents) - 1)] / ".mlflow.lock"):
            self._client = client = MlflowClient(self._uri or f"sqlite:///{Path(_LOCAL_STORE).absolute()}")
            known = client.get_experiment_by_name(name)
            experiment = known.experiment_id if known else client.create_experiment(name)
        tags = {"rlpipe_id": record.id, "variant": config["variant"], "game": record.game}
        earlier = client.search_runs([experiment], f"tags.rlpipe_id = '{record.id}'")
        title = f"{config['variant']}/{record.game}/seed-{config['seed']}"
        run = earlier[0] if earlier else client.create_run(experiment, tags=tags, run_name=title)
        self._id = run.info.run_id
        client.update_run(self._id, "RUNNING")
        settings = {_allowed(key): str(value) for key, value in flattened(config)}
        client.log_batch(
            self._id, params=[Param(key, settings[key]) for key in settings.keys() - run.data.params.keys()]
        )
        for key, value in run.data.params.items():
            if settings.get(key, value) != value:  # MLflow never changes a parameter
                client.set_tag(self._id, f"{key}.now", settings[key])
        self._waiting: list[tuple[str, float, int, int]] = []
        self._sent = time.monotonic()
        self._has = {name: self._last_step(name) for name in ("seconds", "eval_score")}
        self._catch_up(step)

    def log(self, step: int, metrics: dict[str, float]) -> None:
        """Passes over the steps that come again after a crash, since MLflow cannot delete what it has."""
        if step <= self._has["eval_score" if "eval_score" in metrics else "seconds"]:
            return
        # MLflow drops a metric that repeats another's step, value and time, as two episodes may.
        now = max(int(1000 * time.time()), self._waiting[-1][2] + 1 if self._waiting else 0)
        self._waiting += [(_allowed(name), value, now, step) for name, value in metrics.items()]
        is_due = len(self._waiting) >= _BATCH or time.monotonic() - self._sent > _PERIOD
        if is_due and "seconds" in metrics:  # only whole updates are sent, each after its episodes
            self._send()

    def close(self) -> None:
        self._send()
        self._client.set_terminated(self._id, _STATUSES.get(self._folder.read_record().state, "KILLED"))

    def _last_step(self, name: str) -> int:
        return max((each.step for each in self._client.get_metric_history(self._id, name)), default=-1)

    def _catch_up(self, checkpoint: int) -> None:
        """Logs what the run's folder has up to its checkpoint, and what a crash kept from being sent."""
        calls: list[tuple[float, dict[str, float]]] = []
        if self._has["seconds"] >= checkpoint or not checkpoint:
            return
        episodes, updates = read_log(self._folder.episodes), read_log(self._folder.metrics)
        for row, step in enumerate(episodes.get("step", ())):
            calls.append((step, {name: episodes[name][row] for name in ("score", "length")}))
        for row, step in enumerate(updates.pop("step", ())):
            calls.append((step, {name: column[row] for name, column in updates.items() if not math.isnan(column[row])}))
        for step, metrics in sorted(calls, key=lambda call: call[0]):
            if step <= checkpoint:
                self.log(int(step), metrics)

    def _send(self) -> None:
        from mlflow.entities import Metric

        self._client.log_batch(self._id, metrics=[Metric(*each) for each in self._waiting])
        self._waiting, self._sent = [], time.monotonic()


def _allowed(name: str) -> str:
    return re.sub(r"[^\w\-. /]", "_", name)
