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

    `stage_metrics`, `diagnostics` and `input_ranges` may hold NaNs.
    """

    learner: Scalars
    inputs: Scalars
    stage_means: Scalars  # of their bonuses and losses
    stage_metrics: Scalars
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
        "obs_clipped": sum(clamps.counts, values.new_zeros(())).div(len(values)).clamp(max=1),
        "reward_scale": masked_mean(chain.rewards(outcome).square(), outcome["valid"]).sqrt(),
    }
    keys = [key for key in raw if raw[key].dtype == torch.uint8 and chain.cast(key).kind != "categorical"]
    ranges = InputRanges(
        raw_change={key: (raw[key].amax(0) - raw[key].amin(0)).max() for key in keys},
        low={key: obs[key].min() for key in keys},
        high={key: obs[key].max() for key in keys},
    )
    return metrics, ranges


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
            finite["preprocess_rew"] = bool(chain.rewards(rows, count).isfinite().all())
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
    """Counts the values of a batch that any `clamp` or `clip` changes, so that no plugin has to report them."""

    def __init__(self, rows: int) -> None:
        super().__init__()
        self.rows = rows
        self.counts: list[Tensor] = []

    def __torch_function__(self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        clamps = getattr(func, "__name__", "").startswith(("clamp", "clip")) and args and isinstance(args[0], Tensor)
        # Clamping a statistic, such as a deviation, is not clipping an observation.
        before = args[0].clone() if clamps and args[0].ndim > 1 and len(args[0]) == self.rows else None
        result = func(*args, **(kwargs or {}))
        if before is not None:
            self.counts.append((result != before).sum())
        return result
