"""Defines the objectives, as pure functions of tensors and scalars.

T is the steps of a sequence, and B the sequences.
"""

import torch
from torch import Tensor

from rlpipe.buffer.moments import masked_mean, masked_var
from rlpipe.networks.heads import Categoricals, Gaussian

_LINEAR_TERM = 1e-3


def normalize_advantages(advantage: Tensor, valid: Tensor) -> Tensor:
    """Gives the valid rows a mean of 0 and a standard deviation of 1, unless there is only one. All are [T, B]."""
    normalized = (advantage - masked_mean(advantage, valid)) / (masked_var(advantage, valid).sqrt() + 1e-8)
    return normalized.where(valid.sum() > 1, advantage)


def clipped_policy_loss(ratio: Tensor, advantage: Tensor, clip: Tensor | float) -> Tensor:
    """Returns PPO's clipped surrogate loss for each row [T, B] (Schulman et al. 2017).

    -min(ratio * A, clamp(ratio, 1 - clip, 1 + clip) * A)

    Args:
        ratio: [T, B]. The action's probability now, over its probability when it was taken.
        advantage: [T, B].
        clip: A scalar.
    """
    return -torch.minimum(ratio * advantage, ratio.clamp(1 - clip, 1 + clip) * advantage)  # type: ignore[arg-type]


def value_loss(
    value: Tensor, old_value: Tensor, target: Tensor, unit: Tensor | float, clip: Tensor | float | None
) -> Tensor:
    """Returns the value's squared error for each row [T, B].

    max((V - R) ** 2, (clamp(V, V_old - clip, V_old + clip) - R) ** 2) / 2

    Args:
        value, old_value, target: [T, B]. V now, V when the action was taken, and R.
        unit: A scalar, in multiples of which V and R are measured.
        clip: A scalar, or None for the plain squared error.
    """
    error = (value - target) / unit
    loss = error.square() / 2
    if clip is None:
        return loss
    moved = (value - old_value) / unit
    return loss.maximum((error - moved + moved.clamp(-clip, clip)).square() / 2)  # type: ignore[arg-type]


def drac_loss(clean: Categoricals | Gaussian, augmented: Categoricals | Gaussian, value_gap: Tensor) -> Tensor:
    """Returns for each row [T, B] the loss that ties the augmented view to the clean one (Raileanu et al. 2021).

    -log augmented(a) + value_gap ** 2 / 2, with a drawn from the clean policy

    Args:
        clean, augmented: The policy on each view, over [T, B] rows.
        value_gap: [T, B]. The augmented view's value less the clean view's.
    """
    return value_gap.square() / 2 - augmented.log_prob(clean.sample())


def q_target(returns: Tensor, discount: Tensor, choosing: Tensor, target_values: Tensor, rescaled: bool) -> Tensor:
    """Returns the n-step target of each row's action value [T, B].

    h(returns + discount * h^-1(Q_target(s, argmax Q_choosing(s)))), where s is the state to bootstrap from

    Args:
        returns, discount: [T, B], as `n_step_returns` gives them.
        choosing: [T, B, actions]. The values that pick the action at s: the online network's, for double Q-learning.
        target_values: [T, B, actions]. The target network's values at s.
        rescaled: Whether h is `compress`. Otherwise it is the identity.
    """
    bootstrap = target_values.gather(-1, choosing.argmax(-1, keepdim=True)).squeeze(-1)
    if rescaled:
        return compress(returns + discount * expand(bootstrap))
    return returns + discount * bootstrap


def q_loss(values: Tensor, action: Tensor, target: Tensor, weight: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
    """Returns the mean weighted squared error as a scalar, and the size of each row's error [T, B].

    Args:
        values: [T, B, actions].
        action: [T, B, 1].
        target: [T, B].
        weight: [B]. Each sequence's importance weight.
        mask: [T, B]. True for the rows that count.
    """
    error = (values.gather(-1, action).squeeze(-1) - target).where(mask, 0)
    return masked_mean(weight * error.square() / 2, mask), error.detach().abs()


def sequence_priority(error: Tensor, mask: Tensor) -> Tensor:
    """Mixes the largest and the mean of each sequence's errors [T, B] into its priority [B], as R2D2 does."""
    return 0.9 * error.amax(0) + 0.1 * error.sum(0) / mask.sum(0).clamp(min=1)


def compress(value: Tensor) -> Tensor:
    """Returns h(x) = sign(x) * (sqrt(|x| + 1) - 1) + 0.001 * x (Pohlen et al. 2018)."""
    return value / ((value.abs() + 1).sqrt() + 1) + _LINEAR_TERM * value


def expand(value: Tensor) -> Tensor:
    """Returns the inverse of `compress`, arranged so that nothing cancels in float32."""
    size, slope = value.abs(), 1 + 2 * _LINEAR_TERM
    root = 2 * size / (slope + (slope**2 + 4 * _LINEAR_TERM * size).sqrt())  # sqrt(|x| + 1) - 1
    return value.sign() * root * (root + 2)
