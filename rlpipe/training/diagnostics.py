"""Watching what the network receives: metrics, warnings of the classic mistakes, and who made a NaN."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from rlpipe.data.batch import Batch
from rlpipe.data.buffer import Rollout
from rlpipe.data.masked import masked_mean
from rlpipe.errors import NonFiniteError
from rlpipe.preprocess.chain import PREFIX, Chain

_WATCHED_ROWS = 64  # of each rollout


class Inputs(NamedTuple):
    """Scalars on the device. `metrics` are logged. The rest, by the key of each observation of bytes, feed warnings."""

    metrics: Batch
    raw_span: Batch
    low: Batch
    high: Batch


@torch.no_grad()
def describe_inputs(chain: Chain, rollout: Rollout) -> Inputs:
    """From a sample of the rollout's observations, and all of its rewards."""
    count = min(rollout.size, _WATCHED_ROWS)
    stride = rollout.size // count | 1  # odd, to reach every lane also where their number is a power of two
    raw = rollout.rows(torch.arange(count, device=rollout.buffer.device) * stride % rollout.size, chain.keys)
    with _ClampCounter(rows=count) as clamps:
        obs = chain.preprocess_obs(raw)
    values, outcome = torch.cat([value.flatten() for value in obs.values()]), rollout.read(["reward", "valid"])
    metrics = {
        "obs_mean": values.mean(),
        "obs_std": (values - values.mean()).square().mean().sqrt(),
        "obs_clipped": sum(clamps.counts, values.new_zeros(())).div(len(values)).clamp(max=1),
        "reward_scale": masked_mean(chain.preprocess_rew(outcome["reward"]).square(), outcome["valid"]).sqrt(),
    }
    keys = [key for key, each in chain.observations.items() if each.dtype == "uint8" and each.kind != "categorical"]
    spans = {key: raw[key].max() - raw[key].min() for key in keys}
    return Inputs(metrics, spans, {key: obs[key].min() for key in keys}, {key: obs[key].max() for key in keys})


def scaling_mistakes(
    chain: Chain, raw_span: dict[str, float], low: dict[str, float], high: dict[str, float]
) -> Iterator[tuple[str, str]]:
    """Each as a topic and a message, from the fields of `Inputs`."""
    for key, span in raw_span.items():
        name = key.removeprefix(PREFIX)
        receives = f'the network receives "{name}" with values from {low[key]:.3g} to {high[key]:.3g}'
        if max(high[key], -low[key]) > 50:
            yield key, f"{receives}, so they look unscaled (0..255). Add scale_obs or standardize_obs."
        elif span >= 32 and high[key] - low[key] < 0.1:  # scaling once leaves at least 32 / 255
            stages = ", ".join(stage.name for stage in chain.stages if stage.key == key and stage.changes_obs)
            yield key, f"{receives}, so they look scaled twice. Only one of these stages should scale: {stages}."


def ratio_mistakes(error: float, precise: bool) -> Iterator[tuple[str, str]]:
    """`precise` says that the network computes in full float32. Otherwise rounding alone moves the ratio more."""
    if error > (1e-3 if precise else 5e-2):
        message = (
            f"ratio_error is {error:.3g}, so learning sees other inputs than acting saw. Likely a preprocess_obs "
            "changes state, draws random numbers or uses its whole batch (try `rlpipe plugins check`), or the "
            "encoder has dropout or batch normalisation."
        )
        yield "ratio_error", message


@torch.no_grad()
def blame_stage(chain: Chain, raw: Batch, reward: Tensor | None = None) -> None:
    """Raises for the first stage whose output holds a NaN or an infinity, if any does. It reads values back."""
    for count, stage in enumerate(chain.stages, start=1):
        results = {"preprocess_obs": chain.preprocess_obs(raw, count)[stage.key]}
        results |= {} if reward is None else {"preprocess_rew": chain.preprocess_rew(reward, count)}
        for method, result in results.items():
            if not result.isfinite().all():
                raise NonFiniteError(f'{method} of the preprocessor "{stage.name}" returned a NaN or an infinity.')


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
