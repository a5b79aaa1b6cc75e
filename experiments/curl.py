"""CURL (Laskin et al. 2020) on top of PPO: two augmented views of one observation must find each other in a batch."""

import copy

import torch
from torch.nn.functional import cross_entropy

import rlpipe


class CURL(rlpipe.PPO):
    def __init__(self, task, weight: float = 0.1, features: int = 128, momentum: float = 0.01, **options):
        super().__init__(task, **options)
        if not self.chain.augments:
            raise rlpipe.InputError("CURL needs an augmentation, such as random_shift, among the preprocessors.")
        self.weight, self.momentum = weight, momentum
        self.project = torch.nn.Sequential(torch.nn.Linear(self.trunk.features, features), torch.nn.LayerNorm(features))
        self.similarity = torch.nn.Parameter(torch.eye(features) / features**0.5)
        self.slow = copy.deepcopy(torch.nn.ModuleList([self.trunk, self.project])).requires_grad_(False)

    def auxiliary_loss(self, batch, features):  # with `augmentation: direct`, the features are of one random view
        trunk, project = self.slow
        other_view = self.preprocess_sequences(batch, augment=True)
        keys = project(trunk(other_view, batch["state"], batch["first"])[0]).flatten(0, 1).detach()
        logits = self.project(features).flatten(0, 1) @ self.similarity @ keys.T
        own_key = torch.arange(len(logits), device=logits.device)
        return self.weight * cross_entropy(logits, own_key, reduction="none").view(batch["valid"].shape)

    def after_step(self):
        quick = [*self.trunk.parameters(), *self.project.parameters()]
        for slow, parameter in zip(self.slow.parameters(), quick, strict=True):
            slow.lerp_(parameter, self.momentum)
