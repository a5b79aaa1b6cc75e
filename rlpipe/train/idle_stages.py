"""Finds the stages that change no value in a whole run, so that a verdict can say that the idea did nothing."""

from collections.abc import Collection, Mapping

import torch
from torch import Tensor

from rlpipe.buffer.batch import Batch
from rlpipe.buffer.ring import Rollout
from rlpipe.preprocess.chain import Chain
from rlpipe.preprocess.filtering import Filtering, differ
from rlpipe.preprocess.stage import Stage
from rlpipe.system.seeds import Stream, seeded

_ROWS = 256  # are preprocessed at once


class IdleStages:
    """Tries each stage on every whole rollout, until the stage has changed a value. Most do so in the first.

    A stage counts as active from the start if the learner's gradient passes through it, since it may change that alone.

    Attributes:
        places: The positions in the run's list of the entries that have changed nothing so far.
    """

    def __init__(self, chain: Chain, filtering: Filtering) -> None:
        self._chain = chain
        self._filtering = filtering
        active = set()
        with_gradient = set()  # the observations that have passed a stage that the learner trains
        for stage in chain.stages:
            if stage.has_trainable_parameters and not stage.detached:
                with_gradient.add(stage.key)
            if stage.key in with_gradient and (stage.changes_obs or stage.augments or stage.has_trainable_parameters):
                active.add(stage.place)
        self.places = sorted({stage.place for stage in chain.stages} - active)

    def keep_only(self, places: Collection[int]) -> None:
        self.places = [place for place in self.places if place in places]

    @torch.no_grad()
    def measure(self, rollout: Rollout) -> Batch:
        """Returns for each idle stage, by its name, 1 if it changes a value of this rollout and otherwise 0."""
        stages = [stage for stage in self._chain.stages if stage.place in self.places]
        if not stages:
            return {}
        with seeded(Stream.DIAGNOSTICS, 0, device=self._chain.device):  # an augmentation draws numbers
            return {stage.name: self._changes(stage, rollout).float() for stage in stages}

    def note(self, changes: Mapping[str, float]) -> None:
        """Takes what `measure` returned, once that is on the host."""
        active = {stage.place for stage in self._chain.stages if changes.get(stage.name)}
        self.keep_only(set(self.places) - active)

    def _changes(self, stage: Stage, rollout: Rollout) -> Tensor:
        chain = self._chain
        position = chain.stages.index(stage)
        changed = torch.zeros((), dtype=torch.bool, device=chain.device)
        if stage.filters:
            changed |= self._filtering.changed[stage.key]
        if stage.changes_rew or stage.is_bonus:
            rewards = rollout.read(["reward"])
            received = chain.rewards_with_bonuses(rewards, position)
            changed |= differ(received, chain.rewards_with_bonuses(rewards, position + 1))
            if stage.is_bonus:
                changed |= rewards[stage.bonus_field].any()
        if stage.changes_obs or stage.augments:
            for rows in torch.arange(rollout.size, device=chain.device).split(_ROWS):
                before = chain.observe(stage.key, rollout.rows(rows, [stage.key])[stage.key], position)
                after = stage.transform("preprocess_obs", before.clone())
                if stage.augments:
                    after = stage.augment(after)
                changed |= differ(before, after)
        return changed
