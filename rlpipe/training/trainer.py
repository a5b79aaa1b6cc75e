"""The algorithm: warm up, then collect and learn, one update at a time."""

import itertools
import math
import time
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple, NoReturn

import numpy as np
import torch
from torch import Generator, Tensor

from rlpipe.data import batch as batches
from rlpipe.data.batch import Batch
from rlpipe.data.buffer import Rollout
from rlpipe.envs.episodes import Episode
from rlpipe.envs.interface import VectorEnv
from rlpipe.errors import NonFiniteError, blame
from rlpipe.learners.contract import helpers
from rlpipe.learners.step import lay_out_like_parameters
from rlpipe.rundir.actions import Seeding
from rlpipe.system.seeds import Stream, seeded, seeded_libraries
from rlpipe.training.assemble import Assembly
from rlpipe.training.checkpoint import portable
from rlpipe.training.collector import Collector
from rlpipe.training.diagnostics import (
    Inputs,
    blame_stage,
    describe_inputs,
    faint_augmentations,
    ratio_mistakes,
    scaling_mistakes,
)
from rlpipe.training.refusals import explain
from rlpipe.training.stages import StageWork

STATISTICS_BATCH = 1024  # the most observations that one call of `update_obs` receives from a process
ATTRIBUTES = "(attributes)"  # holds the plain attributes among the weights that a run starts from

Scalars = Mapping[str, Tensor | float]


class Lesson(NamedTuple):
    """What learning from one rollout has to tell, still on the device. Only the stages' own metrics may be NaN."""

    learner: Scalars
    work: Scalars  # the means of the stages' bonuses and losses
    stages: Scalars
    inputs: Inputs


class Trainer:
    def __init__(self, parts: Assembly, envs: list[VectorEnv], warn: Callable[[str], None]) -> None:
        self.parts, self.config, self.ranks = parts, parts.config, parts.ranks
        self.learner, self.chain = parts.learner, parts.chain
        self.collector = Collector(parts, envs, (Stream.TRAINING_GAMES, self.config.seed))
        with blame(f"setup of {parts.culprit}"):
            self.learner.setup(self.collector.buffer)
        parts.attributes.notice_new()
        self.stages = StageWork(self.chain, self.ranks, self.config.seed)
        self.step = 0
        self._envs, self._warn, self._warned = envs, warn, set[str]()

    def start(self, weights: Mapping[str, Any] | None = None) -> None:
        """Warms the observation statistics up on random play, in games of their own, then begins the real games.

        `weights` are some of the learner's state. The warm-up sees them, and leaves them as they are.
        """
        config = self.config
        self._adopt(weights)
        if self.chain.learns_from_obs:
            rows = math.ceil(config.warmup_steps / config.env.num_envs)
            player = Collector(self.parts, self._envs, (Stream.WARMUP_GAMES, config.seed), rows).start()
            with seeded(Stream.WARMUP, config.seed, self.ranks.rank, device=self.parts.device) as generator:
                self.update_observations(player.collect(generator, at_random=True))
            self._adopt(weights)
        self.collector.start()

    def update(self) -> dict[str, float]:
        """Collects one rollout and learns from it. Returns its metrics."""
        with seeded(Stream.UPDATE, self.config.seed, self.step, self.ranks.rank, device=self.parts.device) as generator:
            clock = [time.perf_counter()]
            rollout = self.collector.collect(generator)
            clock.append(time.perf_counter())
            metrics = self._review(self.learn(rollout, generator), rollout)
            clock.append(time.perf_counter())
            self.update_observations(rollout)  # only now, so that acting and learning saw the same inputs
            clock.append(time.perf_counter())
        self.step += rollout.length * self.config.env.num_envs
        phases = zip(("collect", "learn", "statistics"), itertools.pairwise(clock), strict=True)
        return metrics | {f"{phase}_seconds": round(end - start, 4) for phase, (start, end) in phases}

    def learn(self, rollout: Rollout, generator: Generator) -> Lesson:
        """The part of an update that runs on the device from start to end."""
        bonuses = self.stages.pay_bonuses(rollout, self.step)
        outcome = rollout.read(["reward", "nonterminal", "valid"])
        self.chain.update_rew(batches.map(lambda rows: self.ranks.gather(rows, dim=1), outcome))
        inputs = describe_inputs(self.chain, rollout)
        with blame(f"learn of {self.parts.culprit}"), seeded_libraries():
            learnt = self.learner.learn(rollout, self.step, generator)
        losses = self.stages.descend_losses(rollout, self.step)
        return Lesson(learnt, bonuses | losses, self.chain.metrics(), inputs)

    def update_observations(self, rollout: Rollout) -> None:
        """From all ranks, so that every rank's preprocessors learn the same."""
        self.chain.update_obs(lambda: (batches.map(self.ranks.gather, raw) for raw in self._observations(rollout)))

    def take_episodes(self) -> list[tuple[int, Episode]]:
        """The games of all ranks that have ended since the last call, each with the run's step at its end."""
        own, self.collector.episodes = self.collector.episodes, []
        ended = sorted(itertools.chain(*self.ranks.share(own)), key=lambda entry: (entry[0], entry[1].env))
        return [(rows * self.config.env.num_envs, episode) for rows, episode in ended]

    def take_actions(self) -> tuple[np.ndarray, list[Seeding]]:
        """The last update's actions [T, N, size] on all ranks, and the seedings since the update before."""
        actions, seedings = zip(*itertools.chain(*self.ranks.share(self.collector.take_news())), strict=True)
        start = self.step // self.config.env.num_envs - len(actions[0])
        return np.concatenate(actions, 1), sorted((start + row, *rest) for row, *rest in itertools.chain(*seedings))

    def state_dict(self) -> dict[str, Any]:
        """Raises rather than let a NaN into a checkpoint."""
        if not all(parameter.isfinite().all() for parameter in self.learner.parameters()):
            self._explain_non_finite("a weight", self.collector.buffer.rollout(self.collector.length), {})
        blame_stage(self.chain, self.collector.buffer.current(self.chain.fields))
        return {
            "step": self.step,
            "learner": self.learner.state_dict(),
            "attributes": self.parts.attributes.state_dict(),
            "helpers": {name: helper.state_dict() for name, helper in self._helpers().items()},
            "collectors": self.ranks.share(portable(self.collector.state_dict(), "collector")),
        }

    def restore(self, checkpoint: Mapping[str, Any], floor: int) -> bool:
        """Restores the trainer from a checkpoint. `floor` and the result are those of `Collector.restore`."""
        self.step, saved = checkpoint["step"], checkpoint["helpers"]
        self.learner.load_state_dict(checkpoint["learner"])
        self.parts.attributes.load_state_dict(checkpoint.get("attributes", {}))
        present = self._helpers()
        for name in present.keys() & saved.keys():
            present[name].load_state_dict(saved[name])
            if isinstance(present[name], torch.optim.Optimizer):
                lay_out_like_parameters(present[name])
        if unmatched := sorted(present.keys() ^ saved.keys()):
            self._warn(
                f"only one of the checkpoint and {self.parts.culprit} has {', '.join(unmatched)} after setup. "
                "That starts afresh, so the run will differ from an unbroken one."
            )
        return self.collector.restore(checkpoint["collectors"][self.ranks.rank], floor)

    def _adopt(self, weights: Mapping[str, Any] | None) -> None:
        if weights:
            taken = dict(weights)
            self.parts.attributes.load_state_dict(taken.pop(ATTRIBUTES, {}))
            self.learner.load_state_dict(self.learner.state_dict() | taken)

    def _helpers(self) -> dict[str, Any]:
        return helpers(self.learner) | self.stages.declared_state()

    def _review(self, lesson: Lesson, rollout: Rollout) -> dict[str, float]:
        """Stops at a NaN before it reaches a log, and warns once of each mistake."""
        learnt, work, stages, inputs, *ranges = self.ranks.to_host(*lesson[:3], *lesson.inputs)
        for name, value in (work | learnt | inputs).items():
            if not math.isfinite(value):
                self._explain_non_finite(f"the metric {name}", rollout, work)
        precise = self.config.precision != "bf16" and self.parts.device.type == "cpu"  # CUDA convolves in TF32
        mistakes = *ratio_mistakes(learnt.get("ratio_error", 0), precise), *scaling_mistakes(self.chain, *ranges)
        if self.step == 0:
            mistakes += (*faint_augmentations(self.chain, rollout),)
        mistakes += tuple((each.work, explain(each, self.parts)) for each in self.learner.task.graphs.refusals)
        for topic, message in mistakes:
            if topic not in self._warned:
                self._warned.add(topic)
                self._warn(message)
        # A stage's own metric of one of these names is kept beside it.
        return learnt | inputs | work | {f"{name}_own" if name in work else name: stages[name] for name in stages}

    def _observations(self, rollout: Rollout) -> Iterator[Batch]:
        for rows in torch.arange(rollout.size, device=self.parts.device).split(STATISTICS_BATCH):
            yield rollout.rows(rows, self.chain.fields)

    def _explain_non_finite(self, symptom: str, rollout: Rollout, work: Mapping[str, float]) -> NoReturn:
        for raw in itertools.chain([rollout.buffer.current(self.chain.fields)], self._observations(rollout)):
            blame_stage(self.chain, raw, rollout.read(["reward"]), work)
        raise NonFiniteError(
            f"{self.parts.culprit} made {symptom} a NaN or an infinity from finite inputs. "
            "Lower learner.lr, or scale the observations and rewards."
        )
