import pytest
import scipy.fft
import torch

from rlpipe.networks.encoders import PooledCNN


@pytest.mark.parametrize(("frequency", "terms"), [(0, [(0, 0)]), (2, [(0, 0), (0, 1), (0, 2), (1, 0), (1, 1), (2, 0)])])
def test_pooled_cnn_keeps_the_lowest_terms_of_the_cosine_transform(frequency, terms):
    layers, images = PooledCNN((4, 42, 60), frequency=frequency).layers.requires_grad_(False), torch.randn(2, 4, 42, 60)
    transform = torch.from_numpy(scipy.fft.dctn(layers[:-1](images).numpy(), axes=(2, 3), norm="ortho"))
    torch.testing.assert_close(layers(images)[..., 0], torch.stack([transform[..., y, x] for y, x in terms], 2))


def test_pooled_cnn_finds_as_much_of_an_object_wherever_it_is():
    layers, image = PooledCNN((1, 64, 64)).layers, torch.zeros(1, 1, 64, 64)
    assert not layers(image).any()
    image[..., 20:24, 20:24] = torch.randn(4, 4)
    here, there = layers(image), layers(image.roll((8, 16), (2, 3)))
    torch.testing.assert_close(here[:, :, 0], there[:, :, 0])
    assert not torch.allclose(here[:, :, 1], there[:, :, 1])
