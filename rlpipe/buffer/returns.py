"""Computes returns and advantages, as pure functions of time-major tensors.

Two masks describe how episodes end. An episode's final observation has a row of its own:

    row            t-1       t       t+1       t+2
    observation     .        .      final   first of the next
    valid           1        1        0         1
    nonterminal     1      0 or 1     0         1

`nonterminal[t]` is 0 at a game over and 1 at a time limit, which therefore bootstraps from the true final
observation. `valid[t+1]` is 0 because that row's action is ignored. Masks may be bool or 0 and 1.
"""

from typing import NamedTuple

import torch
from torch import Tensor


class NStep(NamedTuple):
    """The target for row t is `returns[t] + discount[t] * V[t + horizon[t]]`."""

    returns: Tensor
    discount: Tensor
    horizon: Tensor


def gae(reward: Tensor, value: Tensor, nonterminal: Tensor, valid: Tensor, *, gamma: float, lam: float) -> Tensor:
    """Returns generalised advantage estimates (Schulman et al. 2016), [T, N].

        delta[t] = reward[t] + gamma * nonterminal[t] * V[t+1] - V[t]
        A[t] = valid[t] * (delta[t] + gamma * lam * nonterminal[t] * A[t+1])

    Args:
        reward: [T, N].
        value: [T + 1, N]; the last row is the bootstrap.
        nonterminal: [T, N]; false where the step ended its episode for good.
        valid: [T, N]; false on reset rows.
    """
    nonterminal, valid = _masks(reward, nonterminal, valid)
    if value.shape != (len(reward) + 1, *reward.shape[1:]):
        raise ValueError(f"value {list(value.shape)} must have one row more than reward {list(reward.shape)}")
    delta = reward + gamma * value[1:].where(nonterminal, 0) - value[:-1]
    return _scan_backwards(delta.where(valid, 0), gamma * lam * (nonterminal & valid).to(delta.dtype))


def unending_gae(reward: Tensor, value: Tensor, valid: Tensor, *, gamma: float, lam: float) -> tuple[Tensor, Tensor]:
    """Returns advantages and value targets, each [T, N], of a return that no episode's end cuts.

    Arguments as for `gae`.

    Reset rows are skipped, so an episode's last step bootstraps from the next episode's first observation. A reset
    row gets that observation's target. A value trained on it can stand in where a rollout ends before the next episode
    is seen.
    """
    value = torch.cat([value[:-1].where(valid, value[1:]), value[-1:]])
    delta = (reward + gamma * value[1:] - value[:-1]).where(valid, 0)
    advantage = _scan_backwards(delta, torch.full_like(delta, gamma * lam).where(valid, 1))
    return advantage.where(valid, 0), advantage + value[:-1]


def discounted_returns(reward: Tensor, value: Tensor, nonterminal: Tensor, valid: Tensor, *, gamma: float) -> Tensor:
    """Returns plain discounted returns [T, N], 0 on invalid rows. Arguments as for `gae`.

    `value` counts only where the rewards run out early: at a time limit, and after the last row.
    """
    return (gae(reward, value, nonterminal, valid, gamma=gamma, lam=1.0) + value[:-1]).where(valid.bool(), 0)


def n_step_returns(reward: Tensor, nonterminal: Tensor, valid: Tensor, *, gamma: float, n: int) -> NStep:
    """Returns, for each row, the discounted sum of up to `n` rewards, and how to bootstrap after them. All [T, N].

    The sum stops early at an episode's end and at the last row. Invalid rows get 0 in all three.
    """
    nonterminal, valid = _masks(reward, nonterminal, valid)
    if n < 1:
        raise ValueError(f"n must be at least 1, not {n}")
    reward = reward if reward.is_floating_point() else reward.float()
    returns, discount = torch.zeros_like(reward), valid.to(reward.dtype)
    horizon, going = torch.zeros_like(reward, dtype=torch.int64), valid
    for k in range(min(n, len(reward))):
        going = going & _ahead(valid, k)
        returns = returns + (discount * _ahead(reward, k)).where(going, 0)
        discount = (gamma * discount * _ahead(nonterminal, k)).where(going, discount)
        horizon = horizon + going
        going = going & _ahead(nonterminal, k)
    return NStep(returns, discount, horizon)


def _scan_backwards(term: Tensor, decay: Tensor) -> Tensor:
    """Solves x[t] = term[t] + decay[t] * x[t+1] by doubling the reach, in log2(T) passes instead of T."""
    reach = 1
    while reach < len(term):
        term, decay = term + decay * _ahead(term, reach), decay * _ahead(decay, reach)
        reach *= 2
    return term


def _ahead(rows: Tensor, k: int) -> Tensor:
    """Returns rows[t + k], and zero past the end."""
    return torch.cat([rows[k:], torch.zeros_like(rows[:k])])


def _masks(reward: Tensor, nonterminal: Tensor, valid: Tensor) -> tuple[Tensor, Tensor]:
    if not reward.shape == nonterminal.shape == valid.shape:
        shapes = [list(tensor.shape) for tensor in (reward, nonterminal, valid)]
        raise ValueError(f"reward, nonterminal and valid must have one shape, not {shapes}")
    return nonterminal.bool(), valid.bool()
