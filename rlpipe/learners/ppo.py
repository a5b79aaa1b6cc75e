"""Proximal policy optimisation, with or without memory."""

import math
from collections.abc import Mapping
from typing import Any

import torch
from torch import Generator, Tensor

from rlpipe.data import batch as batches
from rlpipe.data.batch import Batch
from rlpipe.data.buffer import Buffer, Field, Rollout
from rlpipe.data.masked import masked_mean, masked_var
from rlpipe.data.returns import discounted_returns, gae
from rlpipe.data.samplers import SAMPLERS
from rlpipe.errors import InputError
from rlpipe.learners.contract import Learner, Task, one_step
from rlpipe.learners.losses import ppo_loss
from rlpipe.learners.options import PPOOptions, default_sequence
from rlpipe.learners.schedules import scheduled
from rlpipe.learners.step import mean_metrics
from rlpipe.networks.policies import Categoricals, Gaussian, policy_head
from rlpipe.networks.values import ValueHead


class PPO(Learner):
    """Proximal policy optimisation with GAE (Schulman et al. 2017), with or without memory."""

    Options = PPOOptions
    distributed = True

    def __init__(self, task: Task, **options: Any) -> None:
        super().__init__(task)
        self.options = PPOOptions(**options)
        self.trunk = task.trunk()
        self.policy = policy_head(self.trunk.features, task.actions)
        self.value = ValueHead(self.trunk.features)

        self.rollout, self.state_size = self.options.rollout, self.trunk.state_size
        self.fields = {"log_prob": Field(), "value": Field()}
        size = self.rollout * task.num_envs
        rows = size if self.options.sampler == "full" else min(self.options.minibatch, size)
        if rows % (task.ranks.size * (self.options.sequence or 1)):
            message = f"{rows} rows cannot be split into whole sequences for {task.ranks.size} processes."
            raise InputError(f"learner.minibatch: {message}", ("learner", "minibatch"))
        self.minibatch = rows // task.ranks.size
        # Minibatches are made of chunks of `sequence` steps. Without memory, a chunk is a single row.
        natural = default_sequence(math.gcd(self.rollout, self.minibatch), 32) if self.state_size else 1
        self.sequence = self.options.sequence or natural
        self._decide = task.compiled(self.decide)

    def setup(self, buffer: Buffer) -> None:
        self.gradient_step = self.task.gradient_step(self.loss, self.parameters(), self.options)

    def declared_state(self) -> dict[str, Any]:
        return {"optimizer": self.gradient_step}

    def batch_rows(self) -> int:
        return self.minibatch

    def forward(self, batch: Batch) -> tuple[Categoricals | Gaussian, Tensor, Tensor]:
        """From `obs/...` and `first` [T, B, ...] and `state` [B, S]: policy, values [T, B], next state."""
        obs = self.preprocess_sequences(batch)
        policy_features, value_features, state = self.trunk(obs, batch["state"], batch["first"])
        return self.policy(policy_features), self.value(value_features), state

    def act(self, batch: Batch, generator: Generator, greedy: bool = False) -> Batch:
        return self._decide(batch, None if greedy else self.policy.noise(len(batch["first"]), generator))

    def decide(self, batch: Batch, noise: Tensor | None) -> Batch:
        policy, value, state = self(one_step(batch))
        action = policy.pick(noise)
        return {"action": action[0], "log_prob": policy.log_prob(action)[0], "value": value[0], "state": state}

    def learn(self, rollout: Rollout, step: int, generator: Generator) -> Mapping[str, Tensor | float]:
        options, sampler = self.options, SAMPLERS[self.options.sampler]
        elapsed = options.elapsed(step, self.task.steps)
        self.gradient_step.set_rate(rate := scheduled(options.lr, options.lr_schedule, elapsed))
        clip = scheduled(options.clip, options.clip_schedule, elapsed)
        clip_on_device = torch.full((), clip, device=self.task.device)  # a float would recompile as it changed
        old = self.estimate(rollout)
        if options.normalize_values:
            self.value.rescale(self.task.ranks.gather(old["target"]), self.task.ranks.gather(old["valid"]))

        self.train()
        steps: list[Batch] = []
        for _ in range(options.epochs):
            epoch_start = len(steps)
            for chunks in sampler(rollout.size // self.sequence, self.minibatch // self.sequence, generator):
                time, lane = rollout.locate(chunks.to(self.task.device), self.sequence)
                batch = batches.index(old, (time, lane)) | rollout.at(time, lane, self.chain.keys)
                metrics, norm = self.gradient_step(batch | rollout.at(time[0], lane, ["state"]), clip_on_device)
                steps.append(metrics | {"grad_norm": norm})
            if options.target_kl and self._mean_kl(steps[epoch_start:]) > options.target_kl:
                break

        schedules = {"lr": rate, "clip": clip, "gradient_steps": len(steps)}
        return {**schedules, **mean_metrics(steps), "ratio_error": steps[0]["ratio_error"], **_value_metrics(old)}

    @torch.no_grad()
    def estimate(self, rollout: Rollout) -> Batch:
        """What the rollout recorded, with each row's `advantage` and value `target`. All [T, N, ...]."""
        old = rollout.read(["first", "action", "log_prob", "value", "valid", "reward", "nonterminal"])
        _, bootstrap, _ = self.eval()(one_step(rollout.buffer.current([*self.chain.keys, "first", "state"])))
        reward = self.chain.preprocess_rew(old.pop("reward"))
        terms = reward, torch.cat([old["value"], bootstrap]), old.pop("nonterminal"), old["valid"]
        if self.options.returns == "gae":
            advantage = gae(*terms, gamma=self.options.gamma, lam=self.options.gae_lambda)
        else:
            advantage = discounted_returns(*terms, gamma=self.options.gamma) - old["value"]
        return old | {"advantage": advantage, "target": advantage + old["value"]}

    def loss(self, batch: Batch, clip: Tensor) -> tuple[Tensor, Batch]:
        policy, value, _ = self(batch)
        log_prob = policy.log_prob(batch["action"])
        return ppo_loss(log_prob, policy.entropy(), value, batch, self.options, clip, self.value.scale)

    def _mean_kl(self, steps: list[Batch]) -> float:
        """The one place where an update waits for the device, once an epoch, and only if `target_kl` is set."""
        kl = mean_metrics(steps)["kl"]
        self.task.ranks.average([kl])
        return kl.item()


def _value_metrics(old: Batch) -> Batch:
    value, target, valid = old["value"], old["target"], old["valid"]
    variance = masked_var(target, valid)
    explained = 1 - masked_var(target - value, valid) / variance
    return {"explained_variance": explained.where(variance > 0, 0), "value_mean": masked_mean(value, valid)}
