"""Defines the training loop: collect a rollout, learn from it, update the statistics, and yield the results."""

import itertools
import math
import time
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple, NoReturn

import numpy as np
import torch
from torch import Generator

from rlpipe.buffer.batch import Batch
from rlpipe.buffer.ring import Rollout
from rlpipe.envs.episodes import Episode
from rlpipe.envs.interface import VectorEnv
from rlpipe.envs.journal import reseed_interval
from rlpipe.errors import NonFiniteError, blame
from rlpipe.preprocess.played import STATISTICS_BATCH
from rlpipe.preprocess.state import find_helpers, load_helpers
from rlpipe.rundir.actions import Seeding
from rlpipe.system.seeds import Stream, seeded, seeded_libraries
from rlpipe.train.build import Assembly
from rlpipe.train.checkpoint import portable
from rlpipe.train.collector import Collector
from rlpipe.train.compiled import compile_acting
from rlpipe.train.diagnostics import diagnose
from rlpipe.train.idle_stages import IdleStages
from rlpipe.train.metrics import (
    InputRanges,
    Scalars,
    UpdateMetrics,
    bonuses_and_losses,
    measure_inputs,
    require_finite_stages,
)
from rlpipe.train.rollouts import as_played, observations, store_bonuses

ATTRIBUTES = "(attributes)"  # holds the plain attributes among the weights that a run starts from


class Update(NamedTuple):
    """Says what one pass through the loop did, over all ranks. It took the run from the step `start` to `step`.

    Attributes:
        episodes: Those that ended, each with the run's step at its end.
        actions: [T, N, size].
        seedings: The environments that got a new seed.
        rollout: This rank's rows, which are valid until the next update.
    """

    start: int
    step: int
    metrics: dict[str, float]
    input_ranges: InputRanges[float]
    episodes: list[tuple[int, Episode]]
    actions: np.ndarray
    seedings: list[Seeding]
    rollout: Rollout


class Trainer:
    """Trains a run's parts in `envs`. Call `start` or `restore` first."""

    def __init__(self, parts: Assembly, envs: list[VectorEnv], threads: int = 1) -> None:
        self.parts, self.config, self.ranks = parts, parts.config, parts.ranks
        self.learner, self.chain = parts.learner, parts.chain
        interval = reseed_interval(self.config.env, threads * self.ranks.size)
        self.collector = Collector(parts, envs, (Stream.TRAINING_EPISODES, self.config.seed), reseed_after=interval)
        with blame(f"setup of {parts.culprit}"):
            self.learner.setup(self.collector.buffer)
        parts.attributes.notice_new()
        self.collector.input_cache = None if self.config.compile else self.learner.input_cache
        compile_acting(self.collector)
        self.idle_stages = IdleStages(self.chain, self.collector.filtering)
        self.step = 0
        self._envs = envs

    def updates(self) -> Iterator[Update]:
        """Trains to the end of the budget. Between two updates, the caller may log, evaluate, save or stop."""
        while self.step < self.config.steps:
            yield self.update()

    def update(self) -> Update:
        start = self.step
        with seeded(Stream.UPDATE, self.config.seed, start, self.ranks.rank, device=self.parts.device) as generator:
            began = time.perf_counter()
            rollout = self.collector.collect(generator)
            collected = time.perf_counter()

            played = as_played(self.chain, rollout, self.ranks)
            measured = self.learn(rollout, played, generator)
            learnt = time.perf_counter()

            stage_metrics = self.update_stages(played)  # only now, so that acting and learning saw the same inputs
            updated = time.perf_counter()

            metrics, input_ranges = self._to_host(measured, stage_metrics, rollout)
            ended = time.perf_counter()

        self.step += rollout.length * self.config.env.num_envs
        metrics["collect_seconds"] = round(collected - began, 4)
        metrics["learn_seconds"] = round(learnt - collected + ended - updated, 4)  # a GPU is waited for at the end
        metrics["statistics_seconds"] = round(updated - learnt, 4)
        return Update(start, self.step, metrics, input_ranges, self._episodes(), *self._actions(start), rollout)

    def learn(self, rollout: Rollout, played: Mapping[str, Any], generator: Generator) -> UpdateMetrics:
        """Has the chain reward a rollout, and the learner learn from it. It reads nothing back from the device."""
        self.chain.rewards(**played)
        store_bonuses(self.chain, rollout, self.ranks)
        inputs, input_ranges = measure_inputs(self.chain, rollout)
        changes = self.idle_stages.measure(rollout)
        with blame(f"learn of {self.parts.culprit}"), seeded_libraries():
            learner_metrics = self.learner.learn(rollout, self.step, generator)
        with seeded(Stream.DIAGNOSTICS, 0, device=self.parts.device), blame("the encoder"):
            diagnostics = diagnose(self.learner, rollout)
        return UpdateMetrics(learner_metrics, inputs, diagnostics, changes, input_ranges)

    def update_stages(self, played: Mapping[str, Any]) -> Scalars:
        """Has the chain learn from a rollout, and returns its metrics."""
        metrics = self.chain.update(**played)
        # Each process has taken the same steps, but a GPU's kernels need not round alike.
        trained = (stage.plugin.parameters() for stage in self.chain.stages if stage.has_loss)
        self.ranks.average(parameter.data for parameter in itertools.chain(*trained) if parameter.requires_grad)
        return metrics

    def start(self, weights: Mapping[str, Any] | None = None) -> None:
        """Warms the statistics up on random play, in episodes of their own, and then begins those of training.

        `weights` are some of the learner's state. The warm-up sees them, and leaves them as they are.
        """
        self._load_weights(weights)
        if self.chain.warms_up:
            self.chain.warm_up(observations(self.chain, self._play_at_random(), self.ranks))
            self._load_weights(weights)
        self.collector.start()

    def state_dict(self) -> dict[str, Any]:
        """Returns the trainer's part of a checkpoint. It raises rather than let a NaN into that."""
        if not all(parameter.isfinite().all() for parameter in self.learner.parameters()):
            self._explain_non_finite("a weight", self.collector.buffer.rollout(self.collector.length), {})
        require_finite_stages(self.chain, self.collector.buffer.current(self.chain.fields))
        return {
            "step": self.step,
            "learner": self.learner.state_dict(),
            "chain": self.chain.get_extra_state(),
            "attributes": self.parts.attributes.state_dict(),
            "helpers": {name: helper.state_dict() for name, helper in self._helpers().items()},
            "collectors": self.ranks.share(portable(self.collector.state_dict(), "collector")),
        }

    def restore(self, checkpoint: Mapping[str, Any], floor: int) -> list[str]:
        """Restores the trainer from a checkpoint, with the buffer's rows from the time `floor` on already loaded.

        Returns a warning for each way in which the run will differ from an unbroken one.
        """
        self.step = checkpoint["step"]
        self.learner.load_state_dict(checkpoint["learner"])
        self.parts.attributes.load_state_dict(checkpoint["attributes"])
        self.chain.set_extra_state(checkpoint["chain"])
        self.chain.clock.set(self.step)  # the budget may have been raised
        helpers, saved = self._helpers(), checkpoint["helpers"]
        load_helpers(helpers, saved)

        warnings = []
        if unmatched := sorted(helpers.keys() ^ saved.keys()):
            warnings.append(
                f"only one of the checkpoint and {self.parts.culprit} has {', '.join(unmatched)} after setup. "
                "That starts afresh, so the run will differ from an unbroken one."
            )
        is_exact = self.collector.restore(checkpoint["collectors"][self.ranks.rank], floor)
        if not all(self.ranks.share(is_exact)):
            warnings.append(
                "the environments did not replay to the saved observation and rewards, so they, or their wrappers, are "
                "not determined by their seeds and actions. The run goes on with fresh episodes, and will differ from "
                "an unbroken one."
            )
        return warnings

    def _to_host(
        self, metrics: UpdateMetrics, stage_metrics: Scalars, rollout: Rollout
    ) -> tuple[dict[str, float], InputRanges[float]]:
        """Reads an update's metrics back in one copy, and stops at a NaN before that reaches a log."""
        groups = self.ranks.to_host(stage_metrics, *metrics[:-1], *metrics.input_ranges)
        stages, learner, inputs, diagnostics, stage_changes, *ranges = groups
        self.idle_stages.note(stage_changes)
        means = bonuses_and_losses(self.chain, stages)
        for name, value in (means | learner | inputs).items():
            if not math.isfinite(value):
                self._explain_non_finite(f"the metric {name}", rollout, means)
        row = learner | inputs | stages
        for name, value in diagnostics.items():
            row.setdefault(name, value)  # a learner's own metric of that name stays
        return row, InputRanges(*ranges)

    def _episodes(self) -> list[tuple[int, Episode]]:
        ended = itertools.chain(*self.ranks.share(self.collector.drain_episodes()))
        in_order = sorted(ended, key=lambda entry: (entry[0], entry[1].env))
        return [(rows * self.config.env.num_envs, episode) for rows, episode in in_order]

    def _actions(self, start: int) -> tuple[np.ndarray, list[Seeding]]:
        groups = list(itertools.chain(*self.ranks.share(self.collector.drain_actions())))
        rows_before = start // self.config.env.num_envs
        seedings = [(rows_before + row, lane, seed) for _, own in groups for row, lane, seed in own]
        return np.concatenate([actions for actions, _ in groups], axis=1), sorted(seedings)

    def _play_at_random(self) -> Rollout:
        config = self.config
        rows = math.ceil(config.warmup_steps / config.env.num_envs)
        player = Collector(self.parts, self._envs, (Stream.WARMUP_EPISODES, config.seed), rows).start()
        with seeded(Stream.WARMUP, config.seed, self.ranks.rank, device=self.parts.device) as generator:
            return player.collect(generator, at_random=True)

    def _observations(self, rollout: Rollout) -> Iterator[Batch]:
        for rows in torch.arange(rollout.size, device=self.parts.device).split(STATISTICS_BATCH):
            yield rollout.rows(rows, self.chain.fields)

    def _load_weights(self, weights: Mapping[str, Any] | None) -> None:
        if weights:
            taken = dict(weights)
            self.parts.assign_attributes(taken.pop(ATTRIBUTES, {}))
            self.learner.load_state_dict(self.learner.state_dict() | taken)

    def _helpers(self) -> dict[str, Any]:
        """Returns all of the learner's that has a `state_dict` and is no module, such as its optimiser."""
        return find_helpers(self.learner, self.learner.declared_state(), without=self.chain)

    def _explain_non_finite(self, symptom: str, rollout: Rollout, stage_means: Mapping[str, float]) -> NoReturn:
        for raw in itertools.chain([rollout.buffer.current(self.chain.fields)], self._observations(rollout)):
            require_finite_stages(self.chain, raw, rollout.read(["reward"]), stage_means)
        raise NonFiniteError(
            f"{self.parts.culprit} made {symptom} a NaN or an infinity from finite inputs. "
            "Lower learner.lr, or scale the observations and rewards."
        )
