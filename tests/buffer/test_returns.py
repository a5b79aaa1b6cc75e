import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from rlpipe import discounted_returns, gae, n_step_returns
from rlpipe.buffer.moments import masked_mean, masked_var
from rlpipe.buffer.returns import unending_gae


def column(*values):
    return torch.tensor(values, dtype=torch.float32).unsqueeze(1)


def random_rows(seed, length, lanes=3):
    rng = np.random.default_rng(seed)
    reward, value = rng.normal(size=(length, lanes)), rng.normal(size=(length + 1, lanes))
    valid = rng.random((length, lanes)) > 0.15
    nonterminal = valid & (rng.random((length, lanes)) > 0.15)
    return [torch.from_numpy(array) for array in (reward, value, nonterminal, valid)]


@pytest.mark.parametrize(("nonterminal", "expected"), [(1, [10, 0, 1]), (0, [1, 0, 1])])
def test_a_time_limit_bootstraps_from_the_final_observation_and_leaks_nothing(nonterminal, expected):
    advantage = gae(column(1, 0, 1), column(0, 10, 0, 99), column(nonterminal, 0, 0), column(1, 0, 1), gamma=0.9, lam=1)
    assert advantage.flatten().tolist() == pytest.approx(expected)


@given(st.integers(0, 10**6), st.integers(1, 70), st.floats(0, 1), st.floats(0, 1))
def test_gae_equals_the_loop_from_its_definition(seed, length, gamma, lam):
    reward, value, m, valid = random_rows(seed, length)
    expected, later = torch.zeros_like(reward), 0
    for t in reversed(range(length)):
        mask = m[t].double()
        later = expected[t] = valid[t] * (
            reward[t] + gamma * mask * value[t + 1] - value[t] + gamma * lam * mask * later
        )
    torch.testing.assert_close(gae(reward, value, m, valid, gamma=gamma, lam=lam), expected)


def test_discounted_returns_use_values_only_where_the_rewards_run_out():
    reward, value = column(1, 2, 0, 3, 0, 5), column(77, 77, 8, 77, 77, 77, 4)
    returns = discounted_returns(reward, value, column(1, 1, 0, 0, 0, 1), column(1, 1, 0, 1, 0, 1), gamma=0.5)
    assert returns.flatten().tolist() == [1 + 1 + 2, 2 + 4, 0, 3, 0, 5 + 2]


@pytest.mark.parametrize(("nonterminal", "discount"), [(1, 0.25), (0, 0)])
def test_n_step_returns_stop_at_an_episodes_end(nonterminal, discount):
    result = n_step_returns(column(1, 2, 0, 100), column(1, nonterminal, 0, 1), column(1, 1, 0, 1), gamma=0.5, n=3)
    assert [part[0].item() for part in result] == [2, discount, 2]


def test_a_nan_on_an_invalid_row_reaches_no_other():
    reward, masks = column(1, np.nan, 1), (column(0, 0, 1), column(1, 0, 1))
    assert gae(reward, column(0, np.nan, 0, 0), *masks, gamma=0.9, lam=0.9).flatten().tolist() == [1, 0, 1]
    assert n_step_returns(reward, *masks, gamma=0.9, n=2).returns.flatten().tolist() == [1, 0, 1]


def test_masked_rows_do_not_enter_a_mean():
    losses, valid = torch.tensor([1, 3, np.nan]), torch.tensor([True, True, False])
    assert (masked_mean(losses, valid), masked_var(losses, valid)) == (2, 2)


def test_shapes_that_would_broadcast_are_refused():
    reward, value, m, valid = random_rows(0, 4)
    with pytest.raises(ValueError, match="one row more"):
        gae(reward, value[:-1], m, valid, gamma=0.9, lam=0.9)
    with pytest.raises(ValueError, match="one shape"):
        gae(reward, value, m[:, :1], valid, gamma=0.9, lam=0.9)


def test_gae_launches_no_kernel_per_time_step():
    def operations(length):
        rows = random_rows(0, length)
        with torch.profiler.profile() as profile:
            gae(*rows, gamma=0.9, lam=0.9)
        return len(profile.events())

    assert operations(1024) < 2 * operations(32)


@given(st.integers(0, 10**6), st.integers(1, 40), st.floats(0, 1), st.floats(0, 1))
def test_an_unending_return_is_gae_on_the_rows_that_remain_without_the_resets(seed, length, gamma, lam):
    reward, value, _, valid = random_rows(seed, length, lanes=1)
    valid[1:] |= ~valid[:-1].clone()  # a game is at least one step long
    advantage, target = unending_gae(reward, value, valid, gamma=gamma, lam=lam)
    kept, yes = valid[:, 0], valid[valid[:, 0]]
    expected = gae(reward[kept], torch.cat([value[:-1][kept], value[-1:]]), yes, yes, gamma=gamma, lam=lam)
    torch.testing.assert_close((advantage[kept], target[kept]), (expected, expected + value[:-1][kept]))
    torch.testing.assert_close(target[~kept], torch.cat([target[1:], value[-1:]])[~kept])
    assert not advantage[~kept].any()
