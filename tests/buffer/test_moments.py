import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from rlpipe import RunningMoments


def test_variance_does_not_cancel_in_float32():
    moments = RunningMoments()
    moments.update(torch.tensor([10000.0, 10001, 10002]))
    assert moments.std == pytest.approx(0.8165, abs=1e-4)


@given(
    st.lists(st.integers(1, 9), min_size=1, max_size=6),
    st.sampled_from([(2, 3, 4), (2, 1, 1), (1, 1, 1)]),
    st.booleans(),
)
def test_batches_merge_to_the_moments_of_all_valid_samples(sizes, shape, channels_last):
    generator = torch.Generator().manual_seed(sum(sizes))
    samples = 100 + 5 * torch.randn(sum(sizes), 2, 3, 4, generator=generator)
    samples = samples.contiguous(memory_format=torch.channels_last) if channels_last else samples
    valid = torch.rand(len(samples), generator=generator) < 0.7
    valid[-1], samples[:-1][~valid[:-1]] = True, torch.nan
    moments = RunningMoments(shape)
    for part, mask in zip(samples.split(sizes), valid.split(sizes), strict=True):
        moments.update(part, mask)
    axes = [0, *(axis + 1 for axis, size in enumerate(shape) if size == 1)]
    var, mean = torch.var_mean(samples[valid].double(), axes, correction=0, keepdim=True)
    torch.testing.assert_close((moments.mean, moments.var), (mean[0].float(), var[0].float()), rtol=1e-4, atol=1e-5)
    assert moments.count == valid.sum()


def test_small_batches_still_count_exactly_after_a_billion_samples():
    moments, billion = RunningMoments(), 10**9
    seen = {"count": billion, "weight": billion, "precise_mean": 100.0, "precise_var": 4.0}
    moments.load_state_dict({key: torch.tensor(value, dtype=torch.float64) for key, value in seen.items()})
    for _ in range(100):
        moments.update(torch.full((3,), 200.0))
    share = 300 / (billion + 300)
    assert moments.count == billion + 300
    assert moments.precise_mean.item() - 100 == pytest.approx(100 * share, rel=1e-6)
    assert moments.precise_var.item() - 4 == pytest.approx(share * (1 - share) * 100**2 - 4 * share, rel=1e-6)


def test_a_half_life_halves_the_weight_of_the_past():
    moments = RunningMoments(half_life=10)
    moments.update(torch.zeros(10))
    moments.update(torch.full((10,), 3.0))
    assert (moments.mean, moments.var) == (pytest.approx(2), pytest.approx(2))


def test_frozen_moments_ignore_later_batches():
    moments = RunningMoments(freeze_after=4)
    for value in (0.0, 2.0, 100.0):
        moments.update(torch.full((2,), value))
    assert (moments.mean, moments.var, moments.count) == (1, 1, 4)


def test_bytes_do_not_wrap_around():
    moments = RunningMoments()
    moments.update(torch.tensor([10, 250], dtype=torch.uint8))
    assert (moments.mean, moments.std) == (130, 120)


def test_samples_of_another_shape_are_refused():
    with pytest.raises(ValueError, match="do not end in"):
        RunningMoments((3,)).update(torch.zeros(3, 2))
