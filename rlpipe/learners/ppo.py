"""Implements proximal policy optimisation, with or without memory."""

import math
from collections.abc import Iterator, Mapping
from typing import Any, ClassVar, NamedTuple

import torch
from torch import Generator, Tensor

from rlpipe.buffer import batch as batches
from rlpipe.buffer.batch import Batch
from rlpipe.buffer.moments import masked_mean, masked_var
from rlpipe.buffer.returns import discounted_returns, gae, unending_gae
from rlpipe.buffer.ring import Buffer, Field, Rollout
from rlpipe.buffer.samplers import SAMPLERS
from rlpipe.errors import InputError, PluginError
from rlpipe.learners.base import BuiltInLearner, Task, one_step
from rlpipe.learners.input_cache import PREPROCESSED, InputCache, bytes_to_cache, take_rows
from rlpipe.learners.losses import clipped_policy_loss, drac_loss, normalize_advantages, value_loss
from rlpipe.learners.options import BonusStreamOptions, PPOOptions, default_sequence, scheduled
from rlpipe.learners.prediction import FeaturePredictor, prediction_loss, prediction_targets
from rlpipe.learners.step import mean_metrics
from rlpipe.networks.heads import Categoricals, Gaussian, ValueHead, policy_head


class NetworkOutput(NamedTuple):
    """Holds the network's output for [T, B] rows.

    `values` has `value`, and `bonus_value` where bonuses have their own stream.
    """

    policy: Categoricals | Gaussian
    values: Batch
    features: Tensor
    state: Tensor


class PPO(BuiltInLearner):
    """Learns by proximal policy optimisation with GAE (Schulman et al. 2017), with or without memory."""

    Options = PPOOptions
    distributed = True
    overridable = (*BuiltInLearner.overridable, "normalize_advantages")
    short_update: ClassVar = {"rollout": 48, "epochs": 1, "minibatch": 32, "sequence": None}
    size_options = ("rollout", "minibatch")

    def __init__(self, task: Task, **options: Any) -> None:
        super().__init__(task)
        self.options: PPOOptions = PPOOptions(**options)
        self.trunk = task.trunk()
        self.policy = policy_head(self.trunk.features, task.actions)
        self.value = ValueHead(self.trunk.features, self.options.value_gain)
        self.fields = {"log_prob": Field(), "value": Field()}
        self.stream: BonusStream | None = None
        if self.options.bonus_stream and (fields := self.chain.split_off_bonuses()):
            self.stream = BonusStream(self.trunk.features, fields, self.options.bonus_stream)
            self.fields["bonus_value"] = Field()
        if self.options.inverse_weight:
            self.inverse_head = policy_head(self.trunk.features, task.actions)
        if self.options.prediction_weight:
            self.predictor = FeaturePredictor(self.trunk.features, task.actions)
            self.fields["features"] = Field((self.trunk.features,))
        self.direct = self.chain.augments and self.options.augmentation == "direct"
        self.drac = self.chain.augments and self.options.augmentation == "drac"

        self.rollout, self.state_size = self.options.rollout, self.trunk.state_size
        size = self.rollout * task.num_envs
        rows = size if self.options.sampler == "full" else min(self.options.minibatch, size)
        if rows % (task.ranks.size * (self.options.sequence or 1)):
            message = f"{rows} rows cannot be split into whole sequences for {task.ranks.size} processes."
            raise InputError(f"learner.minibatch: {message}", ("learner", "minibatch"))
        self.minibatch = rows // task.ranks.size
        # Minibatches are made of chunks of `sequence` steps. Without memory, a chunk is a single row.
        natural = default_sequence(math.gcd(self.rollout, self.minibatch), 32) if self.state_size else 1
        self.sequence = self.options.sequence or natural

    def find_mistakes(self) -> Iterator[str]:
        yield from super().find_mistakes()
        if self.options.bonus_stream and self.stream is None:
            yield "learner.bonus_stream does nothing in a run that has no Bonus to put into it."
        if self.drac and not self.options.drac_weight and type(self) is PPO:
            yield "with learner.drac_weight: 0, the augmentations do nothing."

    def setup(self, buffer: Buffer) -> None:
        self.gradient_step = self.task.gradient_step(self._minibatch_loss, self.parameters(), self.options)
        # A subclass may change a batch's observations before it preprocesses them.
        if type(self) is PPO and not self.direct and bytes_to_cache(self.chain, self.rollout * buffer.lanes):
            self.input_cache = InputCache(self.chain, self.rollout, buffer.lanes)

    def declared_state(self) -> dict[str, Any]:
        return {"optimizer": self.gradient_step}

    def batch_rows(self) -> int:
        return self.minibatch

    def forward(self, batch: Batch, augment: bool = False) -> NetworkOutput:
        """Runs the network on `obs/...` and `first` [T, B, ...], and `state` [B, S]."""
        obs = self.preprocess_sequences(batch, augment)
        features, value_features, state = self.trunk(obs, batch["state"], batch["first"])
        policy, values = self.policy(features), {"value": self.value(value_features)}
        if self.stream is not None:
            values["bonus_value"] = self.stream(value_features)
        return NetworkOutput(policy, values, features, state)

    def draw_noise(self, count: int, generator: Generator, greedy: bool) -> Tensor | None:
        return None if greedy else self.policy.noise(count, generator)

    def decide(self, batch: Batch, noise: Tensor | None) -> Batch:
        policy, values, features, state = self(one_step(batch))
        action = policy.pick(noise)
        decision = {"action": action, "log_prob": policy.log_prob(action)} | values
        if self.options.prediction_weight:
            decision["features"] = features
        return batches.index(decision, 0) | {"state": state}

    def action_scores(self, batch: Batch) -> Tensor:
        policy = self(one_step(batch)).policy
        return (policy.mean if isinstance(policy, Gaussian) else policy.log_probs)[0].flatten(1)

    def learn(self, rollout: Rollout, step: int, generator: Generator) -> Mapping[str, Tensor | float]:
        options, sampler, device = self.options, SAMPLERS[self.options.sampler], self.task.device
        elapsed = options.elapsed(step, self.task.budget)
        lr = scheduled(options.lr, options.lr_schedule, elapsed)
        self.gradient_step.set_lr(lr)
        levels = {
            "clip": scheduled(options.clip, options.clip_schedule, elapsed),
            "entropy_weight": scheduled(options.entropy_weight, options.entropy_schedule, elapsed),
        }
        schedules = {name: torch.full((), level, device=device) for name, level in levels.items()}
        old = self.estimate(rollout)
        if options.normalize_values:
            self._rescale_values(old)

        cached = self.input_cache.of(rollout) if self.input_cache else {}

        self.train()
        steps: list[Batch] = []
        for _ in range(options.epochs):
            epoch_start = len(steps)
            for chunks in sampler(rollout.size // self.sequence, self.minibatch // self.sequence, generator):
                chunks = chunks.to(device)
                clean = {}
                if self.direct and not steps:
                    clean["ratio_error"] = self._clean_ratio_error(rollout, old, chunks)
                # The first minibatch is preprocessed anew, so that ratio_error shows an impure stage.
                rows = old | cached if steps else old
                steps.append(self.gradient_step(rollout, rows, chunks, schedules) | clean)
                with torch.no_grad():
                    self.after_step()
            if options.target_kl and self._mean_kl(steps[epoch_start:]) > options.target_kl:
                break

        metrics = mean_metrics(steps) | {"ratio_error": steps[0]["ratio_error"]} | _value_metrics(old)
        return {"lr": lr, **levels, "gradient_steps": len(steps), **metrics}

    @torch.no_grad()
    def estimate(self, rollout: Rollout) -> Batch:
        """Returns what the rollout recorded, with each row's `advantage` and value `target`. All [T, N, ...]."""
        options = self.options
        old = rollout.read(["first", "action", "valid", "reward", "nonterminal", *self.fields])
        following = self.eval()(one_step(rollout.buffer.current([*self.chain.keys, "first", "state"])))
        values = torch.cat([old["value"], following.values["value"]])
        terms = self.chain.rewards(old), values, old["nonterminal"], old["valid"]
        if options.returns == "gae":
            advantage = gae(*terms, gamma=options.gamma, lam=options.gae_lambda)
        else:
            advantage = discounted_returns(*terms, gamma=options.gamma) - old["value"]
        if options.value_lambda is None:
            old["target"] = advantage + old["value"]
        else:
            old["target"] = gae(*terms, gamma=options.gamma, lam=options.value_lambda) + old["value"]

        if self.stream is not None:
            lam = options.gae_lambda if options.returns == "gae" else 1.0
            bonus_advantage, old["bonus_target"] = self.stream.estimate(old, following.values["bonus_value"], lam)
            advantage = advantage + bonus_advantage
        if options.inverse_weight:
            old |= _previous_actions(old)
        if options.prediction_weight:
            next_features = torch.cat([old.pop("features")[1:], following.features])
            old["next_features"] = prediction_targets(next_features, self.task.ranks.gather(next_features, dim=1))
        del old["reward"], old["nonterminal"]
        return old | {"advantage": advantage}

    def loss(self, batch: Batch, schedules: Batch) -> tuple[Tensor, Batch]:
        """Returns a minibatch's loss, and its parts as metrics. Means are over the valid rows.

        Args:
            batch: The raw observations and all that `estimate` returns [T, B, ...], and `state` [B, S].
            schedules: The scalars `clip` and `entropy_weight`, where their schedules stand.
        """
        options, clip, valid = self.options, schedules["clip"], batch["valid"]
        output = self(batch, augment=self.direct)
        log_prob, entropy = output.policy.log_prob(batch["action"]), output.policy.entropy()
        advantage = self._checked_advantages(batch["advantage"], valid)
        log_ratio = (log_prob - batch["log_prob"]).where(valid, 0)
        ratio = log_ratio.exp()

        value, value_clip = output.values["value"], clip if options.clip_value else None
        rows = {
            "policy_loss": clipped_policy_loss(ratio, advantage, clip),
            "value_loss": value_loss(value, batch["value"], batch["target"], self.value.scale, value_clip),
            "entropy": entropy,
            "kl": ratio - 1 - log_ratio,
            "clip_fraction": ((ratio - 1).abs() > clip).float(),
        }
        means = {name: masked_mean(values, valid) for name, values in rows.items()}
        loss = means["policy_loss"] + options.value_weight * means["value_loss"]
        loss = loss - schedules["entropy_weight"] * means["entropy"]

        means["ratio_error"] = (ratio - 1).abs().max()
        for name, (weight, extra) in self._optional_losses(batch, output).items():
            loss = loss + weight * extra
            means[name] = extra
        return loss, {name: mean.detach() for name, mean in means.items()}

    def _optional_losses(self, batch: Batch, output: NetworkOutput) -> dict[str, tuple[float, Tensor]]:
        """Returns the weight and the mean of each loss that an option or a subclass adds to plain PPO."""
        options, valid = self.options, batch["valid"]
        losses = {name: (1.0, mean) for name, mean in self.extra_losses(batch, output.features).items()}
        if self.drac:
            augmented = self(batch, augment=True)
            gap = (augmented.values["value"] - output.values["value"].detach()) / self.value.scale
            drac = masked_mean(drac_loss(output.policy, augmented.policy, gap), valid)
            losses["drac_loss"] = options.drac_weight, drac
        if self.stream is not None:
            value, target = output.values["bonus_value"], batch["bonus_target"]
            errors = value_loss(value, batch["bonus_value"], target, self.stream.scale, clip=None)
            losses["bonus_value_loss"] = options.value_weight, masked_mean(errors, self.stream.has_target(valid))
        if options.inverse_weight:
            log_prob = self.inverse_head(output.features).log_prob(batch["previous_action"])
            losses["inverse_loss"] = options.inverse_weight, -masked_mean(log_prob, batch["has_previous"])
        if options.prediction_weight:
            errors = prediction_loss(self.predictor(output.features, batch["action"]), batch["next_features"])
            losses["prediction_loss"] = options.prediction_weight, masked_mean(errors, valid)
        return losses

    def normalize_advantages(self, advantage: Tensor, valid: Tensor) -> Tensor:
        """Returns a minibatch's advantages as the policy's loss is to weigh them. A subclass may do that otherwise.

        Args:
            advantage: [T, B].
            valid: [T, B]. Where it is false, an environment only reset. Keep those rows out of any statistic.
        """
        return normalize_advantages(advantage, valid) if self.options.normalize_advantages else advantage

    def _checked_advantages(self, advantage: Tensor, valid: Tensor) -> Tensor:
        normalized = self.normalize_advantages(advantage, valid)
        if not isinstance(normalized, Tensor) or normalized.shape != advantage.shape:
            found = (
                f"the shape {list(normalized.shape)}" if isinstance(normalized, Tensor) else type(normalized).__name__
            )
            raise PluginError(f"normalize_advantages returned {found}, not one for each row, {list(advantage.shape)}.")
        return normalized

    def _minibatch(self, rollout: Rollout, old: Batch, chunks: Tensor) -> Batch:
        time, lane = rollout.locate(chunks, self.sequence)
        cached = {key: take_rows(old[key], time, lane) for key in old if key.startswith(PREPROCESSED)}
        batch = cached | {key: old[key][time, lane] for key in old if key not in cached}
        if self.drac or not cached:
            batch |= rollout.at(time, lane, self.chain.fields)
        return batch | rollout.at(time[0], lane, ["state"])

    def _minibatch_loss(self, rollout: Rollout, old: Batch, chunks: Tensor, schedules: Batch) -> tuple[Tensor, Batch]:
        return self.loss(self._minibatch(rollout, old, chunks), schedules)

    def _rescale_values(self, old: Batch) -> None:
        gather = self.task.ranks.gather
        self.value.rescale(gather(old["target"]), gather(old["valid"]))
        if self.stream is not None:
            self.stream.rescale(gather(old["bonus_target"]), gather(old["valid"]))

    @torch.no_grad()
    def _clean_ratio_error(self, rollout: Rollout, old: Batch, chunks: Tensor) -> Tensor:
        """Returns the largest error of the ratio on clean observations.

        Augmented observations move the ratio by design, which would hide a stage that moves it by mistake.
        """
        batch = self._minibatch(rollout, old, chunks)
        log_ratio = self(batch).policy.log_prob(batch["action"]) - batch["log_prob"]
        return log_ratio.where(batch["valid"], 0).expm1().abs().max()

    def _mean_kl(self, steps: list[Batch]) -> float:
        """Returns the mean KL divergence. Only here, and only under `target_kl`, does an update wait for the device."""
        kl = mean_metrics(steps)["kl"]
        self.task.ranks.average([kl])
        return kl.item()


def _previous_actions(old: Batch) -> Batch:
    """Returns the action that led to each row.

    The first row of an episode has none, and that of the rollout none at hand.
    """
    known = old["valid"] & ~old["first"]
    known[0] = False
    return {"previous_action": old["action"].roll(1, 0), "has_previous": known}


def _value_metrics(old: Batch) -> Batch:
    value, target, valid = old["value"], old["target"], old["valid"]
    variance = masked_var(target, valid)
    explained = 1 - masked_var(target - value, valid) / variance
    means = {f"{name}_mean": masked_mean(old[name], valid) for name in ("value", "bonus_value") if name in old}
    return {"explained_variance": explained.where(variance > 0, 0)} | means


class BonusStream(ValueHead):
    """Keeps a value and a return of their own for the bonuses (Burda et al. 2019)."""

    def __init__(self, features: int, fields: list[str], options: BonusStreamOptions) -> None:
        """`fields` are those of the bonuses whose sum is this stream's reward."""
        super().__init__(features)
        self.fields, self.options = fields, options

    def estimate(self, rows: Batch, bootstrap: Tensor, lam: float) -> tuple[Tensor, Tensor]:
        """Returns the weighted advantages and the value targets [T, N], from a rollout's rows and the next value [1,
        N].
        """
        reward = torch.stack([rows[field] for field in self.fields]).sum(0)
        value, gamma = torch.cat([rows["bonus_value"], bootstrap]), self.options.gamma
        if self.options.episodic:
            advantage = gae(reward, value, rows["nonterminal"], rows["valid"], gamma=gamma, lam=lam)
            target = advantage + value[:-1]
        else:
            advantage, target = unending_gae(reward, value, rows["valid"], gamma=gamma, lam=lam)
        return self.options.weight * advantage, target

    def has_target(self, valid: Tensor) -> Tensor:
        return valid if self.options.episodic else torch.ones_like(valid)
