"""Samples sequences with n-step returns from the buffer."""

import math
from collections.abc import Callable, Mapping

import numpy as np
import torch
from torch import Generator, Tensor

from rlpipe.buffer.batch import Batch
from rlpipe.buffer.returns import n_step_returns
from rlpipe.buffer.ring import Buffer

_ADDED = {"returns", "discount", "horizon", "mask", "index", "time", "lane", "weight"}


class SequenceReplay:
    """Draws windows of consecutive rows from a buffer that has the fields `reward`, `nonterminal` and `valid`.

        | burn_in            | length               | n                    |
        | warms up the state | has n-step targets   | rewards, bootstraps  |

    A window starts at a multiple of `stride` and never crosses its lane's write head. It may cross the ends
    of episodes, so that short episodes are sampled like any other.

    Args:
        stride: Defaults to `length`, which gives each row one target. A field kept only every few rows, such as
            recurrent state, is returned for the window's first row, so `every` must divide `stride`.
        alpha: Windows are drawn in proportion to priority ** alpha (Schaul et al. 2016); 0 is uniform.
        min_fill: Rows, over all lanes, that must have been added before sampling.
    """

    def __init__(
        self,
        buffer: Buffer,
        *,
        length: int = 1,
        burn_in: int = 0,
        n: int = 1,
        gamma: float = 0.99,
        stride: int | None = None,
        alpha: float = 0.0,
        min_fill: int = 0,
    ) -> None:
        self.buffer = buffer
        self.length, self.burn_in, self.n, self.gamma = length, burn_in, n, gamma
        self.stride = length if stride is None else stride
        self.alpha, self.min_fill = alpha, min_fill
        self.window = burn_in + length + n
        self._check()
        # Window w of a lane starts at time w * stride, and has the index (w % slots) * lanes + lane.
        self._slots = buffer.capacity // self.stride + 1
        self._priorities = Priorities(self._slots * buffer.lanes, buffer.device)
        self._start = torch.zeros(self._slots * buffer.lanes, dtype=torch.int64, device=buffer.device)
        self._largest = torch.ones((), device=buffer.device)
        self._live = np.zeros((2, buffer.lanes), np.int64)  # per lane, the range of windows that have a priority

    @property
    def ready(self) -> bool:
        low, high = self._whole_windows()
        return bool((high > low).any() and self.buffer.cursor.sum() >= self.min_fill)

    @property
    def tensors(self) -> list[Tensor]:
        """Returns all that it keeps on the device. They are only ever changed in place."""
        return [self._start, self._largest, *self._priorities.tensors]

    def sample(
        self,
        batch_size: int,
        generator: Generator,
        *,
        beta: float = 1.0,
        rewards: Callable[[Batch], Tensor] | None = None,
    ) -> Batch:
        """Draws `batch_size` windows.

        Before rewards are summed, `rewards` computes them from the rows. By default they are the stored ones.

        Returns:
            Each field of the buffer, as [burn_in + length + n, B, ...], or [B, ...] if it has `every`.
            returns, discount, horizon, mask: [length, B]. The target for position t is
                `returns[t] + discount[t] * V[burn_in + t + horizon[t]]`, where `mask[t]` is true.
            index, time, lane: [B]. Which windows these are, and where each starts.
            weight: [B]. Importance weights, probability ** -beta, scaled so that the batch's largest is 1.
        """
        return self.read(self.draw(batch_size, generator), beta, rewards)

    def draw(self, batch_size: int, generator: Generator) -> Tensor:
        """Draws the random numbers for `read`, which is the half of `sample` that needs the host."""
        if not self.ready:
            raise RuntimeError(
                f"replay is not ready: it needs {self.min_fill} rows in all and {self.window} in one lane, "
                f"but the lanes have {self.buffer.cursor.tolist()}. Check `ready` first."
            )
        self._refresh()
        return torch.rand(2, batch_size, generator=generator, device=generator.device).to(self.buffer.device)

    def read(self, drawn: Tensor, beta: float, rewards: Callable[[Batch], Tensor] | None) -> Batch:
        index = self._priorities.pick(drawn)
        time, lane = self._start[index], index % self.buffer.lanes
        batch = self.buffer.read(time + torch.arange(self.window, device=time.device).unsqueeze(1), lane)
        rows = {key: value[self.burn_in : -1] for key, value in batch.items()}
        batch |= self.buffer.read(time, lane, [key for key in self.buffer.fields if key not in batch])

        reward, nonterminal, valid = rewards(rows) if rewards else rows["reward"], rows["nonterminal"], rows["valid"]
        targets = n_step_returns(reward, nonterminal, valid, gamma=self.gamma, n=self.n)
        batch |= {key: value[: self.length] for key, value in (targets._asdict() | {"mask": valid.bool()}).items()}
        priority = self._priorities.weights[index]
        return batch | {"index": index, "time": time, "lane": lane, "weight": (priority.min() / priority) ** beta}

    def update_priorities(self, batch: Mapping[str, Tensor], priority: Tensor) -> None:
        """Gives the windows of a sampled `batch` a new `priority` [B]. Those overwritten since are left alone."""
        index = batch["index"]
        if priority.shape != index.shape:
            raise ValueError(f"priority must have shape {list(index.shape)}, not {list(priority.shape)}")
        # The floor keeps every window reachable. A NaN would poison all later draws, so it gets the floor too.
        weight = priority.detach().float().nan_to_num(0, 0, 0).clamp(min=1e-6) ** self.alpha
        before = self._priorities.weights[index]
        self._priorities.set(index, weight.where((self._start[index] == batch["time"]) & (before > 0), before))
        self._largest.copy_(self._largest.maximum(weight.max()))

    def state_dict(self) -> Batch:
        live = torch.tensor(self._live)
        return {"weights": self._priorities.weights, "start": self._start, "largest": self._largest, "live": live}

    def load_state_dict(self, state: Mapping[str, Tensor]) -> None:
        self._priorities.load(state["weights"])
        self._start.copy_(state["start"])
        self._largest.copy_(state["largest"])
        self._live = state["live"].cpu().numpy().copy()

    def _whole_windows(self) -> np.ndarray:
        """Returns for each lane the range of windows that lie wholly in the buffer, as [2, lanes]."""
        low = -(-self.buffer.oldest() // self.stride)
        return np.stack([low, np.maximum(low, (self.buffer.cursor - self.window) // self.stride + 1)])

    def _refresh(self) -> None:
        """Retires the windows that the write heads have reached, and gives new ones the largest priority so far."""
        (was_low, was_high), live = self._live, self._whole_windows()
        if (live == self._live).all():
            return
        retired, _ = self._enumerate(was_low, np.minimum(live[0], was_high))
        self._priorities.set(retired, torch.zeros_like(self._largest))
        added, start = self._enumerate(np.maximum(live[0], was_high), live[1])
        self._priorities.set(added, self._largest)
        self._start[added] = start
        self._live = live

    def _enumerate(self, low: np.ndarray, high: np.ndarray) -> tuple[Tensor, Tensor]:
        """Returns the indices and start times of the windows from `low` up to `high` in each lane."""
        window = np.concatenate([np.arange(*bounds) for bounds in zip(low, high, strict=True)])
        lane = np.repeat(np.arange(self.buffer.lanes), np.maximum(high - low, 0))
        both = torch.from_numpy(np.stack([window % self._slots * self.buffer.lanes + lane, window * self.stride]))
        index, start = both.to(self.buffer.device)
        return index, start

    def _check(self) -> None:
        fields = self.buffer.fields
        if min(self.length, self.n, self.stride) < 1 or self.burn_in < 0 or self.alpha < 0:
            raise ValueError("length, n and stride must be at least 1, and burn_in and alpha at least 0")
        if missing := {"reward", "nonterminal", "valid"} - fields.keys():
            raise KeyError(f"the buffer lacks the fields {sorted(missing)}")
        if taken := _ADDED & fields.keys():
            raise KeyError(f"the field names {sorted(taken)} are taken by what `sample` adds; rename them")
        if uneven := [key for key, field in fields.items() if self.stride % field.period]:
            raise ValueError(f"{uneven[0]} is not kept at the start of every window: `every` must divide `stride`")
        if self.buffer.capacity < (needed := self.window + self.stride + self.buffer.stack - 2):
            raise ValueError(f"these windows need a capacity of {needed}, not {self.buffer.capacity}")


class Priorities:
    """Holds weights that are drawn from in proportion, as a sum tree of two levels.

    A draw picks one of about sqrt(size) blocks, then an item in it: a handful of kernels, whatever the size.
    A block's sum is recomputed whenever it changes, so rounding errors never pile up.
    """

    def __init__(self, size: int, device: torch.device) -> None:
        self._width = max(1, math.isqrt(size) // 4)  # narrow, since each draw reads a whole block
        self._blocks = torch.zeros(math.ceil(size / self._width), self._width, device=device)
        self._sums = self._blocks.sum(1)
        self._size, self.tensors = size, [self._blocks, self._sums]

    @property
    def weights(self) -> Tensor:
        return self._blocks.view(-1)[: self._size]

    def set(self, index: Tensor, weight: Tensor) -> None:
        block = index // self._width
        self._blocks[block, index % self._width] = weight
        self._sums[block] = self._blocks[block].sum(1)

    def load(self, weights: Tensor) -> None:
        self.weights.copy_(weights)
        self._sums.copy_(self._blocks.sum(1))

    def pick(self, uniform: Tensor) -> Tensor:
        """Returns N indices, with replacement, for `uniform` [2, N] from 0 to 1.

        An item of weight 0 is never picked.
        """
        block = _pick(self._sums, uniform[0])
        return block * self._width + _pick(self._blocks[block], uniform[1].unsqueeze(1)).squeeze(1)


def _pick(weights: Tensor, uniform: Tensor) -> Tensor:
    """Inverts the cumulative distribution along the last axis."""
    # A parallel cumsum can rise by a rounding error at a weight of 0. The running maximum irons that out.
    edges = weights.cumsum(-1).where(weights > 0, 0).cummax(-1).values
    return torch.searchsorted(edges, (1 - uniform) * edges[..., -1:])
