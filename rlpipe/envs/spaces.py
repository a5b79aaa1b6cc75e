"""Translates between Gymnasium's spaces and ours."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
from gymnasium import Space, spaces

from rlpipe.envs.interface import BYTES, Actions, Arrays, Observation
from rlpipe.errors import InputError, suggest

_SUPPORTED = "Box, Discrete, MultiDiscrete and MultiBinary"
_MIN_GREY_SIDE = 16  # a 2-D uint8 Box smaller than this is taken for a board, not a picture


class ObservationCodec:
    """Flattens nested observations into named arrays, with images as [C, H, W] and resized to `size` if it is set.

    An observation that is not nested is called `pixels` if it is an image, and `state` otherwise.

    Attributes:
        dropped: The `hidden` observations that cannot be stored, such as text.
    """

    def __init__(self, space: Space, size: tuple[int, int] | None, hidden: Sequence[str] = ()) -> None:
        self._size = size
        self._leaves: dict[str, tuple[tuple[Any, ...], Space]] = {}
        self.observations: dict[str, Observation] = {}
        self.dropped: list[str] = []
        for path, leaf in _leaves(space, ()):
            name = "/".join(map(str, path))
            try:
                observation = self._describe(leaf)
            except InputError as error:
                if name in hidden:
                    self.dropped.append(name)
                    continue
                leave_out = f'leave "{name}" out with env.hide: [{name}], or ' if name else ""
                raise InputError(f"{error} Or {leave_out}convert it in env.wrappers.") from None
            name = name or ("pixels" if observation.kind == "image" else "state")
            self._leaves[name], self.observations[name] = (path, leaf), observation
        if not self.observations:
            raise InputError("the observation space is empty.")

    def __call__(self, nested: Any) -> Arrays:
        """Returns the named arrays [N, ...]. `nested` is a batch, as Gymnasium's vector environments return it."""
        arrays = {}
        for name, (path, leaf) in self._leaves.items():
            value, observation = nested, self.observations[name]
            for part in path:
                value = value[part]
            value = np.asarray(value, observation.dtype)
            if observation.kind == "image":
                value = _resize(_channels_first(value, leaf.shape or ()), observation.shape[1:])
            arrays[name] = value.reshape(len(value), *observation.shape)
        return arrays

    def _describe(self, space: Space) -> Observation:
        shape, dtype = tuple(space.shape or ()), np.dtype(space.dtype)
        if ranges := _ranges(space):
            if isinstance(space, spaces.MultiBinary):
                return Observation("vector", shape, dtype)  # already zeros and ones
            return Observation("categorical", (len(ranges),), dtype, ranges)
        if not isinstance(space, spaces.Box):
            raise InputError(f"the observation space {space} is not supported. Use {_SUPPORTED}, in a Dict or Tuple.")
        if len(shape) > 3:
            raise InputError(f"an observation of shape {list(shape)} has too many axes. To stack frames use env.stack.")
        if len(shape) == 3 or (len(shape) == 2 and dtype == np.uint8 and min(shape) >= _MIN_GREY_SIDE):
            channels, *size = _channels_first(np.empty((0, *shape)), shape).shape[1:]
            bounded = dtype == np.uint8 and space.low.min() < space.high.max()
            bounds = (int(space.low.min()), int(space.high.max())) if bounded else BYTES
            return Observation("image", (channels, *(self._size or size)), dtype, bounds=bounds)
        return Observation("vector", shape or (1,), dtype)


class ActionCodec:
    """Turns the policy's actions [N, size] into a batch of the environment's."""

    def __init__(self, space: Space) -> None:
        self.space = space
        self._ranges = _ranges(space)
        if self._ranges:
            self.actions = Actions(len(self._ranges), tuple(map(len, self._ranges)))
        elif isinstance(space, spaces.Box):
            self.actions = Actions(math.prod(space.shape))
        else:
            raise InputError(f"the action space {space} is not supported. Use one of {_SUPPORTED}.")

    def __call__(self, actions: np.ndarray) -> np.ndarray:
        space, (offset, scale, low, high) = self.space, self.mapping
        values = np.clip(offset + actions.reshape(len(actions), *(space.shape or ())) * scale, low, high)
        return (values if np.issubdtype(space.dtype, np.floating) else values.round()).astype(space.dtype)

    @cached_property
    def mapping(self) -> tuple[np.ndarray, ...]:
        """Returns the offset, the scale and the bounds of the actions.

        An action is clip(offset + scale * the policy's, low, high). Each of the four has the space's shape.
        """
        if not isinstance(self.space, spaces.Box):
            low, high = np.array([(each[0], each[-1]) for each in self._ranges]).T.reshape(2, *(self.space.shape or ()))
            return np.asarray(low), np.ones_like(low), np.asarray(low), np.asarray(high)
        low, high = self.space.low.astype(np.float64), self.space.high.astype(np.float64)
        # Bounds at the end of float32's range are a common way to write "none".
        bounded = (np.abs(low) < 1e30) & (np.abs(high) < 1e30)
        bottom, top = np.where(bounded, low, -1), np.where(bounded, high, 1)
        return (bottom + top) / 2, (top - bottom) / 2, low, high


def has_channels_last(shape: tuple[int, ...]) -> bool:
    """Returns whether an image is [H, W, C]. The channels are the shorter of the first and the last axis."""
    return shape[0] >= shape[2]


def with_hidden(observations: dict[str, Observation], names: Sequence[str]) -> dict[str, Observation]:
    for name in names:
        if name not in observations:
            raise InputError(f'hide: there is no observation "{name}". {suggest(name, observations)}')
    if observations.keys() <= set(names):
        raise InputError("hide leaves the network nothing to see.")
    return {name: replace(observation, hidden=name in names) for name, observation in observations.items()}


def _leaves(space: Space, path: tuple[Any, ...]) -> Iterator[tuple[tuple[Any, ...], Space]]:
    if isinstance(space, spaces.Dict | spaces.Tuple):
        items = space.spaces.items() if isinstance(space, spaces.Dict) else enumerate(space.spaces)
        for name, inner in items:
            yield from _leaves(inner, (*path, name))
    else:
        yield path, space


def _ranges(space: Space) -> tuple[range, ...]:
    """Returns the values that each element of a discrete space can take. Empty for any other space."""
    if isinstance(space, spaces.Discrete):
        return (range(int(space.start), int(space.start) + int(space.n)),)
    if isinstance(space, spaces.MultiDiscrete):
        pairs = zip(space.start.ravel().tolist(), space.nvec.ravel().tolist(), strict=True)
        return tuple(range(start, start + count) for start, count in pairs)
    return (range(2),) * math.prod(space.shape) if isinstance(space, spaces.MultiBinary) else ()


def _channels_first(images: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """Returns [N, *shape] as [N, C, H, W]."""
    if len(shape) == 2:
        return images[:, None]
    return images.transpose(0, 3, 1, 2) if has_channels_last(shape) else images


def _resize(images: np.ndarray, size: tuple[int, ...]) -> np.ndarray:
    if images.shape[2:] == size:
        return images
    import cv2

    planes = images.reshape(-1, *images.shape[2:])
    planes = planes if planes.dtype == np.uint8 else planes.astype(np.float64)  # OpenCV resizes few dtypes
    resized = np.stack([cv2.resize(plane, size[::-1], interpolation=cv2.INTER_AREA) for plane in planes])
    resized = resized if images.dtype.kind == "f" else resized.round()
    return resized.astype(images.dtype).reshape(*images.shape[:2], *size)
