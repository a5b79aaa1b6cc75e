import pytest
import torch
from torch.distributions import Categorical, Normal

from rlpipe.learners.losses import compress, expand
from rlpipe.networks.encoders import NatureCNN
from rlpipe.networks.heads import CategoricalHead, GaussianHead, QHead, ValueHead


def features(*shape):
    return torch.randn(*shape, generator=torch.Generator().manual_seed(0))


def test_choices_of_unequal_size_are_sampled_and_scored_as_torch_does():
    head = CategoricalHead(1, (2, 3))
    head.logits.bias.data = torch.tensor([0.0, 1, 50, 1, 0, -1])
    policy = head(torch.zeros(20_000, 1))
    actions = policy.pick(head.noise(20_000, torch.Generator().manual_seed(0)))
    parts = Categorical(logits=torch.tensor([0.0, 1])), Categorical(logits=torch.tensor([1.0, 0, -1]))
    for part, column in zip(parts, actions.T, strict=True):
        torch.testing.assert_close(column.bincount() / 20_000, part.probs, atol=0.015, rtol=0)
    torch.testing.assert_close(policy.log_prob(actions), sum(map(Categorical.log_prob, parts, actions.T)))
    torch.testing.assert_close(policy.entropy()[0], sum(part.entropy() for part in parts))
    assert policy.pick(None)[0].tolist() == [1, 0]


def test_the_gaussian_is_scored_as_torch_does():
    head = GaussianHead(3, 2)
    head.log_std.data = torch.tensor([0.5, -1])
    policy, action = head(features(4, 3)), features(4, 2)
    reference = Normal(policy.mean, policy.log_std.exp())
    torch.testing.assert_close(policy.log_prob(action), reference.log_prob(action).sum(-1))
    torch.testing.assert_close(policy.entropy(), reference.entropy().sum(-1))


def test_non_finite_logits_never_become_an_action():
    assert CategoricalHead(1, (3,))(torch.tensor([[torch.nan], [0]])).pick(None).flatten().tolist() == [-1, 0]


def test_popart_follows_the_targets_and_preserves_every_output():
    head, inputs = ValueHead(3), features(5, 3)
    before = head(inputs)
    head.rescale(torch.tensor([80.0, 120, 1e9]), torch.tensor([True, True, False]))
    assert (head.targets.mean, head.scale) == (100, 20)
    torch.testing.assert_close(head(inputs), before, atol=1e-4, rtol=0)


def test_dueling_values_average_to_the_state_value():
    head, inputs = QHead(3, 4, dueling=True), features(5, 3)
    torch.testing.assert_close(head(inputs, -inputs).mean(-1), head.value(-inputs).squeeze(-1))


def test_value_rescaling_has_its_known_values_and_an_exact_inverse():
    assert compress(torch.tensor([-3.0, 0, 8])).tolist() == pytest.approx([-1.003, 0, 2.008])
    values = torch.tensor([-1e5, -1, 1e-4, 0, 37])
    torch.testing.assert_close(expand(compress(values)), values, rtol=1e-5, atol=0)


def test_the_nature_cnn_has_the_published_size_and_orthogonal_weights():
    encoder = NatureCNN((4, 84, 84))
    assert sum(parameter.numel() for parameter in encoder.parameters()) == 1_684_128
    weight = encoder.layers[0].weight.flatten(1)
    torch.testing.assert_close(weight @ weight.T, 2 * torch.eye(32), atol=1e-4, rtol=0)
