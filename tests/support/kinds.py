"""Augmentations, bonuses, representations and filters that report what they see, or break a promise each."""

import dataclasses

import numpy as np
import torch
from torch import nn

import rlpipe
from rlpipe import Augmentation, Bonus, FrameFilter, Preprocessor, Representation


class Blank(Augmentation):
    def augment(self, obs):
        return torch.zeros_like(obs)


class Unchanged(Augmentation):
    def augment(self, obs):
        torch.rand(1000)
        return obs


class Marked(Augmentation):
    """Adds a random number of 1000 or more to each sample."""

    def augment(self, obs):
        if not self.training:
            return obs
        return obs + 1000 * (1 + torch.rand(len(obs), *[1] * (obs.ndim - 1), device=obs.device))


class OneDraw(Augmentation):
    def augment(self, obs):
        return obs + torch.rand((), device=obs.device)


class FromNumpy(Augmentation):
    def augment(self, obs):
        return obs + torch.tensor(np.random.rand(len(obs), 1, 1, 1), dtype=torch.float32, device=obs.device)


class Constant(Bonus):
    def __init__(self, value: str = "1", stream: bool = True):
        super().__init__()
        self.value, self.stream = float(value), stream

    def bonus(self, transitions):
        return torch.full_like(transitions.reward, self.value)


class Witness(Bonus):
    def setup(self, context):
        self.seen = []

    def bonus(self, transitions):
        self.seen.append((dataclasses.replace(transitions), torch.is_grad_enabled()))
        return transitions.next_obs.flatten(2)[..., 0]


class Dice(Bonus):
    """Has state from random numbers, from every lane, and from BatchNorm in its loss."""

    def setup(self, context):
        self.register_buffer("total", torch.zeros(context.num_envs))
        self.net = nn.Sequential(nn.Flatten(), nn.LazyLinear(4), nn.BatchNorm1d(4), nn.Dropout())
        self.net(torch.zeros(2, *context.obs_shape))

    def bonus(self, transitions):
        bonus = torch.rand_like(transitions.reward) * transitions.valid
        self.total += bonus.sum(0) + transitions.action[..., 0].sum(0)
        return bonus

    def loss(self, transitions):
        return (self.net(transitions.obs) - 1).square().mean(1)


class CountsResets(Bonus):
    def setup(self, context):
        self.register_buffer("mean", torch.zeros(context.obs_shape))

    def bonus(self, transitions):
        self.mean.lerp_(transitions.next_obs.mean((0, 1)), 0.5)
        return (transitions.next_obs - self.mean).abs().flatten(2).mean(2)


class ScalesInPlace(Bonus):
    def bonus(self, transitions):
        return transitions.obs.div_(255).flatten(2).mean(2)


class CountsInADict(Bonus):
    def setup(self, context):
        self.calls = {"count": 0}

    def bonus(self, transitions):
        self.calls["count"] += 1
        return torch.ones_like(transitions.reward) / self.calls["count"]


class NeedsRam(Bonus):
    def bonus(self, transitions):
        return transitions.next_raw["ram"][..., 0]


class Linear(Representation):
    epochs, minibatch = 3, 8

    def setup(self, context):
        self.layer, self.calls = nn.Linear(torch.Size(context.obs_shape).numel(), 6), []

    def preprocess_obs(self, obs):
        return self.layer(obs.flatten(1) / 255)

    def loss(self, transitions):
        self.calls.append((transitions, self.training))
        return (self.preprocess_obs(transitions.obs) - 1).square().mean(1)


class MeanLoss(Linear):
    def loss(self, transitions):
        return super().loss(transitions).mean()


class Quiet(Linear):
    def loss(self, transitions):
        return (self.preprocess_obs(transitions.obs) - 1).square().mean(1)


class WrongOptimizer(Quiet):
    def optimizer(self):
        return torch.optim.SGD([nn.Parameter(torch.zeros(1))], 1.0)


class NoLoss(Representation):
    setup, preprocess_obs = Linear.setup, Linear.preprocess_obs


class NoParameters(Representation):
    def preprocess_obs(self, obs):
        return obs / 255

    def loss(self, transitions):
        return transitions.reward


class Means(FrameFilter):
    """The mean of each row of pixels."""

    def __init__(self, dtype: str = "float32"):
        super().__init__()
        self.dtype, self.frames = getattr(torch, dtype), []

    def setup(self, context):
        self.context = context

    def filter(self, frames):
        self.frames.append((frames.shape, frames.dtype))
        return frames.float().mean((1, 3)).to(self.dtype)


class Adaptive(FrameFilter):
    def update_obs(self, obs):
        pass


class ShiftsWhenTraining(Preprocessor):
    def preprocess_obs(self, obs):
        return self.shifted(obs) / 255

    def shifted(self, obs):
        return obs.roll(int(torch.randint(4, ())), -1) if self.training else obs


class WithDropout(Preprocessor):
    def setup(self, context):
        self.dropout = nn.Dropout()

    def preprocess_obs(self, obs):
        return self.dropout(obs) / 255


class NearMiss(Preprocessor):
    def update_obs(self, obs):
        pass

    def process_obs(self, obs):
        return obs / 255


class WrongBase(Preprocessor):
    def augment(self, obs):
        return obs + torch.randn_like(obs)


class Innocent(Preprocessor):
    """Written before there were kinds, with its own helpers and a normaliser that works as BatchNorm does."""

    def setup(self, context):
        self.register_buffer("top", torch.full((), 255.0))

    def update_obs(self, obs):
        self.process_obs(obs)

    def preprocess_obs(self, obs):
        return self.process_obs(obs)

    def process_obs(self, obs):
        if self.training:
            self.top.copy_(self.top.maximum(obs.max()))
        return obs / self.top

    def process_rew(self, reward):
        return reward

    def metrics(self):
        return {"zero": self.process_rew(0.0)}

    def never(self, *arguments):
        raise AssertionError

    augment = bonus = loss = filter = optimizer = never


class Plain(rlpipe.PPO):
    pass


class Sibling(rlpipe.PPO):
    def __init__(self, task, weight: float = 1.0, **options):
        super().__init__(task, **options)


class Deaf(rlpipe.PPO):
    def __init__(self, task, weight: float = 1.0):
        super().__init__(task)


class Typo(rlpipe.PPO):
    def aux_loss(self, batch, features):
        return features.sum(-1)


class Hooked:
    """Its loss is 3 on valid rows, with a gradient for the trunk and for a parameter of its own."""

    def __init__(self, task, **options):
        super().__init__(task, **options)
        self.own, self.seen, self.steps = nn.Parameter(torch.zeros(())), [], 0

    def auxiliary_loss(self, batch, features):
        self.seen.append((batch, features))
        pull = features.mean(-1) + self.own
        return (3 + pull - pull.detach()).where(batch["valid"], 1e6)

    def after_step(self):
        self.steps += 1


class HookedPPO(Hooked, rlpipe.PPO):
    pass


class HookedQ(Hooked, rlpipe.RecurrentQ):
    pass


class Collecting(rlpipe.Learner):
    augments = takes_bonuses = True

    def act(self, batch, generator, greedy=False):
        return {"action": torch.zeros(len(batch["first"]), 1, dtype=torch.int64)}

    def learn(self, rollout, step, generator):
        rows = rollout.read([*self.chain.keys, "reward"])
        obs = self.chain.preprocess_obs(rlpipe.batch.index(rows, 0), augment=True)
        return {"reward": self.chain.rewards(rows).max(), "obs": obs["obs/state"].min()}


class Idle(rlpipe.Preprocessor):
    pass


class IdleBonus(rlpipe.Bonus):
    pass
