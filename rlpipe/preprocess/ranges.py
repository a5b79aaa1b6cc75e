"""How far apart the values that a stage receives can be."""

import functools
from collections.abc import Callable

from torch import Tensor


class ValueRange:
    """A game seldom uses all 256 shades, so the range of a few frames is not the range that they can have.

    Attributes:
        batch: The stored observations from which the current call of `update_obs` stems. The chain sets it.
    """

    def __init__(self, find_stored: Callable[[], float | None] | None = None) -> None:
        self._find_stored = find_stored
        self.batch: Tensor | None = None

    @functools.cached_property
    def stored(self) -> float | None:
        """The range of the observation as the buffer stores it, such as 255 for frames. None if it is not known."""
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
