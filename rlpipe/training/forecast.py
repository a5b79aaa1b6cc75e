"""How fast a run will go on this machine, from timing a little of each part of it."""

import copy
import time
from collections.abc import Callable
from contextlib import closing
from functools import partial
from typing import Any

import numpy as np
import torch

from rlpipe.config.schema import Config
from rlpipe.envs.interface import VectorEnv
from rlpipe.envs.make import make_envs
from rlpipe.learners.recurrent_q import RecurrentQ
from rlpipe.system.devices import pick_device
from rlpipe.system.seeds import Stream, seeded
from rlpipe.training.assemble import assemble
from rlpipe.training.footprint import is_light
from rlpipe.training.trainer import Trainer

_CALLS = 3  # that are timed, after one that warms up


def seconds_per_step(config: Config, cores: int) -> float:
    """Without compiling, saving or evaluating. The learner works on a buffer of zeros."""
    parts = assemble(config.model_copy(update={"compile": False}), device := pick_device(config.device))
    learner, lanes, before = parts.learner, config.env.num_envs, torch.get_num_threads()
    threads = cores if config.threads == "auto" else config.threads
    if isinstance(learner, RecurrentQ):
        learner.history = learner.burn_in + 2 * learner.sequence + learner.options.n_step + learner.rollout
        learner.options.min_fill = 0
    torch.set_num_threads(1 if config.threads == "auto" and is_light(parts) else threads)
    try:
        with (
            closing(make_envs(config.env, min(lanes, threads, 8), threads)) as envs,
            seeded(Stream.UPDATE, 0, device=device) as generator,
        ):
            emulating = _emulating(envs)
            (idle := copy.copy(envs)).num_envs = lanes  # never stepped
            trainer = Trainer(parts, [idle], warn=lambda message: None)
            buffer, collector = trainer.collector.buffer, trainer.collector
            buffer.seek((learner.history // learner.rollout + 1) * learner.rollout, floor=0)
            buffer.write(
                {key: torch.zeros(lanes, *each.shape, dtype=each.dtype) for key, each in buffer.fields.items()}
            )
            batch = buffer.current([*parts.chain.keys, "first"]) | {"state": collector.state}
            acting = _seconds(torch.no_grad()(lambda: learner.act(batch, generator)["action"].cpu()))
            learning = _learning(trainer, generator)
    finally:
        torch.set_num_threads(before)
    return emulating + acting / lanes + learning / (lanes * learner.rollout)


def _emulating(envs: VectorEnv) -> float:
    envs.reset(np.arange(envs.num_envs))
    actions = np.zeros((envs.num_envs, envs.actions.size), envs.actions.dtype)
    return _seconds(lambda: [envs.step(actions) for _ in range(20)]) / (20 * envs.num_envs)


def _learning(trainer: Trainer, generator: torch.Generator) -> float:
    """A whole update's, in which a stock learner's gradient steps are only counted once a few have been timed."""
    learner, rollout = trainer.learner, trainer.collector.buffer.rollout(trainer.learner.rollout)
    real: Any = getattr(learner, "gradient_step", None)
    each, spent, count, metrics = 0.0, 0.0, 0, {}

    def counted(*arguments: Any) -> Any:
        nonlocal each, spent, count, metrics
        if not count:
            began = time.perf_counter()
            each = _seconds(lambda: real(*arguments)["grad_norm"].cpu())
            metrics = real(*arguments)
            spent = time.perf_counter() - began
        count += 1
        return metrics

    if hasattr(real, "set_rate"):
        (stand_in := partial(counted)).set_rate = real.set_rate  # type: ignore[attr-defined]
        learner.gradient_step = stand_in  # type: ignore[assignment]
    began = time.perf_counter()
    trainer.ranks.to_host(trainer.learn(rollout, generator).inputs.metrics)
    trainer.update_observations(rollout)
    return time.perf_counter() - began - spent + count * each


def _seconds(work: Callable[[], object]) -> float:
    work()
    began = time.perf_counter()
    for _ in range(_CALLS):
        work()
    return (time.perf_counter() - began) / _CALLS
