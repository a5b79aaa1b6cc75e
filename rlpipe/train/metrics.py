"""Measures what the network receives, and finds the stage that made a NaN."""

import math
from collections.abc import Callable, Mapping
from typing import Any, Generic, NamedTuple, TypeVar

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from rlpipe.buffer.batch import Batch
from rlpipe.buffer.moments import masked_mean
from rlpipe.buffer.ring import Rollout
from rlpipe.errors import NonFiniteError
from rlpipe.preprocess.chain import Chain

_WATCHED_ROWS = 64  # of each rollout


Scalar = TypeVar("Scalar", Tensor, float)
Scalars = Mapping[str, Tensor | float]


class InputRanges(NamedTuple, Generic[Scalar]):
    """Holds, for each observation of bytes, the most that any raw pixel changes, and the extremes that the network
    receives.
    """

    raw_change: dict[str, Scalar]
    low: dict[str, Scalar]
    high: dict[str, Scalar]


class UpdateMetrics(NamedTuple):
    """Holds what learning from one rollout has to tell, still on the device.

    `diagnostics` and `input_ranges` may hold NaNs.
    """

    learner: Scalars
    inputs: Scalars
    diagnostics: Scalars
    stage_changes: Scalars  # whether each stage that has been idle so far has changed a value
    input_ranges: InputRanges[Tensor]


@torch.no_grad()
def measure_inputs(chain: Chain, rollout: Rollout) -> tuple[Batch, InputRanges[Tensor]]:
    """Measures what the network receives, on a sample of the rollout's observations and on all of its rewards."""
    raw = sample_observations(chain, rollout)
    with _ClampCounter(rows=min(rollout.size, _WATCHED_ROWS)) as clamps:
        obs = chain.preprocess_obs(raw)
    values = torch.cat([value.flatten() for value in obs.values()])
    outcome = rollout.read(["reward", "valid"])
    metrics = {
        "obs_mean": values.mean(),
        "obs_std": (values - values.mean()).square().mean().sqrt(),
        "obs_clipped": sum((count for _, count in clamps.found), values.new_zeros(())).div(len(values)).clamp(max=1),
        "reward_scale": masked_mean(chain.rewards(outcome).square(), outcome["valid"]).sqrt(),
    }
    keys = [key for key in raw if raw[key].dtype == torch.uint8 and chain.cast(key).kind != "categorical"]
    ranges = InputRanges(
        raw_change={key: (raw[key].amax(0) - raw[key].amin(0)).max() for key in keys},
        low={key: obs[key].min() for key in keys},
        high={key: obs[key].max() for key in keys},
    )
    return metrics, ranges


def bonuses_and_losses(chain: Chain, stage_metrics: Mapping[str, float]) -> dict[str, float]:
    """Returns those of the stages' metrics that must be finite."""
    names = [f"{stage.name}/bonus" for stage in chain.bonuses]
    names += [f"{stage.name}/loss" for stage in chain.stages if stage.has_loss]
    return {name: stage_metrics[name] for name in names}


@torch.no_grad()
def require_finite_stages(
    chain: Chain, raw: Batch, rows: Batch | None = None, stage_means: Mapping[str, float] | None = None
) -> None:
    """Raises for the first stage whose output holds a NaN or an infinity, if any does. It reads values back.

    `rows` were read with `reward`. `stage_means` has the means of the stages' bonuses and losses.
    """
    for count, stage in enumerate(chain.stages, start=1):
        obs = chain.observe(stage.key, raw[stage.key], count)
        finite = {"filter" if stage.filters else "preprocess_obs": bool(obs.isfinite().all())}
        if rows is not None and stage_means is not None:
            finite["augment"] = not stage.augments or bool(stage.augment(obs).isfinite().all())
            finite["bonus"] = math.isfinite(stage_means.get(f"{stage.name}/bonus", 0))
            finite["preprocess_rew"] = bool(chain.rewards_with_bonuses(rows, count).isfinite().all())
            # A loss that has harmed the stage's parameters is the cause of whatever they have put out since.
            finite = {"loss": not finite["bonus"] or math.isfinite(stage_means.get(f"{stage.name}/loss", 0))} | finite
        for method, is_finite in finite.items():
            if not is_finite:
                raise NonFiniteError(f"{stage.culprit(method)} returned a NaN or an infinity.")


def sample_observations(chain: Chain, rollout: Rollout, rows: int = _WATCHED_ROWS) -> Batch:
    count = min(rollout.size, rows)
    stride = rollout.size // count | 1  # odd, to reach every lane also where their number is a power of two
    return rollout.rows(torch.arange(count, device=rollout.buffer.device) * stride % rollout.size, chain.keys)


class _ClampCounter(TorchFunctionMode):
    """Counts the values of a batch that any `clamp` or `clip` cuts off, so that no plugin has to report them.

    A dead zone, such as `x - x.clamp(-w, w)` or `(x.abs() - w).clamp(min=0)`, has a clamp too, but cuts nothing off.

    Attributes:
        found: Each clamp's result, with the number of values that it changed.
    """

    def __init__(self, rows: int) -> None:
        super().__init__()
        self.rows = rows
        self.found: list[tuple[Tensor, Tensor]] = []

    def __torch_function__(self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name = getattr(func, "__name__", "")
        kwargs = kwargs or {}
        if name.strip("_") in ("sub", "isub", "subtract") and len(args) > 1:
            self.found = [(clamped, count) for clamped, count in self.found if clamped is not args[1]]
        if not name.startswith(("clamp", "clip")) or not args or not self._clips(name, args, kwargs):
            return func(*args, **kwargs)
        before = args[0].clone()
        result = func(*args, **kwargs)
        self.found.append((result, (result != before).sum()))
        return result

    def _clips(self, name: str, args: Any, kwargs: Any) -> bool:
        """Clamping a statistic, such as a standard deviation, is not clipping an observation. Nor is a rectifier."""
        values, *limits = args
        if not isinstance(values, Tensor) or values.ndim < 2 or len(values) != self.rows:
            return False
        limits = [limit for limit in (*limits, *kwargs.values()) if limit is not None]
        is_rectifier = len(limits) == 1 and not isinstance(limits[0], Tensor) and limits[0] == 0
        return not is_rectifier or "max" in name or kwargs.get("max") is not None
