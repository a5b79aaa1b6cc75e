from pathlib import Path
from typing import Any, Literal

from rlpipe.errors import InputError, require_extra
from rlpipe.rundir.folder import RunFolder
from rlpipe.train.loggers.base import Logger


class WandB(Logger):
    """Logs to Weights & Biases. A run's group is its experiment and variant, and its job type is its game."""

    def __init__(
        self,
        project: str = "rlpipe",
        entity: str | None = None,
        tags: tuple[str, ...] = (),
        mode: Literal["online", "offline"] | None = None,
    ) -> None:
        require_extra("wandb")
        if mode != "offline":
            _require_login(mode)
        self._options: dict[str, Any] = {"project": project, "entity": entity, "tags": tags, "mode": mode}

    def start(self, config: dict[str, Any], folder: Path, step: int) -> None:
        import wandb

        self._folder = RunFolder(folder)
        record = self._folder.read_record()
        self._run = wandb.init(
            id=record.id,
            resume="allow",
            name=f"{config['variant']}/{record.game}/seed-{config['seed']}",
            group=f"{config['name']}/{config['variant']}"[:128],
            job_type=record.game[:64],
            dir=folder,
            reinit="create_new",
            settings=wandb.Settings(console="off", silent=True),
            **self._options,
        )
        self._run.config.update(config, allow_val_change=True)
        # W&B's own step may not repeat or go back, which ours does after a crash.
        self._run.define_metric("*", step_metric="global_step")

    def log(self, step: int, metrics: dict[str, float]) -> None:
        self._run.log(metrics | {"global_step": step})

    def close(self) -> None:
        self._run.finish(exit_code=int(self._folder.read_record().state != "finished"))


def _require_login(mode: str | None) -> None:
    """Refuses to go on without a login, for which W&B would prompt from the logger's background thread."""
    import wandb

    if (mode or wandb.setup().settings.mode) != "online" or wandb.run:
        return
    if not wandb.login(prompt=False, verify=False):
        raise InputError("W&B has no login here. Run: wandb login. Or give the logger mode: offline.")
