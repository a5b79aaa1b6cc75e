"""Defines the options of the built-in learners, in a module without torch so that a typo is reported at once."""

import math
from typing import Annotated, Any, Literal, Self

from pydantic import Field, field_validator, model_validator

from rlpipe.config.validation import Component, Count, Natural, NonNegative, Positive, Settings, Share
from rlpipe.errors import InputError

Schedule = Literal["constant", "linear", "cosine"]


def scheduled(start: float, schedule: Schedule, elapsed: float) -> float:
    """Returns the value once the share `elapsed` of the schedule has passed.

    All but `constant` end at 0 and stay there.
    """
    elapsed = min(elapsed, 1.0)
    return start * {"constant": 1.0, "linear": 1 - elapsed, "cosine": (1 + math.cos(math.pi * elapsed)) / 2}[schedule]


def default_sequence(rows: int, longest: int) -> int:
    """Returns the longest sequence, up to `longest`, that divides `rows`."""
    return max(length for length in range(1, longest + 1) if rows % length == 0)


class OptimizerOptions(Settings):
    lr: Positive = 2.5e-4
    lr_schedule: Schedule = "linear"
    anneal_steps: Count | None = None
    adam_eps: Positive = 1e-5
    max_grad_norm: Positive | None = 0.5
    optimizer: Component = Component(type="adam")

    @property
    def follow_budget(self) -> bool:
        """Returns whether a schedule runs over the run's `steps`."""
        schedules = [value for name, value in self if name.endswith("_schedule")]
        return not self.anneal_steps and any(schedule != "constant" for schedule in schedules)

    def elapsed(self, step: int, steps: int) -> float:
        """Returns the share of the schedules that has passed at `step` of a run of `steps`."""
        return step / (self.anneal_steps or steps)

    @field_validator("optimizer", mode="before")
    @classmethod
    def _read_optimizer(cls, value: Any) -> Any:
        for name, own in (("lr", "lr"), ("eps", "adam_eps")):
            if isinstance(value, dict) and name in value:
                raise InputError(f"this is the learner's to set. Write learner.{own} instead.", (name,))
        if isinstance(value, dict):
            return {"type": "adam"} | value
        return {"type": value} if isinstance(value, str) else value


class BonusStreamOptions(Settings):
    gamma: Share = 0.99
    episodic: bool = False
    weight: NonNegative = 0.5


class PPOOptions(OptimizerOptions):
    rollout: Count = 128
    epochs: Count = 4
    minibatch: Count = 256
    sampler: Literal["permuted", "random", "full"] = "permuted"
    sequence: Count | None = None
    gamma: Share = 0.99
    gae_lambda: Share = 0.95
    value_lambda: Share | None = None
    returns: Literal["gae", "discounted"] = "gae"
    clip: Positive = 0.1
    clip_schedule: Schedule = "constant"
    clip_value: bool = True
    entropy_weight: NonNegative = 0.01
    entropy_schedule: Schedule = "constant"
    value_weight: NonNegative = 0.5
    value_gain: NonNegative = 1.0
    inverse_weight: NonNegative = 0.0
    prediction_weight: NonNegative = 0.0
    normalize_advantages: bool = True
    normalize_values: bool = False
    target_kl: Positive | None = None
    augmentation: Literal["drac", "direct"] = "drac"
    drac_weight: NonNegative = 0.1
    bonus_stream: BonusStreamOptions | None = None

    @model_validator(mode="after")
    def _check_sequence(self) -> Self:
        divided = ["rollout"] if self.sampler == "full" else ["rollout", "minibatch"]
        for key in divided:
            if self.sequence and getattr(self, key) % self.sequence:
                raise InputError(f"{self.sequence} must divide {key}, which is {getattr(self, key)}.", ("sequence",))
        return self


class RecurrentQOptions(OptimizerOptions):
    lr: Positive = 1e-3
    max_grad_norm: Positive | None = 10.0
    rollout: Count = 16
    gradient_steps: Count = 16
    minibatch: Count = 128
    sequence: Count | None = None
    burn_in: Natural | None = None
    capacity: Count = 100_000
    min_fill: Natural = 1000
    gamma: Share = 0.99
    n_step: Annotated[int, Field(ge=1, le=1000)] = 3
    target_period: Count = 100
    double: bool = True
    dueling: bool = True
    value_rescaling: bool = False
    epsilon_start: Share = 1.0
    epsilon_end: Share = 0.02
    epsilon_steps: Count = 10_000
    sampler: Literal["uniform", "prioritized"] = "uniform"
    priority_exponent: Share = 0.6
    importance_exponent: Share = 0.4

    @model_validator(mode="after")
    def _check_sizes(self) -> Self:
        if self.sequence and self.minibatch % self.sequence:
            raise InputError(f"{self.sequence} must divide minibatch, which is {self.minibatch}.", ("sequence",))
        if self.min_fill > self.capacity:
            raise InputError(f"{self.min_fill} is more than the capacity of {self.capacity}.", ("min_fill",))
        return self


BUILT_IN_OPTIONS: dict[str, type[Settings]] = {"ppo": PPOOptions, "recurrent_q": RecurrentQOptions}
