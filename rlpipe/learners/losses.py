"""Objectives, as pure functions."""

import torch
from torch import Tensor

from rlpipe.data.batch import Batch
from rlpipe.data.masked import masked_mean, masked_var
from rlpipe.learners.options import PPOOptions
from rlpipe.networks.policies import Categoricals, Gaussian


def ppo_loss(
    log_prob: Tensor, entropy: Tensor, value: Tensor, old: Batch, options: PPOOptions, now: Batch, unit: Tensor
) -> tuple[Tensor, Batch]:
    """The loss (Schulman et al. 2017), and its parts as metrics. Means are over the valid rows.

    policy = -min(ratio * A, clamp(ratio, 1 - clip, 1 + clip) * A)
    value = max((V - R) ** 2, (clamp(V, V_old - clip, V_old + clip) - R) ** 2) / 2, with V in multiples of `unit`
    loss = policy + value_weight * value - entropy_weight * entropy

    Args:
        log_prob, entropy, value: From the network as it is now. All tensors have one shape.
        old: `log_prob` and `value` from acting, and `advantage`, `target` and `valid`.
        now: `clip` and `entropy_weight`, where their schedules stand.
    """
    valid, advantage, clip = old["valid"], old["advantage"], now["clip"]
    if options.normalize_advantages:
        normalized = (advantage - masked_mean(advantage, valid)) / (masked_var(advantage, valid).sqrt() + 1e-8)
        advantage = normalized.where(valid.sum() > 1, advantage)
    log_ratio = (log_prob - old["log_prob"]).where(valid, 0)
    ratio = log_ratio.exp()
    policy_loss = -torch.minimum(ratio * advantage, ratio.clamp(1 - clip, 1 + clip) * advantage)

    error = (value - old["target"]) / unit
    value_loss = error.square() / 2
    if options.clip_value:
        moved = (value - old["value"]) / unit
        value_loss = value_loss.maximum((error - moved + moved.clamp(-clip, clip)).square() / 2)

    parts = {"policy_loss": policy_loss, "value_loss": value_loss, "entropy": entropy}
    parts |= {"kl": ratio - 1 - log_ratio, "clip_fraction": ((ratio - 1).abs() > clip).float()}
    means = {name: masked_mean(part, valid) for name, part in parts.items()}
    loss = means["policy_loss"] + options.value_weight * means["value_loss"] - now["entropy_weight"] * means["entropy"]
    means["ratio_error"] = (ratio - 1).abs().max()
    return loss, {name: mean.detach() for name, mean in means.items()}


def drac_loss(clean: Categoricals | Gaussian, augmented: Categoricals | Gaussian, value_gap: Tensor) -> Tensor:
    """For each row, what ties the augmented view to the clean one (Raileanu et al. 2021).

    -log augmented(a) + value_gap ** 2 / 2, with a drawn from the clean policy
    """
    return value_gap.square() / 2 - augmented.log_prob(clean.sample())
