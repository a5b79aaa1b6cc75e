"""Estimates how long runs will take on this machine, by timing the real loop."""

import time
from collections.abc import Sequence
from typing import Any

from rlpipe import plugins
from rlpipe.config.environment import EnvConfig
from rlpipe.config.schema import Config
from rlpipe.envs.interface import VectorEnv
from rlpipe.envs.make import make_envs
from rlpipe.envs.repeated import RepeatedEnvs
from rlpipe.planning.planned_run import PlannedRun
from rlpipe.progress.output import Output
from rlpipe.session.train_run import open_trainer
from rlpipe.system.machine import automatic_threads, usable_cores
from rlpipe.system.ranks import ALONE

_SECONDS = 1.0  # of updates that are timed, at least
_ENVS_FOR_EACH_CORE = 2  # stand in for all of a run's, each of which takes a while to start


class DurationEstimator:
    """Estimates how long runs will take. Each variant's first run stands for its others.

    Attributes:
        seconds_per_step: For each variant that has been timed.
    """

    def __init__(self) -> None:
        self.seconds_per_step: dict[str, float] = {}

    def estimate(self, due: Sequence[PlannedRun], at_once: int) -> float:
        """Returns the seconds that are left of these runs, if `at_once` of them train in parallel."""
        at_once, seconds = max(1, at_once), [0.0]
        for run in due:
            variant = run.config.variant
            if variant not in self.seconds_per_step:
                with run.checked.code.in_use(share=True):
                    self.seconds_per_step[variant] = time_a_step(run.checked.config, max(1, usable_cores() // at_once))
            seconds.append(run.steps_left * self.seconds_per_step[variant])
        return max(*seconds, sum(seconds) / at_once)


def time_a_step(config: Config, cores: int) -> float:
    """Trains a copy of a run for a moment, without compiling or saving. Returns its seconds for each step."""
    config = config.model_copy(update={"compile": False, "warmup_steps": min(config.warmup_steps, 64)}, deep=True)
    learner: Any = plugins.find("learner", config.learner.type)
    config.learner.change(learner.immediate_start)
    groups: list[RepeatedEnvs] = []

    def few_envs(env: EnvConfig, lanes: int, cores: int) -> VectorEnv:
        groups.append(RepeatedEnvs(make_envs(env, min(lanes, _ENVS_FOR_EACH_CORE * cores), cores), lanes))
        return groups[-1]

    with open_trainer(
        config, Output().muted(), cores, ALONE, threads=automatic_threads(cores), make=few_envs
    ) as trainer:
        trainer.start()
        began = time.perf_counter()
        if trainer.parts.device.type != "cpu":
            trainer.update()  # the first update includes the start-up of the GPU
        while True:
            saved_before = sum(group.seconds_saved for group in groups)
            update = trainer.update()
            if trainer.step >= config.steps:
                break
            if trainer.learner.has_begun_to_learn and time.perf_counter() - began > _SECONDS:
                break
    seconds = sum(update.metrics[f"{phase}_seconds"] for phase in ("collect", "learn", "statistics"))
    seconds += sum(group.seconds_saved for group in groups) - saved_before
    return seconds / (update.step - update.start)
