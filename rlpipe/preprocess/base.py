"""Defines the classes that a preprocessor derives from, and what rlpipe hands it."""

import functools
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor, nn

from rlpipe.envs.interface import Actions
from rlpipe.preprocess.clock import Clock


class ValueRange:
    """Tells how far apart an observation's values can be.

    A few frames seldom show that, as a game seldom uses all shades.

    Attributes:
        is_raw: Whether the stage gets the environment's own values, which no filter or stage has changed.
        batch: The stored observations from which the current call of `update_obs` stems. The chain sets it.
    """

    def __init__(self, find_stored: Callable[[], float | None] | None = None, is_raw: bool = False) -> None:
        self._find_stored = find_stored
        self.is_raw = is_raw
        self.batch: Tensor | None = None

    @functools.cached_property
    def stored(self) -> float | None:
        """Returns the range of the observation as the buffer stores it, such as 255 for frames.

        None if it is not known.
        """
        return self._find_stored() if self._find_stored else None

    def of(self, obs: Tensor) -> Tensor:
        """Estimates the range of this stage's input, as a 0-d tensor, from the batch that `update_obs` has received.

        For frames that were multiplied by c it is 255 * c. It is 0 where the batch is blank, and so tells nothing.
        """
        seen = obs.max() - obs.min()
        if self.stored is None or self.batch is None:
            return seen
        used = self.batch.max().float() - self.batch.min().float()
        return (seen / used * self.stored).where(used > 0, 0)


@dataclass(frozen=True)
class Context:
    """Holds what `Preprocessor.setup` is told. A unit test can make one from `obs_shape` alone.

    Attributes:
        obs_shape: Of one observation as this stage receives it. An image is (C, H, W).
        num_envs: N, the width of the tensors that `update_rew` receives.
        gamma: The learner's discount.
        stack: How many frames an observation joins along its first axis, oldest first.
        key: The name of the observation that this stage applies to, as `Transitions.raw` has it.
        actions: Their `size`, and unless they are continuous, the `classes` of each element.
        value_range: Tells how far apart the observation's values can be.
        clock: Tells how far training has come. Keep it, and read its `step` or `fraction` when you need them.
    """

    obs_shape: tuple[int, ...]
    num_envs: int = 1
    gamma: float = 0.99
    device: torch.device = field(default=torch.device("cpu"))
    stack: int = 1
    key: str = "pixels"
    actions: Actions = field(default=Actions(size=1, classes=(2,)))
    value_range: ValueRange = field(default_factory=ValueRange)
    clock: Clock = field(default_factory=lambda: Clock(length=1_000_000))


@dataclass(frozen=True)
class Transitions:
    """Holds steps of play: [T, N, ...] for `bonus`, and [B, ...] for `loss`.

    Attributes:
        obs, next_obs: As this stage receives them, never augmented.
        raw, next_raw: Every stored observation by name, hidden ones too, in its stored dtype.
        action: [..., actions.size], as stored.
        reward: The environment's, before any stage.
        first: True where `obs` is an episode's first.
        nonterminal: False where the return ends, which may also be at a lost life.
        valid: False where `next_obs` is of the next episode. rlpipe zeroes such a row's bonus and loss. Keep it out
            of your state.
        life_lost: True where the step cost a life, whatever the protocol.
        last: True where the step ends an episode, at a game over or at a time limit.
        received_reward: The reward as this stage receives it, through the stages before it.
    """

    obs: Tensor
    next_obs: Tensor
    raw: dict[str, Tensor]
    next_raw: dict[str, Tensor]
    action: Tensor
    reward: Tensor
    first: Tensor
    nonterminal: Tensor
    valid: Tensor
    life_lost: Tensor
    last: Tensor
    received_reward: Tensor


class Preprocessor(nn.Module):
    """Is one stage between the raw buffer and the network. Override only what you need.

    The constructor's keyword arguments are the stage's options in YAML. rlpipe moves, checkpoints and restores
    buffers, parameters, and attributes that hold numbers, tensors, arrays or containers of them. The learner trains
    the parameters. `preprocess_*` must be pure; only `update_*` may change state. Every method sees the
    output of the stage before.

    Attributes:
        channels_last: Set it to get images in that memory format, which is faster, and on which `view` fails. It is
            not inherited, since a subclass may use `view`.
        clips_rewards: Set it if `preprocess_rew` cuts rewards off. A run then warns of a reward stage after this one.
        update_options: The options that only say how its statistics move on, such as a half-life. `init_from` lets them
            differ, since the network gets the same inputs at first.
        rows_at_once: Set it to save memory, if `update_obs` and any `loss` treat each row on its own. They then get
            their batches in parts of this size.
    """

    channels_last = False
    clips_rewards = False
    update_options: tuple[str, ...] = ()
    rows_at_once: int | None = None

    def setup(self, context: Context) -> None:
        """Is called once, before anything else. Create here the state whose shape depends on the input."""

    def update_obs(self, obs: Tensor) -> None:
        """Learns from new observations [B, ...], after the learner has finished with them."""

    def after_warmup(self) -> None:
        """Is called once in a run, after `update_obs` has seen the whole warm-up. It may change state."""

    def preprocess_obs(self, obs: Tensor) -> Tensor:
        """Transforms float32 observations [B, ...]; images are [B, C, H, W]. It may change their shape."""
        return obs

    def update_rew(self, reward: Tensor, nonterminal: Tensor, valid: Tensor) -> None:
        """Learns from a new rollout's rewards, before they are preprocessed. All are [T, N]; the masks are bool.

        Where `valid` is false an environment only reset, and its reward is not real. Where `nonterminal` is
        false the return ends.
        """

    def preprocess_rew(self, reward: Tensor) -> Tensor:
        """Transforms rewards of any shape, element by element."""
        return reward

    def metrics(self) -> dict[str, Tensor | float]:
        """Returns scalars to log after each update, in the columns `<stage>/<name>` of metrics.csv."""
        return {}

    def chosen_options(self) -> dict[str, Any]:
        """Returns the options that were left as None and that `setup` has chosen. A run's settings then state them."""
        return {}


class Augmentation(Preprocessor):
    """Makes a random change that only learning sees. Acting, evaluation and every statistic get clean observations."""

    def augment(self, obs: Tensor) -> Tensor:
        """Maps float32 [B, ...] to the same shape.

        Draw anew for each sample, with torch's ordinary random functions.
        """
        return obs


class HasOwnLoss(Preprocessor):
    """Is a stage whose parameters are trained by a loss of its own, and never by the learner.

    Attributes:
        epochs: Passes over each rollout.
        minibatch: Rows in each gradient step.
    """

    epochs = 1
    minibatch = 256

    def loss(self, transitions: Transitions) -> Tensor:
        """Returns a loss [B] for each of some shuffled rows [B, ...]. It runs in training mode, after the learner."""
        raise NotImplementedError

    def optimizer(self) -> torch.optim.Optimizer:
        """Returns the optimiser of the `loss`. It is called once, after `setup`."""
        return torch.optim.Adam([parameter for parameter in self.parameters() if parameter.requires_grad], lr=1e-4)


class Bonus(HasOwnLoss):
    """Pays a reward computed from what happened. It is added at this stage's place, and never enters a logged score.

    Attributes:
        stream: Whether it gets a return of its own under PPO's `bonus_stream`. Make it false for shaping.
        repays_rewards: Set it if it takes rewards away to pay them later. It is then refused after a stage whose
            running statistics would rescale them in between.
    """

    stream = True
    repays_rewards = False

    def bonus(self, transitions: Transitions) -> Tensor:
        """Maps [T, N, ...] to [T, N]. It sees each step of training once, in time order, and may change state."""
        return torch.zeros_like(transitions.reward)


class Representation(HasOwnLoss):
    """Gives features that learn by their own `loss`. The output of `preprocess_obs` is detached from the learner's."""


class FrameFilter(Preprocessor):
    """Makes a costly, fixed change, computed once for each new frame. `setup` gets the shape of one frame.

    Attributes:
        reads: The names of other observations, hidden ones too, that `filter` gets after the frames, in this order.
    """

    reads: tuple[str, ...] = ()

    def filter(self, frames: Tensor, *arguments: Any, **unused: Any) -> Any:
        """Maps new frames [N, C, H, W] in their stored dtype to [N, ...] in the dtype that the buffer is to store.

        What it `reads` is of the same step, each [N, ...] in its stored dtype.
        """
        return frames


class RecurrentFilter(FrameFilter):
    """Is a filter that remembers, separately for each environment. rlpipe owns its state.

    Define `filter(self, frames, state)`, which returns `(frames, state)`. What it `reads` comes before the state.
    """

    def initial_state(self) -> Any:
        """Returns one environment's state when an episode starts: a tensor, or a tuple or a dict of tensors.

        It is called once, after `setup`. `filter` gets and returns the same with a first axis for the environments.
        """
        raise NotImplementedError
