"""Checks what a training loop passes to a chain, and converts it from the environment's terms to the stages'.

Values are checked only where they are on the CPU, since looking at them would make a GPU wait.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from gymnasium import Space, spaces
from torch import Tensor

from rlpipe.buffer.batch import flatten
from rlpipe.buffer.ring import Column, Field
from rlpipe.envs.interface import Actions, Observation
from rlpipe.envs.spaces import ActionCodec, ObservationCodec, has_channels_last, with_hidden
from rlpipe.errors import InputError
from rlpipe.preprocess.stage import PREFIX

Axes = Mapping[str, int | None]  # the leading axes of an argument by their names. None allows any length


class Arguments:
    """Knows the spaces of one environment. rlpipe's own trainer describes those in the stages' terms to begin with.

    Attributes:
        observations: By their names, each as one frame with its `stack`.
        is_nested: Whether observations come as a dict or a tuple.
    """

    def __init__(
        self,
        observation_space: Space | Mapping[str, Observation],
        action_space: Space | Actions,
        stack: int,
        hide: Sequence[str],
        device: torch.device,
    ) -> None:
        self._device = device
        self._spaces: dict[str, Space] = {}
        self._action_codec = None
        for space in (observation_space, action_space):
            if not isinstance(space, Space | Actions) and not _are_observations(space):
                raise InputError(f"a chain needs Gymnasium's spaces of one environment, not {type(space).__name__}.")
        if isinstance(observation_space, Space):
            self.observations = self._describe(observation_space, stack, hide)
            self.is_nested = isinstance(observation_space, spaces.Dict | spaces.Tuple)
        else:
            self.observations = dict(observation_space)
            self.is_nested = True
        if isinstance(action_space, Space):
            self._action_codec = ActionCodec(action_space)
            self.actions = self._action_codec.actions
        else:
            self.actions = action_space

    def obs(
        self, obs: Any, fields: Mapping[str, Field], axes: Axes, filtered: Collection[str] = (), name: str = "obs"
    ) -> dict[str, Any]:
        """Returns the observations that `fields` has, as [*axes, *stacked shape] by their keys in a batch.

        The keys in `filtered` come from the chain's filters, and so are in the stages' terms already.
        """
        given = self._by_name(obs, name)
        batch = {}
        for key, field in fields.items():
            own_name = key.removeprefix(PREFIX)
            if own_name not in given:
                raise InputError(f'{name} lacks the observation "{own_name}". It has {", ".join(given)}.')
            label = f'{name}["{own_name}"]' if self.is_nested else name
            if isinstance(given[own_name], Column):
                batch[key] = given[own_name]
            elif key in filtered:
                batch[key] = self._stored(f"{label}, which must come from chain.filter,", given[own_name], field, axes)
            else:
                batch[key] = self._stored(label, given[own_name], field, axes, self._spaces.get(own_name))
        if len({tuple(value.shape[: len(axes)]) for value in batch.values()}) > 1:
            raise InputError(f"the parts of {name} differ in their numbers of rows.")
        return batch

    def by_space(self, batch: Mapping[str, Any]) -> Any:
        """Returns values by the observations' names, or the only value if the space is not nested."""
        named = {key.removeprefix(PREFIX): value for key, value in batch.items()}
        return named if self.is_nested else next(iter(named.values()))

    def action(self, action: Any, axes: Axes) -> Tensor:
        """Returns actions [*axes, size]: discrete ones counted from 0, and continuous ones from -1 to 1."""
        value = as_tensor("action", action)
        shape: tuple[int, ...] = (self.actions.size,)
        if self._action_codec and value.shape[len(axes) :] != shape:
            shape = self._action_codec.space.shape or ()
        require_shape("action", value, axes, shape)
        if self.actions.classes and value.is_floating_point():
            raise InputError(f"action must hold whole numbers, as its space does, not {value.dtype}.")
        value = value.reshape(*value.shape[: len(axes)], -1)
        if self._action_codec:
            offset, scale = (
                torch.tensor(part, device=value.device).flatten() for part in self._action_codec.mapping[:2]
            )
            if self.actions.classes:
                value = value - offset
            else:
                value = (value - offset.float()) / scale.float().clamp(min=1e-30)
        if value.is_cpu and not self.actions.allows(value.numpy(force=True)):
            raise InputError("action holds values that are outside the action space.")
        return value.detach().to(self._device, torch.int64 if self.actions.classes else torch.float32)

    def reward(self, reward: Any) -> Tensor:
        """Returns a copy of the rewards [T, N] in float32."""
        value = as_tensor("reward", reward)
        if value.dtype == torch.bool:
            raise InputError("reward must hold numbers, not bool.")
        if value.is_cpu and not value.isfinite().all():
            raise InputError("reward holds a NaN or an infinity.")
        return value.detach().to(self._device, torch.float32, copy=True)

    def flags(self, name: str, flags: Any, axes: Axes) -> Tensor:
        """Returns a copy of the flags [*axes] as bool. They may be given as zeros and ones."""
        value = as_tensor(name, flags)
        require_shape(name, value, axes, ())
        if value.is_cpu and value.dtype != torch.bool and ((value != 0) & (value != 1)).any():
            raise InputError(f"{name} must hold only true and false, or 0 and 1.")
        return value.to(self._device, torch.bool, copy=True)

    def _describe(self, space: Space, stack: int, hide: Sequence[str]) -> dict[str, Observation]:
        """`stack` applies to the images, and where the network sees none, to the vectors."""
        leaves = flatten(_as_containers(space)) if isinstance(space, spaces.Dict | spaces.Tuple) else {"": space}
        whole = {}
        for name, leaf in leaves.items():
            joined = _frames_joined(leaf, stack)
            ((default_name, observation),) = ObservationCodec(joined, None).observations.items()
            if joined.shape and len(joined.shape) == 3:
                observation = replace(observation, shape=joined.shape)
            whole[name or default_name] = observation
            self._spaces[name or default_name] = leaf
        observations = with_hidden(whole, hide)
        has_images = any(each.kind == "image" and not each.hidden for each in observations.values())
        for name, observation in observations.items():
            if observation.kind == "image" or (observation.kind == "vector" and not has_images):
                observations[name] = _as_one_frame(name, observation, stack)
        return observations

    def _by_name(self, obs: Any, name: str) -> dict[str, Any]:
        if isinstance(obs, list) and obs and isinstance(obs[0], Mapping | tuple):  # one for each row
            rows = [flatten(row) for row in obs]
            return {key: [row[key] for row in rows] for key in rows[0]}
        if self.is_nested != isinstance(obs, Mapping | tuple):
            wanted = f"a dict of {', '.join(self.observations)}" if self.is_nested else "one array or tensor"
            raise InputError(f"{name} must be {wanted}, as the observation space says, not {type(obs).__name__}.")
        return flatten(obs) if self.is_nested else dict.fromkeys(self.observations, obs)

    def _stored(self, name: str, given: Any, field: Field, axes: Axes, space: Space | None = None) -> Tensor:
        value = as_tensor(name, given)
        if not _is_same_kind(value.dtype, field.dtype):
            raise InputError(
                f"{name} must be {field.dtype}, not {value.dtype}. Pass it raw: the stages do all scaling."
            )
        # What `filter` passes on unchanged is in the stages' layout.
        if space is None or (value.shape[len(axes) :] == field.stacked_shape and space.shape != field.stacked_shape):
            require_shape(name, value, axes, field.stacked_shape)
            return value.to(self._device, field.dtype)
        shape = space.shape or ()
        require_shape(name, value, axes, shape)
        if value.is_cpu and isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
            sizes = space.n if isinstance(space, spaces.Discrete) else space.nvec
            if ((value.numpy() < space.start) | (value.numpy() >= space.start + sizes)).any():
                raise InputError(f"{name} holds values that are outside {space}.")
        value = value.to(self._device, field.dtype)
        if _ends_in_channels(shape, field.stack):
            value = value.movedim(-1, -3)
        return value.reshape(*value.shape[: len(axes)], *field.stacked_shape)


def as_tensor(name: str, value: Any) -> Tensor:
    """Takes a tensor, an array, or a list of either."""
    if isinstance(value, list) and value and isinstance(value[0], Tensor):
        return torch.stack(value)
    if isinstance(value, Tensor):
        return value
    try:
        return torch.from_numpy(np.require(value, requirements=["C", "W"]))
    except (TypeError, ValueError):
        raise InputError(f"{name} must be an array or a tensor of numbers, not {type(value).__name__}.") from None


def require_shape(name: str, value: Tensor, axes: Axes, shape: Sequence[int]) -> None:
    wanted = [*axes.values(), *shape]
    if value.ndim == len(wanted) and all(
        size in (None, found) for size, found in zip(wanted, value.shape, strict=True)
    ):
        return
    described = [axis if size is None else f"{axis} = {size}" for axis, size in axes.items()]
    raise InputError(
        f"{name} must have the shape [{', '.join(map(str, [*described, *shape]))}], not {list(value.shape)}."
    )


def _are_observations(value: object) -> bool:
    return isinstance(value, dict) and all(isinstance(item, Observation) for item in value.values())


def _as_containers(space: Space) -> Any:
    if isinstance(space, spaces.Dict):
        return {name: _as_containers(inner) for name, inner in space.spaces.items()}
    if isinstance(space, spaces.Tuple):
        return tuple(map(_as_containers, space.spaces))
    return space


def _ends_in_channels(shape: tuple[int, ...], stack: int) -> bool:
    """Returns whether images of this shape are [H, W, C], or a stack [stack, H, W, C] of those."""
    if len(shape) == 4:
        return has_channels_last(shape[1:])
    return len(shape) == 3 and has_channels_last(shape) and (stack == 1 or shape[0] != stack)


def _frames_joined(space: Space, stack: int) -> Space:
    """Returns the space with images as [C, H, W], and without the axis that `FrameStackObservation` adds."""
    shape = space.shape or ()
    if not isinstance(space, spaces.Box):
        return space
    if len(shape) == 4 and shape[0] != stack:
        problem = f"an observation of shape {list(shape)} has too many axes"
        raise InputError(f"{problem}. Give the space of one environment, or stack={shape[0]} if that is a stack.")
    if _ends_in_channels(shape, stack):
        shape = (*shape[:-3], shape[-1], *shape[-3:-1])
    if len(shape) == 4 or (len(shape) == 2 and shape[0] == stack > 1):
        shape = (shape[0] * shape[1], *shape[2:])
    if shape == space.shape:
        return space
    return spaces.Box(space.low.min(), space.high.max(), shape, space.dtype)


def _as_one_frame(name: str, whole: Observation, stack: int) -> Observation:
    if whole.shape[0] % stack:
        problem = f'"{name}" has the shape {list(whole.shape)}, which is no stack of {stack} frames'
        raise InputError(f"{problem}. The observation space must be that of the stacks that you will pass.")
    return replace(whole, shape=(whole.shape[0] // stack, *whole.shape[1:]), stack=stack)


def _is_same_kind(given: torch.dtype, stored: torch.dtype) -> bool:
    """Bytes must be bytes. Other numbers may have another width, as NumPy's defaults give them."""
    if stored == torch.uint8:
        return given == stored
    return given.is_floating_point == stored.is_floating_point
