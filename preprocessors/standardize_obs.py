from typing import Any, Literal

from torch import Tensor

from rlpipe import Context, Preprocessor, RunningMoments


class StandardizeObs(Preprocessor):
    """Centres and scales by running moments, per pixel, per channel or over all.

    clamp((x - mean) / (std + epsilon), -clip, clip)

    The epsilon keeps pixels that hardly ever change from being blown up. It is `floor` 255ths of the input's range, so
    `floor` grey levels for raw frames, and a constant factor before this stage changes nothing. `floor` is by default
    8 for images, and other inputs get an epsilon of 1e-8. If `measure_range` is false, the range is taken to be 255.
    An `epsilon` that is given replaces all this, and is in the input's own units.

    With a `dead_zone`, x - mean is first moved that far towards 0, and stops there. Faint noise on a still background
    then gives 0. The dead zone is in the epsilon's units: grey levels for raw frames.
    """

    channels_last = True
    update_options = ("half_life", "freeze_after")

    def __init__(
        self,
        per: Literal["pixel", "channel", "global"] = "pixel",
        clip: float | None = 10.0,
        epsilon: float | None = None,
        half_life: int | None = None,
        freeze_after: int | None = None,
        floor: float | None = None,
        measure_range: bool | None = None,
        dead_zone: float = 0.0,
    ) -> None:
        super().__init__()
        if any(value is not None and value <= 0 for value in (clip, epsilon, floor)):
            raise ValueError("clip, epsilon and floor must be positive")
        if dead_zone < 0:
            raise ValueError("dead_zone must not be negative")
        self.per, self.clip, self.epsilon, self.floor = per, clip, epsilon, floor
        self.half_life, self.freeze_after, self.measure_range = half_life, freeze_after, measure_range
        self.dead_zone = dead_zone

    def setup(self, context: Context) -> None:
        kept = {"pixel": len(context.obs_shape), "channel": 1, "global": 0}[self.per]
        shape = [size if axis < kept else 1 for axis, size in enumerate(context.obs_shape)]
        self.moments = RunningMoments(shape, self.half_life, self.freeze_after, channels_last=True)
        floor = self.floor or (8.0 if len(shape) == 3 else None)
        self.least, self.value_range = self.epsilon or floor or 1e-8, context.value_range
        follows_range = bool(floor) and not self.epsilon
        if self.measure_range is None:  # the range of raw bytes is known
            self.measure_range = follows_range and not (self.value_range.is_raw and self.value_range.stored == 255)
        measures = follows_range and self.measure_range
        self.ranges = RunningMoments((), self.half_life, self.freeze_after) if measures else None

    def chosen_options(self) -> dict[str, Any]:
        return {"measure_range": self.measure_range}

    def update_obs(self, obs: Tensor) -> None:
        self.moments.update(obs)
        if self.ranges is not None:
            found = self.value_range.of(obs).expand(len(obs))
            self.ranges.update(found, valid=found > 0)

    def preprocess_obs(self, obs: Tensor) -> Tensor:
        unit: Tensor | float = 1.0
        if self.ranges is not None:
            unit = (self.ranges.mean / 255).where(self.ranges.count > 0, 1)
        obs = obs - self.moments.mean
        if self.dead_zone:
            width = self.dead_zone * unit
            obs = obs.sub_(obs.clamp(-width, width))  # type: ignore[arg-type]
        obs = obs.div_(self.moments.std + self.least * unit)
        return obs if self.clip is None else obs.clamp_(-self.clip, self.clip)
