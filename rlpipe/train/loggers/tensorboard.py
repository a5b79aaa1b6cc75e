import json
import textwrap
from pathlib import Path
from statistics import fmean
from typing import Any

from rlpipe.errors import require_extra
from rlpipe.rundir.folder import RunFolder
from rlpipe.train.loggers.base import Logger


class TensorBoard(Logger):
    """Writes events to tensorboard/ in the run's folder."""

    def __init__(self) -> None:
        require_extra("tensorboard")

    def start(self, config: dict[str, Any], folder: Path, step: int) -> None:
        from torch.utils.tensorboard import SummaryWriter

        self._writer = SummaryWriter(str(RunFolder(folder).tensorboard), purge_step=step + 1)
        self._writer.add_text(
            "settings", textwrap.indent(json.dumps(config, indent=2, ensure_ascii=False), "    "), step
        )
        self._episodes: dict[int, list[dict[str, float]]] = {}

    def log(self, step: int, metrics: dict[str, float]) -> None:
        if metrics.keys() == {"score", "length"}:
            self._episodes.setdefault(step, []).append(metrics)
            return
        self._write_episodes()
        for name, value in metrics.items():
            self._writer.add_scalar("evaluation/score" if name == "eval_score" else f"update/{name}", value, step)

    def close(self) -> None:
        self._write_episodes()
        self._writer.close()

    def _write_episodes(self) -> None:
        """Writes the mean of the episodes that ended at each step, since TensorBoard keeps one point a step."""
        for step, episodes in self._episodes.items():
            for name in ("score", "length"):
                self._writer.add_scalar(f"game/{name}", fmean(each[name] for each in episodes), step)
        self._episodes = {}
