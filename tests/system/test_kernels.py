import pytest
import torch
from torch import nn

from rlpipe.system.kernels import Convolution, Dense


def assert_same_as(plain, layer, inputs):
    inputs.requires_grad_()
    outputs = layer(inputs), plain.forward(layer, inputs)
    torch.testing.assert_close(*outputs)
    gradients = [torch.autograd.grad(output.sin().mean(), [inputs, *layer.parameters()]) for output in outputs]
    torch.testing.assert_close(*gradients, atol=1e-7, rtol=1e-4)


@pytest.fixture(autouse=True)
def seeded():
    with torch.random.fork_rng():
        torch.manual_seed(0)
        yield


@pytest.mark.parametrize(
    ("rows", "inputs", "outputs"), [(1, 1, 1), (1, 7, 5), (9, 7, 1), (8, 512, 256), (128, 512, 64)]
)
def test_dense_is_torchs_linear_layer_also_on_amd(rows, inputs, outputs, monkeypatch):
    monkeypatch.setattr("rlpipe.system.kernels._AMD", True)
    assert_same_as(nn.Linear, Dense(inputs, outputs), torch.randn(inputs, rows).T)


@pytest.mark.parametrize("layout", [torch.channels_last, torch.contiguous_format])
@pytest.mark.parametrize(
    ("size", "kernel", "stride"),
    [((20, 20), (4, 4), 2), ((9, 12), (3, 8), 4), ((20, 9), (4, 4), 2), ((8, 8), (3, 3), 2)],
)
def test_convolution_is_torchs_convolution(size, kernel, stride, layout):
    layer = Convolution(3, 5, kernel, stride).to(memory_format=layout)
    assert_same_as(nn.Conv2d, layer, torch.randn(4, 3, *size).contiguous(memory_format=layout))
