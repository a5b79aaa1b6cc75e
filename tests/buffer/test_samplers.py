import pytest
import torch

from rlpipe import full_batch, permuted_batches, random_batches


def epoch(sampler, size, batch_size, seed=0):
    return [part.tolist() for part in sampler(size, batch_size, torch.Generator().manual_seed(seed))]


@pytest.mark.parametrize(("size", "batch_size", "sizes"), [(8, 4, [4, 4]), (10, 4, [4, 3, 3]), (3, 8, [3])])
def test_permuted_gives_each_row_once(size, batch_size, sizes):
    parts = epoch(permuted_batches, size, batch_size)
    assert sorted(index for part in parts for index in part) == list(range(size))
    assert list(map(len, parts)) == sizes


def test_random_draws_full_batches_with_replacement():
    parts = epoch(random_batches, 100, 30)
    assert list(map(len, parts)) == [30] * 4
    assert any(len(set(part)) < 30 for part in parts) and max(map(max, parts)) < 100


def test_the_full_batch_is_everything_in_order():
    assert epoch(full_batch, 5, 2) == [[0, 1, 2, 3, 4]]


@pytest.mark.parametrize("sampler", [permuted_batches, random_batches])
def test_the_generator_alone_decides(sampler):
    assert epoch(sampler, 50, 10) == epoch(sampler, 50, 10) != epoch(sampler, 50, 10, seed=1)
    with pytest.raises(ValueError, match="at least 1"):
        epoch(sampler, 50, 0)
