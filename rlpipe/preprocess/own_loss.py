"""Trains a stage by its own loss."""

import torch
from torch import Generator, Tensor

from rlpipe.buffer.samplers import permuted_batches
from rlpipe.errors import InputError, PluginError
from rlpipe.preprocess.base import Transitions
from rlpipe.preprocess.played import Played
from rlpipe.preprocess.stage import Stage
from rlpipe.preprocess.stage_list import StageList


class OwnLoss:
    """Holds the optimiser of one stage that has a `loss`. Its steps are never compiled."""

    def __init__(self, stage: Stage) -> None:
        self._stage = stage
        passes(stage)
        if not stage.has_trainable_parameters:
            raise PluginError(f"{stage.name} has a loss, but no parameter to train. Create its layers in setup.")
        self.optimizer = stage.call("optimizer")
        if not isinstance(self.optimizer, torch.optim.Optimizer):
            found = type(self.optimizer).__name__
            raise PluginError(f"{stage.culprit('optimizer')} returned {found}, not an optimiser.")

    @torch.enable_grad()
    def descend(self, chain: StageList, played: Played, generator: Generator) -> Tensor:
        """Takes the stage's passes over a rollout, and returns the mean of its loss over the valid rows."""
        epochs, minibatch = passes(self._stage)
        length, lanes = played.rows["reward"].shape
        losses = []
        for _ in range(epochs):
            for rows in permuted_batches(length * lanes, minibatch, generator):
                self.optimizer.zero_grad()
                losses.append(self._backward(chain, played, rows.to(chain.device)))
                self.optimizer.step()
        self._stage.plugin.zero_grad()  # the training loop's own optimiser may hold these parameters too
        return torch.stack(losses).mean()

    def _backward(self, chain: StageList, played: Played, rows: Tensor) -> Tensor:
        """Returns the mean loss of a minibatch [B], and leaves its gradient. A stage may ask for it in parts."""
        lanes = played.rows["reward"].shape[1]

        def transitions_of(rows: Tensor) -> Transitions:
            return played.transitions(chain, self._stage, rows // lanes, rows % lanes, for_loss=True)

        valid_rows = transitions_of(rows).valid.sum().clamp(min=1)
        total = torch.zeros((), device=chain.device)
        for part in self._stage.in_parts(rows):
            transitions = transitions_of(part)
            loss = self._stage.loss(transitions).where(transitions.valid, 0).sum() / valid_rows
            loss.backward()
            total += loss.detach()
        return total


def passes(stage: Stage) -> tuple[int, int]:
    """Returns a stage's epochs, and the rows of its minibatch."""
    epochs = stage.plugin.epochs
    minibatch = stage.plugin.minibatch
    if not (isinstance(epochs, int) and isinstance(minibatch, int) and min(epochs, minibatch) >= 1):
        raise InputError(f"epochs and minibatch of {stage.name} must be at least 1, not {epochs} and {minibatch}.")
    return epochs, minibatch
