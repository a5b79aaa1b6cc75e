import json
import textwrap
from pathlib import Path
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

    def log(self, step: int, metrics: dict[str, float]) -> None:
        group = "game" if metrics.keys() == {"score", "length"} else "update"
        for name, value in metrics.items():
            self._writer.add_scalar("evaluation/score" if name == "eval_score" else f"{group}/{name}", value, step)

    def close(self) -> None:
        self._writer.close()
