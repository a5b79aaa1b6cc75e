import torch
from torch import Tensor
from torch.nn.functional import adaptive_avg_pool2d

from rlpipe import Bonus, Context, Transitions

_PRIME = 2**31 - 1
_COARSE_SIDE, _COARSE_SHADES = 11, 8


class CountBonus(Bonus):
    """Pays for reaching a state that has seldom been reached, counted by its hash (Tang et al. 2017).

    weight / sqrt(n(next state)), where n includes this visit

    A state is the newest raw frame, so no other stage changes it. To let similar states count as one, `size`
    averages an image down to that side, and `resolution` rounds values to its multiples: by default 1, or 0.1 for
    floats. Exact frames seldom repeat, so if neither is given and `coarse` is true, a larger image is counted at
    11 x 11 pixels in 8 shades. States share `buckets` counters.
    """

    counts: Tensor

    def __init__(
        self,
        weight: float = 0.01,
        size: int | None = None,
        resolution: float | None = None,
        buckets: int = 2**20,
        coarse: bool = True,
    ) -> None:
        super().__init__()
        if any(value is not None and value <= 0 for value in (size, resolution, buckets)):
            raise ValueError("size, resolution and buckets must be positive")
        self.weight, self.size, self.resolution, self.coarse = weight, size, resolution, coarse
        self.register_buffer("counts", torch.zeros(buckets, dtype=torch.int64))

    def setup(self, context: Context) -> None:
        self.key, self.stack = context.key, context.stack
        self.stored_range = context.value_range.stored if self.coarse else None

    def bonus(self, transitions: Transitions) -> Tensor:
        raw = transitions.next_raw[self.key]
        buckets = self.bucket(raw.flatten(0, 1)).view(transitions.valid.shape)
        visits = []
        for bucket, valid in zip(buckets, transitions.valid.long(), strict=True):
            visits.append(self.counts.index_add_(0, bucket, valid)[bucket])
        return self.weight * torch.stack(visits).clamp(min=1).rsqrt()

    def bucket(self, raw: Tensor) -> Tensor:
        """Hashes [B, ...] to [B]. The sum is of integers, so it is the same on any device and in any batch."""
        frame = raw.chunk(self.stack, dim=1)[-1].float()
        size, resolution = self.size, self.resolution
        if self.coarse and not size and not resolution and frame.ndim == 4 and min(frame.shape[2:]) > _COARSE_SIDE:
            size, resolution = _COARSE_SIDE, self.stored_range and self.stored_range / _COARSE_SHADES
        if size:
            if frame.ndim != 4:
                raise ValueError(f"size is for images, and this observation is {list(frame.shape[1:])}")
            # On MPS, pooling works only for sizes that divide.
            frame = adaptive_avg_pool2d(frame.cpu() if frame.is_mps else frame, size).to(raw.device)
        resolution = resolution or (0.1 if raw.is_floating_point() else 1)
        levels = (frame.flatten(1) / resolution).round_().long().remainder_(_PRIME)
        factors = torch.arange(1, levels.shape[1] + 1, device=raw.device)
        for _ in range(3):  # scrambles the positions into factors that look unrelated
            factors = (factors * factors + 1_234_567_891) % _PRIME
        return levels.mul_(factors).remainder_(_PRIME).sum(1) % _PRIME % len(self.counts)

    def metrics(self) -> dict[str, Tensor | float]:
        return {"states": self.counts.count_nonzero()}
