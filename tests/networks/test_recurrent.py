import pytest
import torch
from torch import nn

from rlpipe.config.schema import MemoryConfig
from rlpipe.networks.recurrent import Memory

T, B, F, H = 6, 3, 4, 5


def case(kind, steps=T, resets=0.3):
    with torch.random.fork_rng():
        torch.manual_seed(0)
        memory = Memory(F, MemoryConfig(type=kind, size=H, layers=2))
        for parameter in memory.parameters():
            nn.init.normal_(parameter, std=0.5)
        return memory, torch.randn(steps, B, F), torch.randn(B, memory.state_size), torch.rand(steps, B) < resets


@pytest.mark.parametrize(("kind", "cell"), [("lstm", torch.lstm_cell), ("gru", torch.gru_cell)])
@pytest.mark.parametrize(("steps", "resets"), [(T, 0.3), (40, 0.04), (8, 0)], ids=["often", "seldom", "never"])
def test_outputs_and_gradients_match_torchs_cells_run_step_by_step(kind, cell, steps, resets):
    memory, inputs, state, first = case(kind, steps, resets)
    first[0, 0] = resets > 0
    assert first[1:].any() == (resets > 0)
    lanes = []
    for lane in range(B):
        states, outputs = list(state[lane : lane + 1].chunk(2, dim=1)), []
        for t in range(steps):
            value = inputs[t, lane : lane + 1]
            for depth, layer in enumerate(memory.layers):
                before = states[depth] * (not first[t, lane])
                weights = layer.from_input.weight, layer.from_state.weight, layer.from_input.bias, layer.from_state.bias
                after = cell(value, before.chunk(2, dim=1) if kind == "lstm" else before, *weights)
                states[depth] = torch.cat(after, dim=1) if kind == "lstm" else after
                value = states[depth][:, :H]
            outputs.append(value)
        lanes.append((torch.stack(outputs), torch.cat(states, dim=1)))
    expected = torch.cat([outputs for outputs, _ in lanes], dim=1), torch.cat([last for _, last in lanes])
    found = memory(inputs, state, first)
    torch.testing.assert_close(found, expected)
    gradients = [
        torch.autograd.grad(outputs.sin().sum(), list(memory.parameters())) for outputs, _ in (found, expected)
    ]
    torch.testing.assert_close(*gradients)


@pytest.mark.parametrize("kind", ["lstm", "gru"])
def test_memory_does_not_cross_a_reset(kind):
    memory, inputs, state, _ = case(kind)
    first = (torch.arange(T) == 3).unsqueeze(1).expand(T, B)
    changed = torch.cat([inputs[:2] + 9, inputs[2:]])
    before, after = memory(inputs, state, first)[0], memory(changed, -state, first)[0]
    assert torch.equal(before[3:], after[3:]) and not torch.equal(before[2], after[2])
