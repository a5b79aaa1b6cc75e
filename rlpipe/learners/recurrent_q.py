"""Implements Q-learning on replayed sequences."""

import copy
import math
from collections.abc import Mapping
from typing import Any, ClassVar, NamedTuple

import torch
from torch import Generator, Tensor, nn

from rlpipe.buffer.batch import Batch
from rlpipe.buffer.moments import masked_mean
from rlpipe.buffer.replay import SequenceReplay
from rlpipe.buffer.ring import Buffer, Field, Rollout
from rlpipe.errors import InputError
from rlpipe.learners.base import BuiltInLearner, Task, one_step
from rlpipe.learners.losses import expand, q_loss, q_target, sequence_priority
from rlpipe.learners.options import RecurrentQOptions, default_sequence, scheduled
from rlpipe.learners.step import mean_metrics
from rlpipe.networks.heads import QHead, best_action
from rlpipe.networks.trunk import Trunk


class QNetwork(nn.Module):
    def __init__(self, trunk: Trunk, actions: int, dueling: bool) -> None:
        super().__init__()
        self.trunk, self.head = trunk, QHead(trunk.features, actions, dueling)

    def forward(self, obs: Batch, state: Tensor, first: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Takes what a `Trunk` takes. Returns action values [T, B, actions], their features and the next state."""
        action_features, value_features, state = self.trunk(obs, state, first)
        return self.head(action_features, value_features), action_features, state


class _Pass(NamedTuple):
    """Holds the trained positions' action values [length, B, A], their features, and the state [B, S] before the first.

    Then the online and the target network's values at each position's bootstrap.
    """

    values: Tensor
    features: Tensor
    state: Tensor
    later: Tensor
    later_target: Tensor


class RecurrentQ(BuiltInLearner):
    """Learns by R2D2-style Q-learning on replayed sequences (Kapturowski et al. 2019); without memory, n-step double
    DQN.
    """

    Options = RecurrentQOptions
    immediate_start: ClassVar = {"min_fill": 0}
    short_update: ClassVar = {
        "rollout": 48,
        "gradient_steps": 1,
        "minibatch": 32,
        "sequence": None,
        "min_fill": 0,
        "capacity": 512,
    }
    size_options = ("capacity", "rollout", "minibatch")

    def __init__(self, task: Task, **options: Any) -> None:
        super().__init__(task)
        self.options: RecurrentQOptions = RecurrentQOptions(**options)
        if len(task.actions.classes) != 1:
            message = "recurrent_q needs a Discrete action space. For this environment's actions, use ppo."
            raise InputError(message, ("learner", "type"))
        self.online = QNetwork(task.trunk(), task.actions.classes[0], self.options.dueling)
        self.target = copy.deepcopy(self.online).requires_grad_(False)
        self.epsilon = self.options.epsilon_start
        self.updates = 0  # gradient steps so far

        self.rollout, self.state_size = self.options.rollout, self.online.trunk.state_size
        self.fields = {"value": Field()}
        natural = default_sequence(self.options.minibatch, 16) if self.state_size else 1
        self.sequence = self.options.sequence or natural
        burn_in = self.sequence // 4 if self.options.burn_in is None else self.options.burn_in
        self.burn_in = burn_in if self.state_size else 0
        self.history = math.ceil(self.options.capacity / task.num_envs)
        if self.history < (needed := self.burn_in + 2 * self.sequence + self.options.n_step):
            message = f"must be at least {needed * task.num_envs}, for a whole sequence in each environment."
            raise InputError(f"learner.capacity {message}", ("learner", "capacity"))

    @property
    def trunk(self) -> Trunk:
        return self.online.trunk

    @property
    def has_begun_to_learn(self) -> bool:  # type: ignore[override]
        return self.updates > 0

    def shared_layer_name(self, path: str) -> str:
        return path.removeprefix("online.").removeprefix("target.")

    def setup(self, buffer: Buffer) -> None:
        options = self.options
        self.gradient_step = self.task.gradient_step(self._replayed_loss, self.parameters(), options)
        alpha = options.priority_exponent if options.sampler == "prioritized" else 0.0
        window = {"length": self.sequence, "burn_in": self.burn_in, "n": options.n_step}
        self.replay = SequenceReplay(buffer, **window, gamma=options.gamma, alpha=alpha, min_fill=options.min_fill)

    def declared_state(self) -> dict[str, Any]:
        return {"optimizer": self.gradient_step, "replay": self.replay}

    def batch_rows(self) -> int:
        return self.options.minibatch // self.sequence * (self.burn_in + self.sequence + self.options.n_step)

    def draw_noise(self, count: int, generator: Generator, greedy: bool) -> Tensor | None:
        """Returns noise [2, N]: below 0 where a lane explores, and which action it then takes, from 0 to 1."""
        if greedy:
            return None
        noise = torch.rand(2, count, generator=generator, device=generator.device).to(self.task.device)
        noise[0].sub_(self.epsilon)
        return noise

    def decide(self, batch: Batch, noise: Tensor | None) -> Batch:
        batch = one_step(batch)
        (values,), _, state = self.online(self.preprocess_sequences(batch), batch["state"], batch["first"])
        action, choices = best_action(values), values.shape[-1]
        if noise is not None:
            action = (noise[1] * choices).long().clamp(max=choices - 1).where((noise[0] < 0) & (action >= 0), action)
        return {"action": action.unsqueeze(1), "value": self._as_return(values.amax(-1)), "state": state}

    def action_scores(self, batch: Batch) -> Tensor:
        batch = one_step(batch)
        return self.online(self.preprocess_sequences(batch), batch["state"], batch["first"])[0][0]

    def learn(self, rollout: Rollout, step: int, generator: Generator) -> Mapping[str, Tensor | float]:
        options = self.options
        acted = rollout.read(["value", "valid"])
        lr = scheduled(options.lr, options.lr_schedule, options.elapsed(step, self.task.budget))
        self.gradient_step.set_lr(lr)
        metrics: dict[str, Tensor | float] = {"lr": lr, "epsilon": self.epsilon}
        metrics["value_mean"] = masked_mean(acted["value"], acted["valid"])
        elapsed = min((step + rollout.size) / options.epsilon_steps, 1)
        self.epsilon = options.epsilon_start + elapsed * (options.epsilon_end - options.epsilon_start)
        if not self.replay.ready:
            return metrics

        self.online.train()
        steps = []
        for _ in range(options.gradient_steps):
            steps.append(self.gradient_step(self.replay.draw(options.minibatch // self.sequence, generator)))
            with torch.no_grad():
                self.after_step()
            self.updates += 1
            if self.updates % options.target_period == 0:
                self.target.load_state_dict(self.online.state_dict())
        return metrics | mean_metrics(steps)

    def loss(self, batch: Batch) -> tuple[Tensor, tuple[Tensor, Batch]]:
        """Returns the loss of B replayed windows, with their new priorities [B] and metrics."""
        values, features, state, later, later_target = self._unroll(batch) if self.state_size else self._look_up(batch)
        rows = slice(self.burn_in, self.burn_in + self.sequence)
        trained = {key: batch[key][rows] for key in (*self.chain.fields, "action", "first", "valid")} | {"state": state}

        choosing, rescaled = later if self.options.double else later_target, self.options.value_rescaling
        target = q_target(batch["returns"].detach(), batch["discount"], choosing, later_target, rescaled)
        loss, error = q_loss(values, trained["action"], target, batch["weight"], batch["mask"])
        priority = sequence_priority(error, batch["mask"])
        metrics = {"q_loss": loss.detach(), "td_error": masked_mean(error, batch["mask"])}
        for name, extra in self.extra_losses(trained, features).items():
            loss, metrics[name] = loss + extra, extra.detach()
        return loss, (priority, metrics)

    def get_extra_state(self) -> dict[str, float]:
        return {"epsilon": self.epsilon, "updates": self.updates}

    def set_extra_state(self, state: dict[str, Any]) -> None:
        self.epsilon, self.updates = state["epsilon"], state["updates"]

    def _replayed_loss(self, drawn: Tensor) -> tuple[Tensor, Batch]:
        batch = self.replay.read(drawn, self.options.importance_exponent, self.chain.rewards)
        loss, (priority, metrics) = self.loss(batch)
        if self.options.sampler == "prioritized":
            self.replay.update_priorities(batch, priority)
        return loss, metrics

    def _unroll(self, batch: Batch) -> _Pass:
        start, stop, first = self.burn_in, self.burn_in + self.sequence, batch["first"]
        obs = self.preprocess_sequences(batch, augment=True)

        def online(rows: slice, state: Tensor) -> tuple[Tensor, Tensor, Tensor]:
            part = {key: value.unflatten(0, first.shape)[rows].flatten(0, 1) for key, value in obs.items()}
            return self.online(part, state, first[rows])

        with torch.no_grad():
            warm = online(slice(start), batch["state"])[2] if start else batch["state"]
        values, features, state = online(slice(start, stop), warm)
        with torch.no_grad():
            ahead = torch.cat([values, online(slice(stop, None), state)[0]])
            ahead_target = self.target(self._drawn_again(batch, obs), batch["state"], first)[0][start:]
        return _Pass(values, features, warm, self._at_bootstrap(ahead, batch), self._at_bootstrap(ahead_target, batch))

    def _look_up(self, batch: Batch) -> _Pass:
        """Runs both networks for an agent without memory.

        Without memory, the rows between a position and its bootstrap need no network.
        """
        state, first = batch["state"], batch["first"][: self.sequence]
        now = {key: batch[key][: self.sequence] for key in self.chain.keys}
        values, features, _ = self.online(self.preprocess_sequences(now, augment=True), state, first)
        with torch.no_grad():
            raw = {key: self._at_bootstrap(batch[key], batch) for key in self.chain.keys}
            obs = self.preprocess_sequences(raw, augment=True)
            later_target = self.target(obs, state, first)[0]
            later = self.online(self._drawn_again(raw, obs), state, first)[0] if self.options.double else later_target
        return _Pass(values, features, state, later, later_target)

    def _drawn_again(self, raw: Batch, obs: Batch) -> Batch:
        """Returns the observations with a new draw of any augmentation.

        The online and the target network get separate draws of any augmentation.
        """
        return self.preprocess_sequences(raw, augment=True) if self.chain.augments else obs

    def _at_bootstrap(self, rows: Tensor, batch: Batch) -> Tensor:
        """Returns rows[t + horizon[t]], from `rows` [length + n, B, ...] that begin after the burn-in."""
        length, windows = batch["horizon"].shape
        own = torch.arange(length * windows, device=rows.device)
        ahead = own + windows * batch["horizon"].flatten()
        return rows.flatten(0, 1).index_select(0, ahead).unflatten(0, (length, windows))

    def _as_return(self, value: Tensor) -> Tensor:
        return expand(value) if self.options.value_rescaling else value
