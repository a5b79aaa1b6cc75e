import pytest
import torch

import rlpipe
from rlpipe.learners.muon import Muon, orthogonalize
from support import TINY_CARTPOLE, outcome, settings


def moved(make, shape, view=lambda gradient: gradient):
    """How far five steps on fixed random gradients take a weight of ones."""
    torch.manual_seed(0)
    gradients = [view(torch.randn(shape)) for _ in range(5)]
    weight = torch.nn.Parameter(torch.ones_like(gradients[0]))
    optimizer = make([weight])
    for weight.grad in gradients:
        optimizer.step()
    return weight.detach() - 1


@pytest.mark.parametrize("shape", [(8, 40), (40, 8)])
def test_orthogonalising_keeps_the_singular_vectors_and_levels_the_values(shape):
    torch.manual_seed(0)
    left, _, right = torch.linalg.svd(torch.randn(shape), full_matrices=False)
    values = left.T @ orthogonalize(left * torch.logspace(-3, -5, 8) @ right) @ right.T
    torch.testing.assert_close(values, values.diag().diag(), atol=1e-3, rtol=0)
    assert values.diag().min() > 0.65 and values.diag().max() < 1.25
    assert not orthogonalize(torch.zeros(shape)).any()


@pytest.mark.parametrize("shape", [(32, 48), (48, 32), (8, 4, 3, 3)])
def test_hidden_weights_move_as_under_torchs_muon(shape):
    options = {"lr": 0.1, "momentum": 0.9, "weight_decay": 0.05}
    ours = moved(lambda weights: Muon(weights, **options), shape).flatten(1)
    theirs = moved(
        lambda weights: torch.optim.Muon(weights, **options, adjust_lr_fn="match_rms_adamw"), shape, torch.nn.Flatten()
    )
    assert (ours - theirs).norm() < 0.03 * theirs.norm()  # theirs is in bfloat16


@pytest.mark.parametrize("shape", [(), (64,), (18, 256), (4, 42, 42)])
def test_all_other_parameters_move_as_under_adam_and_do_not_decay(shape):
    ours = moved(lambda weights: Muon(weights, 0.1, weight_decay=1), shape)
    torch.testing.assert_close(ours, moved(lambda weights: torch.optim.Adam(weights, 0.1, (0.9, 0.99)), shape))


def test_it_resumes_exactly():
    values = settings(TINY_CARTPOLE, steps=128, learner__anneal_steps=128, learner__optimizer="muon", network={})
    rlpipe.run(settings(values, steps=64))
    assert outcome(rlpipe.run(values)[0]) == outcome(rlpipe.run(values, out="twin")[0])


@pytest.mark.parametrize("option", [{"momentum": 1}, {"gain": 0}, {"weight_decay": -1}])
def test_an_option_out_of_range_is_refused(option):
    with pytest.raises(rlpipe.InputError, match=next(iter(option))):
        rlpipe.run(settings(TINY_CARTPOLE, learner__optimizer={"type": "muon", **option}))
