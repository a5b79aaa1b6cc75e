"""Watches a run's updates for the classic mistakes."""

from collections.abc import Iterator

import torch
from torch import Tensor

from rlpipe.preprocess.chain import Chain
from rlpipe.preprocess.stage import PREFIX
from rlpipe.system.seeds import Stream, seeded
from rlpipe.train.build import Assembly
from rlpipe.train.compiled import CompiledTask
from rlpipe.train.loop import Update
from rlpipe.train.metrics import InputRanges, sample_observations

Mistake = tuple[str, str]  # what it is about, and the warning


class Monitor:
    def __init__(self, parts: Assembly) -> None:
        self._parts = parts
        self._seen: set[str] = set()

    def warnings(self, update: Update) -> list[str]:
        """Returns a warning for each mistake that this update shows and no earlier one did."""
        parts = self._parts
        mistakes = [*_ratio_errors(parts, update), *_scaling_mistakes(parts.chain, update.input_ranges)]
        if update.start == 0:
            with torch.no_grad(), seeded(Stream.UPDATE, 0, device=parts.device):
                mistakes += _augmentation_mistakes(parts.chain, update)
        mistakes += _compile_errors(parts)
        new = {topic: warning for topic, warning in mistakes if topic not in self._seen}
        self._seen |= new.keys()
        return list(new.values())


def _ratio_errors(parts: Assembly, update: Update) -> Iterator[Mistake]:
    # Rounding alone moves the ratio more in bfloat16, and in TF32, which only CUDA has.
    precision = parts.config.precision
    is_precise = precision == "float32" or (precision == "tf32" and parts.device.type != "cuda")
    error = update.metrics.get("ratio_error", 0)
    if error > (1e-3 if is_precise else 5e-2):
        warning = (
            f"ratio_error is {error:.3g}, so learning sees other inputs than acting saw. Likely a preprocess_obs "
            "changes state, draws random numbers or uses its whole batch (try `rlpipe plugins check`), or the "
            "encoder has dropout or batch normalisation."
        )
        yield "ratio_error", warning


def _scaling_mistakes(chain: Chain, ranges: InputRanges[float]) -> Iterator[Mistake]:
    for key, raw_change in ranges.raw_change.items():
        low, high = ranges.low[key], ranges.high[key]
        receives = f'the network receives "{key.removeprefix(PREFIX)}" with values from {low:.3g} to {high:.3g}'
        if max(high, -low) > 50:
            yield key, f"{receives}, so they look unscaled (0..255). Add scale_obs or standardize_obs."
        elif raw_change >= 32 and high - low < 0.1:  # scaling once leaves at least 32 / 255
            stages = ", ".join(stage.name for stage in chain.stages if stage.key == key and stage.changes_obs)
            yield key, f"{receives}, so they look scaled twice. Only one of these stages should scale: {stages}."


def _augmentation_mistakes(chain: Chain, update: Update) -> Iterator[Mistake]:
    """Yields the augmentations that were written for another range of values than they get."""
    for count, stage in enumerate(chain.stages, start=1):
        if not stage.augments:
            continue
        clean = chain.observe(stage.key, sample_observations(chain, update.rollout)[stage.key], count)
        augmented = stage.augment(clean.clone())
        change = float((augmented - clean).square().mean().sqrt())
        spread = float(clean.std(correction=0))
        if change < 0.005 * spread:  # as is noise for 0..1 that meets 0..255
            sizes = f"by {change:.2g}, where their standard deviation is {spread:.3g}"
            advice = "Check its strength, and its place in the list."
            yield stage.name, f"{stage.name} changes observations {sizes}. {advice}"
        cut = _is_within_0_and_1(augmented) & ~_is_within_0_and_1(clean, slack=0.02)
        if cut.float().mean() > 0.1:
            before, after = (f"{values[cut].min():.3g} to {values[cut].max():.3g}" for values in (clean, augmented))
            problem = f"gets values from {before} and gives {after}, so it seems to assume images of 0 to 1"
            advice = "Put it after scale_obs and before any stage that centres the values."
            yield stage.name, f"{stage.name} {problem}. {advice}"


def _is_within_0_and_1(obs: Tensor, slack: float = 0) -> Tensor:
    """Returns [B] for `obs` [B, ...]."""
    return ((obs >= -slack) & (obs <= 1 + slack)).flatten(1).all(1)


def _compile_errors(parts: Assembly) -> Iterator[Mistake]:
    if isinstance(task := parts.learner.task, CompiledTask):
        for error in task.errors:
            cause = f"because of {parts.blamed_for(error.frames)}: {error.reason.rstrip('.')}"
            yield error.work, f"compile: {error.work} runs uncompiled, {cause}."
