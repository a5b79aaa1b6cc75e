"""Watching what the network receives: metrics, warnings of the classic mistakes, and who made a NaN."""

import math
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from rlpipe.data.batch import Batch
from rlpipe.data.buffer import Rollout
from rlpipe.data.masked import masked_mean
from rlpipe.errors import NonFiniteError
from rlpipe.preprocess.chain import Chain
from rlpipe.preprocess.placement import PREFIX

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
    raw = _sample(chain, rollout)
    with _ClampCounter(rows=min(rollout.size, _WATCHED_ROWS)) as clamps:
        obs = chain.preprocess_obs(raw)
    values, outcome = torch.cat([value.flatten() for value in obs.values()]), rollout.read(["reward", "valid"])
    metrics = {
        "obs_mean": values.mean(),
        "obs_std": (values - values.mean()).square().mean().sqrt(),
        "obs_clipped": sum(clamps.counts, values.new_zeros(())).div(len(values)).clamp(max=1),
        "reward_scale": masked_mean(chain.rewards(outcome).square(), outcome["valid"]).sqrt(),
    }
    keys = [key for key in raw if raw[key].dtype == torch.uint8 and chain.cast(key).kind != "categorical"]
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
def faint_augmentations(chain: Chain, rollout: Rollout) -> list[tuple[str, str]]:
    """Those that hardly change anything, as does noise for 0..1 that meets 0..255. It reads values back."""
    mistakes = []
    for count, stage in enumerate(chain.stages, start=1):
        if stage.augments:
            clean = chain.observe(stage.key, _sample(chain, rollout)[stage.key], count)
            change, spread = (stage.augment(clean.clone()) - clean).square().mean().sqrt(), clean.std(correction=0)
            if change < 0.005 * spread:
                sizes = f"by {float(change):.2g}, where their deviation is {float(spread):.3g}"
                advice = "Check its strength, and its place in the list."
                mistakes.append((stage.name, f"{stage.name} changes observations {sizes}. {advice}"))
    return mistakes


@torch.no_grad()
def blame_stage(chain: Chain, raw: Batch, rows: Batch | None = None, work: Mapping[str, float] | None = None) -> None:
    """Raises for the first stage whose output holds a NaN or an infinity, if any does. It reads values back.

    `rows` were read with `reward`. `work` has the means of the stages' bonuses and losses.
    """
    for count, stage in enumerate(chain.stages, start=1):
        obs = chain.observe(stage.key, raw[stage.key], count)
        finite = {"filter" if stage.filters else "preprocess_obs": bool(obs.isfinite().all())}
        if rows is not None and work is not None:
            finite["augment"] = not stage.augments or bool(stage.augment(obs).isfinite().all())
            finite["bonus"] = math.isfinite(work.get(f"{stage.name}/bonus", 0))
            finite["preprocess_rew"] = bool(chain.rewards(rows, count).isfinite().all())
            # A loss that has harmed the stage's parameters is the cause of whatever they have put out since.
            finite = {"loss": not finite["bonus"] or math.isfinite(work.get(f"{stage.name}/loss", 0))} | finite
        for method in (method for method in finite if not finite[method]):
            raise NonFiniteError(f"{stage.culprit(method)} returned a NaN or an infinity.")


def _sample(chain: Chain, rollout: Rollout) -> Batch:
    count = min(rollout.size, _WATCHED_ROWS)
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
