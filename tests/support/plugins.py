"""Preprocessors that report what they see, or that break the contract in one way each."""

import random
from types import SimpleNamespace

import torch
from torch import nn

from rlpipe import Learner, Preprocessor


class Spy(Preprocessor):
    def setup(self, context):
        self.context, self.calls = context, []

    def update_obs(self, obs):
        self.calls.append(("update_obs", obs.clone()))

    def preprocess_obs(self, obs):
        self.calls.append(("preprocess_obs", obs.clone()))
        return obs

    def update_rew(self, reward, nonterminal, valid):
        self.calls.append(("update_rew", reward.clone()))

    def preprocess_rew(self, reward):
        self.calls.append(("preprocess_rew", reward.clone()))
        return reward

    def seen(self, method):
        return [value for name, value in self.calls if name == method]


class Reshape(Preprocessor):
    def __init__(self, shape: list[int]):
        super().__init__()
        self.shape = shape

    def preprocess_obs(self, obs):
        return obs.flatten(1)[:, : torch.Size(self.shape).numel()].reshape(-1, *self.shape) / 255


class WithBatchNorm(Preprocessor):
    def setup(self, context):
        self.norm = nn.BatchNorm2d(context.obs_shape[0], affine=False, momentum=None)

    def update_obs(self, obs):
        self.norm(obs)

    def preprocess_obs(self, obs):
        return self.norm(obs)


class Returns(Preprocessor):
    def __init__(self, what: str):
        super().__init__()
        self.what = what

    def preprocess_obs(self, obs):
        return {"nothing": None, "double": obs.double(), "one_row": obs[:1]}[self.what]


class Poison(Preprocessor):
    """Makes a NaN of its observations or rewards once it has been updated `after` times."""

    def __init__(self, target: str, after: int):
        super().__init__()
        self.target, self.after = target, after
        self.register_buffer("updates", torch.zeros(()))

    def update_obs(self, obs):
        self.updates += 1

    def preprocess_obs(self, obs):
        return obs * torch.nan if self.target == "obs" and self.updates >= self.after else obs

    def preprocess_rew(self, reward):
        return reward * torch.nan if self.target == "reward" and self.updates >= self.after else reward


class InPlace(Preprocessor):
    def preprocess_obs(self, obs):
        obs /= 255
        return obs


class LearnsWhileApplying(Preprocessor):
    def setup(self, context):
        self.register_buffer("mean", torch.zeros(context.obs_shape))

    def preprocess_obs(self, obs):
        result = obs - self.mean
        self.mean += 1
        return result


class Noisy(Preprocessor):
    def preprocess_obs(self, obs):
        return obs + torch.randn_like(obs)


class RarelyNoisy(Preprocessor):
    def preprocess_rew(self, reward):
        return reward * (random.random() < 1 - 1e-9)


class BatchCentred(Preprocessor):
    def preprocess_obs(self, obs):
        return obs - obs.mean(0)


class BatchScaledReward(Preprocessor):
    def preprocess_rew(self, reward):
        return reward / reward.abs().max().clamp(min=1)


class NoEpsilon(Preprocessor):
    def setup(self, context):
        self.register_buffer("std", torch.ones(()))

    def update_obs(self, obs):
        self.std.copy_(obs.std())

    def preprocess_obs(self, obs):
        return obs / self.std


class NoRewardEpsilon(Preprocessor):
    def setup(self, context):
        self.register_buffer("largest", torch.zeros(()))

    def update_rew(self, reward, nonterminal, valid):
        self.largest.copy_(self.largest.maximum(reward.abs().max()))

    def preprocess_rew(self, reward):
        return reward / self.largest


class PlainAttribute(Preprocessor):
    mean = 0.0

    def update_obs(self, obs):
        self.mean = obs.mean(0)

    def preprocess_obs(self, obs):
        return obs - self.mean


class PlainCounter(Preprocessor):
    def setup(self, context):
        self.count = 0
        self.register_buffer("mean", torch.zeros(context.obs_shape))

    def update_obs(self, obs):
        self.count += 1
        self.mean.lerp_(obs.mean(0), 1 / self.count)

    def preprocess_obs(self, obs):
        return obs - self.mean


class MakesCpuTensor(Preprocessor):
    def preprocess_obs(self, obs):
        return obs + torch.ones(obs.shape[1:])


class ConvolvesWithCpuKernel(Preprocessor):
    def preprocess_obs(self, obs):
        return torch.nn.functional.conv2d(obs, torch.ones(obs.shape[1], obs.shape[1], 1, 1))


class KeepsCpuTensor(Preprocessor):
    def setup(self, context):
        self.mask = torch.ones(context.obs_shape)

    def preprocess_obs(self, obs):
        return obs * self.mask


class ReadsBack(Preprocessor):
    def setup(self, context):
        self.register_buffer("top", torch.ones(()))

    def preprocess_obs(self, obs):
        return obs / self.top.item()


class Misspelt(Preprocessor):
    def preprocess_observation(self, obs):
        return obs


class Linear(nn.Sequential):
    """An encoder."""

    def __init__(self, shape, width: int = 5):
        super().__init__(nn.Flatten(), nn.Linear(torch.Size(shape).numel(), width))


class Stubborn(Learner):
    """Always takes one action."""

    def __init__(self, task, action: int = 0):
        super().__init__(task)
        self.action, self.rollout = action, 16

    def act(self, batch, generator, greedy=False):
        return {"action": torch.full((len(batch["first"]), 1), self.action)}

    def learn(self, rollout, step, generator):
        return {"action": rollout.read(["action"])["action"].float().mean()}


class Reports(Stubborn):
    def __init__(self, task, name: str, value: str):
        super().__init__(task)
        self.metrics = {name: torch.tensor(float(value))}

    def learn(self, rollout, step, generator):
        return self.metrics


class Hoarder(Stubborn):
    """Keeps its optimisers anywhere but in attributes of its own."""

    def __init__(self, task, optimizer: str = "Adam"):
        super().__init__(task)
        self.kind, self.parts = optimizer, nn.ModuleList(nn.Linear(1, 1) for _ in range(3))

    def setup(self, buffer):
        one, two, self.parts[2].own = (getattr(torch.optim, self.kind)(part.parameters()) for part in self.parts)
        self.listed, self.named = [one], {"a": (two,)}

    def learn(self, rollout, step, generator):
        self.zero_grad()
        sum(part(torch.rand(1, generator=generator)).square() for part in self.parts).backward()
        for optimizer in (*self.listed, *self.named["a"], self.parts[2].own):
            optimizer.step()
        return {}


class ScalesAgain(Linear):
    def forward(self, obs):
        return super().forward(obs / 255)


class KeepsAnObject(Preprocessor):
    def setup(self, context):
        self.box = SimpleNamespace(mean=0.0)

    def update_obs(self, obs):
        self.box.mean = obs.mean(0)

    def preprocess_obs(self, obs):
        return obs - self.box.mean
