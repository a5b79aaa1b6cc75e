"""Does the stages' own work on a rollout: paying bonuses, and descending their losses.

Every rank gathers the same rows and draws the same random numbers, so a stage's state is the same on all.
"""

import math

import torch
from torch import Tensor

from rlpipe.buffer import batch as batches
from rlpipe.buffer.batch import Batch
from rlpipe.buffer.moments import masked_mean
from rlpipe.buffer.ring import Rollout
from rlpipe.buffer.samplers import permuted_batches
from rlpipe.errors import InputError, PluginError
from rlpipe.learners.step import GradientStep, mean_metrics
from rlpipe.preprocess.base import Transitions
from rlpipe.preprocess.chain import TRANSITION, Chain
from rlpipe.preprocess.stage import Stage
from rlpipe.system.ranks import Ranks
from rlpipe.system.seeds import Stream, seeded

SLICE_ROWS = 256  # `bonus` gets as many whole steps as fit in these, so its memory does not grow with the rollout


class StageTraining:
    def __init__(self, chain: Chain, ranks: Ranks, seed: int) -> None:
        self._chain, self._ranks, self._seed = chain, ranks, seed
        self._steps = {stage: gradient_step(stage, ranks) for stage in chain.stages if stage.has_loss}

    def declared_state(self) -> dict[str, GradientStep]:
        return {f"{stage.name}/optimizer": step for stage, step in self._steps.items()}

    def pay_bonuses(self, rollout: Rollout, step: int) -> Batch:
        """Stores each bonus with the rollout's rows, and returns their means."""
        buffer, means = rollout.buffer, Batch()
        for stage in self._chain.bonuses:
            lane = torch.arange(buffer.lanes, device=buffer.device)
            times = torch.arange(rollout.length, device=buffer.device).unsqueeze(1)
            slices = times.split(max(1, SLICE_ROWS // (buffer.lanes * self._ranks.size)))
            with seeded(Stream.STAGE_BONUS, self._seed, step, len(means), device=buffer.device):
                bonus = torch.cat([stage.bonus(self._read(stage, rollout, time, lane)) for time in slices])
            buffer.amend(stage.bonus_field, rollout.start, bonus.chunk(self._ranks.size, dim=1)[self._ranks.rank])
            means[f"{stage.name}/bonus"] = masked_mean(bonus, self._ranks.gather(rollout.read(["valid"])["valid"], 1))
        return means

    def descend_losses(self, rollout: Rollout, step: int) -> Batch:
        """Trains each stage that has a loss on the rollout, and returns the losses' means."""
        buffer, means = rollout.buffer, Batch()
        for stage, descend in self._steps.items():
            epochs, minibatch = passes(stage)
            losses = []
            with seeded(Stream.STAGE_LOSS, self._seed, step, len(means), device=buffer.device) as generator:
                for _ in range(epochs):
                    for rows in permuted_batches(rollout.size, math.ceil(minibatch / self._ranks.size), generator):
                        rows = rows.to(buffer.device)
                        losses.append(descend(self._read(stage, rollout, rows // buffer.lanes, rows % buffer.lanes)))
            descend.forget_gradients()  # a learner's own optimiser may hold these parameters too
            means[f"{stage.name}/loss"] = mean_metrics(losses)["loss"]
        return means

    def _read(self, stage: Stage, rollout: Rollout, time: Tensor, lane: Tensor) -> Transitions:
        """Reads a stage's transitions.

        `time` and `lane` broadcast to [T, N] or [B]. The ranks' rows are joined along the last of those axes.
        """
        keys = list(self._chain.fields)
        rows = rollout.at(time, lane, [*keys, *TRANSITION]), rollout.at(time + 1, lane, keys)
        joined = (batches.map(lambda value: self._ranks.gather(value, time.ndim - 1), each) for each in rows)
        return self._chain.transitions(stage, *joined)


def gradient_step(stage: Stage, ranks: Ranks) -> GradientStep[[Transitions]]:
    """Returns a step on the mean of the stage's loss over the valid rows, which it returns as `loss`.

    It is never compiled.
    """

    def loss(transitions: Transitions) -> tuple[Tensor, Batch]:
        mean = masked_mean(stage.loss(transitions), transitions.valid)
        return mean, {"loss": mean.detach()}

    if not stage.has_trainable_parameters:
        raise PluginError(f"{stage.name} has a loss, but no parameter to train. Create its layers in setup.")
    if not isinstance(optimizer := stage.call("optimizer"), torch.optim.Optimizer):
        raise PluginError(f"{stage.culprit('optimizer')} returned {type(optimizer).__name__}, not an optimiser.")
    return GradientStep(loss, optimizer, ranks)


def passes(stage: Stage) -> tuple[int, int]:
    """Returns a stage's epochs, and the rows of its minibatch."""
    epochs, minibatch = stage.plugin.epochs, stage.plugin.minibatch
    if not (isinstance(epochs, int) and isinstance(minibatch, int) and min(epochs, minibatch) >= 1):
        message = f"epochs and minibatch of {stage.name} must be at least 1, not {epochs} and {minibatch}."
        raise InputError(message, ("preprocessors",))
    return epochs, minibatch
