"""Tells whether this machine, with this code and these libraries, would train what a table of stored runs holds.

The table has what two short pieces of training gave when it was made. One is the first update of a stored run. The
other is a miniature of a whole run, in which episodes end and the schedules run out.
"""

import hashlib
import math
from itertools import islice
from typing import Any

from rlpipe.config.schema import Config
from rlpipe.progress.output import Output
from rlpipe.session.train_run import open_trainer
from rlpipe.sources.stored import StoredRuns
from rlpipe.system.machine import usable_cores
from rlpipe.system.ranks import ALONE

Trace = dict[str, Any]  # the digest of the actions and the scores, and each update's metrics

# Other instruction sets round otherwise, which moves these by about a millionth.
_METRICS = (
    *("lr", "entropy_weight", "value_loss", "entropy", "inverse_loss", "prediction_loss", "grad_norm"),
    *("obs_std", "reward_scale", "feature_norm", "weight_norm"),
)
_TOLERANCE = 1e-3


def why_not_reproduced(table: StoredRuns, game: str) -> str | None:
    """Repeats the start of the table's first run on a game, and the miniature. Returns the first thing that differs."""
    first = next(run for run in table.runs if run.game == game)
    assert first.record
    config = Config.of(first.record.settings or {})
    if difference := first_difference(table.checks["starts"][game], trace_start(config)):
        return f"the start of its run {game}/seed-{first.seed} has {difference}"
    miniature = trace_miniature(Config.of(table.records[0].settings or {}))
    if difference := first_difference(table.checks["miniature"], miniature):
        return f"a miniature of its recipe has {difference}"
    return None


def trace_start(config: Config) -> Trace:
    return _trace(config, updates=1)


def trace_miniature(config: Config) -> Trace:
    settings = config.model_dump(mode="json")
    settings["env"] |= {"num_envs": 2, "max_frames": 600}
    settings["learner"] |= {"rollout": 32, "minibatch": 64, "epochs": 1}
    return _trace(Config.of(settings | {"steps": 384, "warmup_steps": 64}), updates=None)


def _trace(config: Config, updates: int | None) -> Trace:
    config = config.model_copy(update={"device": "cpu", "threads": "auto", "compile": False})
    played = hashlib.sha256()
    metrics = []
    with open_trainer(config, Output().muted(), usable_cores(), ALONE, threads=1) as trainer:
        trainer.start()
        for update in islice(trainer.updates(), updates):
            played.update(repr([update.actions.tolist(), [episode.score for _, episode in update.episodes]]).encode())
            metrics.append({name: update.metrics[name] for name in _METRICS if name in update.metrics})
    return {"played": played.hexdigest()[:16], "metrics": metrics}


def first_difference(stored: Trace, here: Trace) -> str | None:
    for then, now in zip(stored["metrics"], here["metrics"], strict=False):
        for name, value in then.items():
            found = now.get(name, math.nan)
            if not math.isclose(found, value, rel_tol=_TOLERANCE, abs_tol=1e-6):
                return f"{name} {found:.4g} here, and had {value:.4g}"
    if stored["played"] != here["played"]:
        return "other actions or scores here"
    return None
