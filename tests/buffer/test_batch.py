import numpy as np
import pytest
import torch

from rlpipe import batch


def test_nesting_flattens_and_comes_back():
    nested = {"obs": {"pixels": 1, "arm": (2, {"grip": 3})}, "reward": 4}
    assert batch.flatten(nested) == {"obs/pixels": 1, "obs/arm/0": 2, "obs/arm/1/grip": 3, "reward": 4}
    assert batch.unflatten(batch.flatten(nested)) == nested


def test_keys_that_collide_are_refused():
    with pytest.raises(ValueError, match="same key"):
        batch.flatten({"a/b": 1, "a": {"b": 2}})
    with pytest.raises(ValueError, match="both a value and a group"):
        batch.unflatten({"a": 1, "a/b": 2})


def test_collate_takes_arrays_tensors_and_scalars():
    item = {
        "obs": {"frame": np.arange(2, dtype=np.uint8)[::-1]},
        "state": torch.ones(3),
        "r": 0.5,
        "n": 2,
        "done": True,
    }
    found = {key: (value.dtype, *value.shape) for key, value in batch.collate([item, item]).items()}
    assert found == {
        "obs/frame": (torch.uint8, 2, 2),
        "state": (torch.float32, 2, 3),
        "r": (torch.float32, 2),
        "n": (torch.int64, 2),
        "done": (torch.bool, 2),
    }
    with pytest.raises(TypeError, match="r of item 1"):
        batch.collate([item, item | {"r": 1}])


def test_map_and_index_reach_every_value():
    values = batch.index(batch.map(torch.neg, {"a": torch.arange(3), "b": torch.ones(3)}), slice(1, None))
    assert {key: value.tolist() for key, value in values.items()} == {"a": [-1, -2], "b": [-1, -1]}


def test_assignment_is_strict_unless_partial_and_all_or_nothing():
    target, one = {"a": torch.zeros(2), "b": torch.zeros(2)}, torch.tensor(1.0)
    with pytest.raises(KeyError, match="missing"):
        batch.assign(target, 0, {"a": one})
    with pytest.raises(TypeError, match=r"b must be torch\.float32"):
        batch.assign(target, 0, {"a": one, "b": one.long()})
    with pytest.raises(KeyError, match="unknown key 'c'"):
        batch.assign(target, 0, {"c": one}, partial=True)
    batch.assign(target, 1, {"a": one}, partial=True)
    assert (target["a"].tolist(), target["b"].tolist()) == ([0, 1], [0, 0])
