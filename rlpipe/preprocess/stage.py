"""Wraps one preprocessor in a chain: the observation that it applies to, where it may stand, and calling it."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from typing import Any

import torch
from torch import Tensor

from rlpipe.errors import PluginError, blame
from rlpipe.preprocess.base import (
    Augmentation,
    Bonus,
    FrameFilter,
    HasOwnLoss,
    Preprocessor,
    RecurrentFilter,
    Transitions,
    ValueRange,
)
from rlpipe.preprocess.filter_state import StateLayout

PREFIX = "obs/"  # of the observations' keys in a batch
_OWNERS: dict[str, type[Preprocessor]] = {  # each method that rlpipe calls, and the class on which it does
    "augment": Augmentation,
    "bonus": Bonus,
    "filter": FrameFilter,
    "initial_state": RecurrentFilter,
    **dict.fromkeys(("after_warmup", "chosen_options"), Preprocessor),
    **dict.fromkeys(("loss", "optimizer"), HasOwnLoss),
    **dict.fromkeys(("preprocess_obs", "preprocess_rew", "update_obs", "update_rew", "setup", "metrics"), Preprocessor),
}


class Stage:
    """Is a plugin bound to one observation. Whatever the plugin raises or returns amiss is reported by its name.

    Attributes:
        place: The position of its entry in the run's list. An entry has a stage for each observation that it changes.
        shape: Of the observations that it receives, once it is set up.
        initial_state: For a filter that `remembers`, one lane's packed state at an episode's start, once it is set up.
        channels_last: Whether the plugin's own class has asked for images in that memory format.
    """

    def __init__(self, name: str, plugin: Preprocessor, key: str, *, rewards: bool, place: int = 0) -> None:
        self.name = name
        self.plugin = plugin
        self.key = key
        self.place = place
        self.channels_last = bool(vars(type(plugin)).get("channels_last"))
        self.shape: tuple[int, ...] = ()
        self.value_range = ValueRange()
        self.updates_obs = overrides(plugin, "update_obs")
        self.changes_obs = overrides(plugin, "preprocess_obs")
        self.updates_rew = rewards and overrides(plugin, "update_rew")
        self.changes_rew = rewards and overrides(plugin, "preprocess_rew")
        self.fits_after_warmup = overrides(plugin, "after_warmup")
        self.has_loss = overrides(plugin, "loss")
        self.augments = isinstance(plugin, Augmentation)
        self.is_bonus = isinstance(plugin, Bonus)
        self.filters = isinstance(plugin, FrameFilter)
        self.remembers = isinstance(plugin, RecurrentFilter)
        self.detached = isinstance(plugin, HasOwnLoss | FrameFilter)  # the learner's gradient stops here
        self.initial_state = torch.empty(0)
        self.bonus_field = f"reward/{name}"

    @property
    def reads(self) -> list[str]:
        """Returns the keys of the other observations that a filter gets."""
        names = self.plugin.reads if isinstance(self.plugin, FrameFilter) else ()
        if isinstance(names, str):  # as ("ram") is, for want of a comma
            names = [names]
        return [PREFIX + name for name in names]

    @property
    def has_trainable_parameters(self) -> bool:
        return any(parameter.requires_grad for parameter in self.plugin.parameters())

    def call(self, method: str, *arguments: Any) -> Any:
        if torch.compiler.is_compiling():
            return getattr(self.plugin, method)(*arguments)
        with blame(self.culprit(method)):
            return getattr(self.plugin, method)(*arguments)

    def culprit(self, method: str) -> str:
        return f'{method} of the preprocessor "{self.name}"'

    def transform(self, method: str, value: Tensor) -> Tensor:
        """Calls one of the methods that map a float32 tensor to another. Only `preprocess_obs` may change the shape."""
        with torch.no_grad() if self.detached else nullcontext():
            result = self.call(method, self.laid_out(value))
        reshapes = method == "preprocess_obs"
        result = self._checked(method, result, value.shape[:1] if reshapes else value.shape, more_axes=reshapes)
        if not self.channels_last and result.ndim == 4 and not value.is_contiguous():
            # Going back to the layout that it came in is faster for all that follows.
            result = result.contiguous(memory_format=torch.channels_last)
        return result.detach() if self.detached else result

    def in_parts(self, rows: Tensor) -> Sequence[Tensor]:
        """Splits a batch [B, ...] if the plugin has asked for fewer `rows_at_once`."""
        return rows.split(self.plugin.rows_at_once) if self.plugin.rows_at_once else [rows]

    def laid_out(self, value: Tensor) -> Tensor:
        return value if self.channels_last else value.contiguous()

    def augment(self, obs: Tensor) -> Tensor:
        """Calls `augment` in training mode, so that dropout, or a test of `self.training`, does what was meant."""
        self.plugin.train()
        obs = self.transform("augment", obs)
        self.plugin.eval()
        return obs

    @torch.no_grad()
    def filter(self, frames: Tensor, *others: Tensor) -> Tensor:
        result = self.call("filter", *map(self.laid_out, (frames, *others)))
        return self._checked("filter", result, frames.shape[:1], more_axes=True, any_dtype=True)

    @torch.no_grad()
    def filter_with_state(self, inputs: Sequence[Tensor], state: Tensor) -> tuple[Tensor, Tensor]:
        """Calls a `RecurrentFilter` on the frames and what it reads. Returns its frames and its next state."""
        result = self.call("filter", *map(self.laid_out, inputs), self.state_layout.unpack(state))
        if not (isinstance(result, tuple | list) and len(result) == 2):
            raise PluginError(f"{self.culprit('filter')} returned {type(result).__name__}, not (frames, state).")
        frames, after = result
        if not self.state_layout.fits(after, state.shape[0]):
            found = self.state_layout.describe(after)
            wanted = f"{self.state_layout.expected(state.shape[0])}, which is initial_state for each environment"
            raise PluginError(f"{self.culprit('filter')} returned a state of {found}, not of {wanted}.")
        after = self.state_layout.pack(after)
        return self._checked("filter", frames, state.shape[:1], more_axes=True, any_dtype=True), after

    def fetch_initial_state(self, device: torch.device) -> None:
        state = self.call("initial_state")
        try:
            self.state_layout = StateLayout(state)
        except TypeError as error:
            raise PluginError(
                f"{self.culprit('initial_state')} returned {type(state).__name__}, but {error}."
            ) from None
        self.initial_state = self.state_layout.packed_initial().detach().to(device, copy=True)

    def initial_states(self, lanes: int) -> Tensor:
        """Returns the states [lanes, ...] of `lanes` environments at the start of an episode."""
        return self.initial_state.expand(lanes, *self.initial_state.shape).clone()

    @torch.no_grad()
    def bonus(self, transitions: Transitions) -> Tensor:
        """Returns the bonus [T, N], and 0 on invalid rows."""
        valid = transitions.valid.clone()
        return (
            self._checked("bonus", self.call("bonus", transitions), valid.shape, any_dtype=True).float().where(valid, 0)
        )

    def loss(self, transitions: Transitions) -> Tensor:
        """Returns the loss [B], with its gradient."""
        with self.training():
            losses = self._checked("loss", self.call("loss", transitions), transitions.valid.shape, any_dtype=True)
        if not losses.requires_grad:
            raise PluginError(f"{self.culprit('loss')} depends on no parameter that can be trained.")
        return losses

    @torch.no_grad()
    def update(self, method: str, *arguments: Tensor) -> None:
        with self.training():
            self.call(method, *map(self.laid_out, arguments))

    def update_obs(self, obs: Tensor, stored: Tensor) -> None:
        """Shows the plugin `obs` [B, ...], which the stages before it have made of `stored`."""
        self.value_range.batch = stored
        self.update("update_obs", obs)
        self.value_range.batch = None

    @contextmanager
    def training(self) -> Iterator[None]:
        """Puts the plugin in training mode for the block.

        At all other times a plugin is in evaluation mode, so that layers such as BatchNorm keep the contract too.
        """
        self.plugin.train()
        try:
            yield
        finally:
            self.plugin.eval()

    def _checked(
        self, method: str, result: Any, shape: torch.Size, *, more_axes: bool = False, any_dtype: bool = False
    ) -> Tensor:
        if not isinstance(result, Tensor):
            problem = f"{type(result).__name__}, not a tensor"
            if isinstance(result, tuple) and method in ("filter", "preprocess_obs") and not self.remembers:
                problem += ". To return a state as well, subclass rlpipe.RecurrentFilter"
        elif result.dtype != torch.float32 and not any_dtype:
            problem = f"{result.dtype}, not float32. End it with .float()"
        elif not _has_shape(result, shape, more_axes):
            wanted = ", ".join(map(str, (*shape, "...") if more_axes else shape))
            problem = f"the shape {list(result.shape)}, not [{wanted}]"
            if result.ndim == 0:
                problem += ". Return a value for each row, not their mean"
        else:
            return result
        raise PluginError(f"{self.culprit(method)} returned {problem}.")


def _has_shape(result: Tensor, shape: torch.Size, more_axes: bool) -> bool:
    if more_axes:
        return result.shape[:1] == shape and result.ndim >= 2
    return result.shape == shape


def hooks(plugin: Preprocessor) -> list[str]:
    """Returns the methods that rlpipe calls on a plugin of this kind."""
    return [method for method, owner in _OWNERS.items() if isinstance(plugin, owner)]


def overrides(plugin: Preprocessor, method: str) -> bool:
    owner = _OWNERS[method]
    return isinstance(plugin, owner) and getattr(type(plugin), method) is not getattr(owner, method)
