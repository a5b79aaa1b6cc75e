"""Defines the class that a learner derives from, and what the built-in learners share."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, ClassVar, TypeVar

import torch
from torch import Generator, Tensor, nn

from rlpipe.buffer.batch import Batch
from rlpipe.buffer.moments import masked_mean
from rlpipe.buffer.ring import Buffer, Field, Rollout
from rlpipe.config.schema import NetworkConfig
from rlpipe.envs.interface import Actions
from rlpipe.errors import PluginError
from rlpipe.learners.input_cache import PREPROCESSED, InputCache
from rlpipe.learners.options import OptimizerOptions
from rlpipe.learners.step import GradientStep, Loss, P, make_optimizer, try_optimizer
from rlpipe.networks.trunk import Trunk
from rlpipe.preprocess.chain import Chain
from rlpipe.system.ranks import Ranks

R = TypeVar("R")


@dataclass(frozen=True)
class Task:
    """Says what a learner is built for. `steps` and `num_envs` are the whole run's, over all ranks.

    Attributes:
        budget: The value of `steps`, for a learner that says for itself in `follows_budget` whether it depends on it.
    """

    chain: Chain
    actions: Actions
    network: NetworkConfig
    budget: int
    num_envs: int
    device: torch.device
    ranks: Ranks
    bf16: bool
    channels_last: bool = True  # whether only built-in code touches the weights, so that their layout is ours to choose
    asked_for: set[str] = field(default_factory=set, compare=False)

    @property
    def steps(self) -> int:
        """Returns the run's budget. A learner that reads it trains otherwise when its run is extended."""
        self.asked_for.add("steps")
        return self.budget

    def trunk(self) -> Trunk:
        """Returns a new network as the `network` section describes it, on the device."""
        shapes = {key: self.chain.shapes[key] for key in self.chain.keys}
        return Trunk(shapes, self.chain.images, self.network, self.bf16, self.channels_last).to(self.device)

    def compiled(self, function: Callable[P, R]) -> Callable[P, R]:
        """Returns `function`, as one graph if the settings ask for that."""
        return function

    def gradient_step(
        self, loss: Loss[P], parameters: Iterable[nn.Parameter], options: OptimizerOptions
    ) -> GradientStep[P]:
        optimizer = make_optimizer(self.trainable(parameters), options)
        return GradientStep(loss, optimizer, self.ranks, options.max_grad_norm)

    def trainable(self, parameters: Iterable[nn.Parameter]) -> list[nn.Parameter]:
        """Leaves out the parameters of the stages that have a loss of their own, or are fixed."""
        detached = self.chain.detached_parameters()
        return [parameter for parameter in parameters if parameter not in detached]


class Learner(nn.Module):
    """Acts and learns. The constructor takes a `Task`, then its YAML options as keyword arguments.

    Checkpoints hold the module's state, that of its optimisers and all else with a `state_dict`, and plain attributes.

    Attributes:
        chain: The preprocessors. Their parameters are among the learner's.
        rollout: Steps that each environment takes between two calls of `learn`.
        history: Earlier steps of each environment that the buffer keeps, and checkpoints, for replay.
        fields: What `act` returns besides the action, to be stored with each row.
        state_size: The width of the recurrent state.
        sequence: The field `state` is stored at times that are a multiple of this.
        input_cache: If `setup` makes one, the collector fills it, and `act` gets the preprocessed observations too.
        distributed: Whether `learn` averages its gradients over `task.ranks`.
        augments: Whether `learn` calls `chain.preprocess_obs(batch, augment=True)`.
        takes_bonuses: Whether `learn` gets its rewards from `chain.rewards(rows)`.
        has_begun_to_learn: False while `learn` only waits for enough data.
        short_update: Values of its options under which it learns from the first rollout, and quickly. The checks before
            a run use them.
        immediate_start: Values of its options under which it learns as soon as it can, and otherwise as usual.
            `--dry-run` times it so.
        size_options: The options that decide how much memory it takes, for an error to name.
    """

    distributed = False
    augments = False
    takes_bonuses = False
    has_begun_to_learn = True
    short_update: ClassVar[Mapping[str, Any]] = {}
    immediate_start: ClassVar[Mapping[str, Any]] = {}
    size_options: ClassVar[tuple[str, ...]] = ()

    def __init__(self, task: Task) -> None:
        super().__init__()
        self.task = task
        self.chain = task.chain
        self.chain.is_in_learner = True
        self.rollout = 128
        self.history = 0
        self.fields: dict[str, Field] = {}
        self.state_size = 0
        self.sequence = 1
        self.input_cache: InputCache | None = None

    @property
    def follows_budget(self) -> bool:
        """Returns whether the run's `steps` have shaped what it has learned."""
        return "steps" in self.task.asked_for

    def setup(self, buffer: Buffer) -> None:
        """Prepares to learn from the buffer.

        It is called before training, on the device, and not at all for evaluation.
        """

    def act(self, batch: Batch, generator: Generator, greedy: bool = False) -> Batch:
        """Takes raw `obs/...`, `first` and `state`, each [N, ...]. Returns `action`, the `fields`, and any next
        `state`.
        """
        raise NotImplementedError

    def learn(self, rollout: Rollout, step: int, generator: Generator) -> Mapping[str, Tensor | float]:
        """Trains after a new rollout, which began `step` steps into the run. Returns scalars to log."""
        raise NotImplementedError

    def declared_state(self) -> dict[str, Any]:
        """Returns what has a `state_dict` and is not a submodule, under the names that checkpoints give it."""
        return {}

    def batch_rows(self) -> int:
        """Returns the most observations that `learn` preprocesses at once, for the estimate of memory."""
        return self.task.num_envs

    def find_mistakes(self) -> Iterator[str]:
        """Yields a warning for each setting that would silently do nothing. It raises for one that cannot work."""
        yield from ()

    def shared_layer_name(self, path: str) -> str:
        """Returns the name under which `init_from` looks for the submodule at `path` in another learner."""
        return path

    def preprocess_sequences(self, batch: Batch, augment: bool = False) -> Batch:
        """Returns raw observations [T, B, ...] as a trunk takes them: preprocessed, and [T * B, ...]."""
        if not augment and PREPROCESSED + self.chain.keys[0] in batch:
            return {key: batch[PREPROCESSED + key].flatten(0, 1) for key in self.chain.keys}
        return self.chain.preprocess_obs({key: batch[key].flatten(0, 1) for key in self.chain.keys}, augment=augment)


def one_step(batch: Batch) -> Batch:
    """Returns what `act` receives, as sequences of one step: all but `state` gain a time axis."""
    return {key: value if key == "state" else value.unsqueeze(0) for key, value in batch.items()}


class BuiltInLearner(Learner):
    augments = True
    takes_bonuses = True
    overridable: ClassVar[tuple[str, ...]] = ("auxiliary_loss", "after_step")  # a near miss of one of these is refused
    options: OptimizerOptions

    @property
    def follows_budget(self) -> bool:
        return super().follows_budget or self.options.follow_budget

    def find_mistakes(self) -> Iterator[str]:
        try_optimizer(self.options)
        yield from ()

    def act(self, batch: Batch, generator: Generator, greedy: bool = False) -> Batch:
        return self.decide(batch, self.draw_noise(len(batch["first"]), generator, greedy))

    def draw_noise(self, count: int, generator: Generator, greedy: bool) -> Tensor | None:
        """Draws the random numbers for `decide`. That stays outside a graph, which cannot draw from a generator."""
        raise NotImplementedError

    def decide(self, batch: Batch, noise: Tensor | None) -> Batch:
        raise NotImplementedError

    def action_scores(self, batch: Batch) -> Tensor:
        """Takes what `act` takes, and returns the numbers [N, A] from which the action is chosen."""
        raise NotImplementedError

    def auxiliary_loss(self, batch: Batch, features: Tensor) -> Tensor | None:
        """Returns a loss [T, B], whose mean over the valid rows is added to the learner's, and logged.

        Args:
            batch: The trained rows' raw `obs/...`, `action`, `first` and `valid` [T, B, ...], and `state` [B, S].
            features: The trunk's output for the policy [T, B, F], with its gradient.
        """
        return None

    def after_step(self) -> None:
        """Follows each gradient step, without gradients."""

    def extra_losses(self, batch: Batch, features: Tensor) -> Batch:
        """Returns the mean of `auxiliary_loss` under that name, or nothing if it is not overridden."""
        if type(self).auxiliary_loss is BuiltInLearner.auxiliary_loss:
            return {}
        losses, valid = self.auxiliary_loss(dict(batch), features), batch["valid"]
        if not isinstance(losses, Tensor) or losses.shape != valid.shape:
            found = f"the shape {list(losses.shape)}" if isinstance(losses, Tensor) else type(losses).__name__
            raise PluginError(f"auxiliary_loss returned {found}, not a loss for each row, {list(valid.shape)}.")
        return {"auxiliary_loss": masked_mean(losses, valid)}
