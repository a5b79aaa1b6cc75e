"""Estimates how long runs will take on this machine, by timing the real loop."""

import time
from collections.abc import Sequence

from rlpipe.config.schema import Config
from rlpipe.launch.plan import PlannedRun
from rlpipe.launch.progress import Output
from rlpipe.launch.session import open_trainer
from rlpipe.system.machine import usable_cores
from rlpipe.system.ranks import ALONE

_SECONDS = 1.0  # of updates that are timed, at least
_MOST_ENVIRONMENTS = 16  # each takes a while to start


class DurationEstimator:
    """Estimates how long runs will take. Each variant's first run stands for its others.

    Attributes:
        seconds_per_step: For each variant that has been timed.
    """

    def __init__(self) -> None:
        self.seconds_per_step: dict[str, float] = {}

    def estimate(self, due: Sequence[PlannedRun], at_once: int) -> float:
        """Returns the seconds that are left of these runs, if so many share this machine `at_once`."""
        at_once, seconds = max(1, at_once), [0.0]
        for run in due:
            variant = run.config.variant
            if variant not in self.seconds_per_step:
                with run.checked.code.in_use(share=True):
                    self.seconds_per_step[variant] = time_a_step(run.checked.config, max(1, usable_cores() // at_once))
            seconds.append(run.steps_left * self.seconds_per_step[variant])
        return max(*seconds, sum(seconds) / at_once)


def time_a_step(config: Config, cores: int) -> float:
    """Trains a shortened copy of a run for a moment, without compiling or saving. Returns its seconds for each step."""
    config = config.model_copy(update={"compile": False, "warmup_steps": min(config.warmup_steps, 64)}, deep=True)
    options = config.learner.options
    if "min_fill" in options:  # a learner with replay is to learn from the start
        config.learner.min_fill = 0  # type: ignore[attr-defined]
    elif options.get("sequence") is None:
        config.env.num_envs = min(config.env.num_envs, _MOST_ENVIRONMENTS)

    with open_trainer(config, Output().muted(), cores, ALONE, threads=cores) as trainer:
        trainer.start()
        began = time.perf_counter()
        for update in trainer.updates():
            has_learnt = "min_fill" not in options or "grad_norm" in update.metrics
            if has_learnt and time.perf_counter() - began > _SECONDS:
                break
    seconds = sum(update.metrics[f"{phase}_seconds"] for phase in ("collect", "learn", "statistics"))
    return seconds / (update.step - update.start)
