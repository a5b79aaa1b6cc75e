from pathlib import Path

import pytest
import torch

import rlpipe
from rlpipe.preprocess.filter_state import StateLayout
from support import TINY_FRAMES, cli, outcome, settings

FILTERS = """
import torch, rlpipe

class AsDict(rlpipe.RecurrentFilter):
    def setup(self, context):
        self.shape = context.obs_shape
    def initial_state(self):
        return {"mean": torch.zeros(self.shape), "count": torch.tensor(0)}
    def filter(self, frames, state):
        count = state["count"] + 1
        mean = state["mean"] + (frames - state["mean"]) / count.view(-1, 1, 1, 1)
        return mean.to(torch.uint8), {"count": count, "mean": mean}

class AsTuple(AsDict):
    def initial_state(self):
        return torch.zeros(self.shape), torch.tensor(0)
    def filter(self, frames, state):
        frames, state = super().filter(frames, {"mean": state[0], "count": state[1]})
        return frames, (state["mean"], state["count"])

class AsTensor(AsDict):
    def initial_state(self):
        return torch.zeros(2, *self.shape)
    def filter(self, frames, state):
        frames, after = super().filter(frames, {"mean": state[:, 0], "count": state[:, 1, 0, 0, 0]})
        return frames, torch.stack([after["mean"], state[:, 1] + 1], dim=1)

class Forgetful(AsDict):
    def filter(self, frames, state):
        return frames, {"mean": state["mean"]}
"""


def with_filter(name, **changes):
    Path("filters.py").write_text(FILTERS)
    return settings(
        TINY_FRAMES, preprocessors=[f"filters.py:{name}", "..."], learner__lr_schedule="constant", **changes
    )


def test_packing_loses_no_value_of_any_dtype():
    state = (torch.tensor([[2**62 + 1], [-(2**62) - 3]]), {"b": torch.tensor([True, False]), "f": torch.rand(2, 2, 3)})
    layout = StateLayout((state[0][0], {name: value[0] for name, value in state[1].items()}))
    torch.testing.assert_close(layout.unpack(layout.pack(state)), state, rtol=0, atol=0)


@pytest.mark.parametrize("name", ["AsDict", "AsTuple"])
def test_a_state_in_parts_trains_and_resumes_as_one_tensor_does(name):
    (expected,) = rlpipe.run(with_filter("AsTensor"), out="tensor", quiet=True)
    rlpipe.run(with_filter(name, steps=64), quiet=True)
    (resumed,) = rlpipe.run(with_filter(name), quiet=True)
    assert outcome(resumed)["learner"] == outcome(expected)["learner"]
    assert cli("plugins", "check", f"filters.py:{name}", "--set=env.size=20").exit_code == 0


@pytest.mark.slow
@pytest.mark.parametrize("file", ["agent.pt2", "agent.onnx"])
def test_a_state_in_parts_exports(file):
    (folder,) = rlpipe.run(with_filter("AsDict"), quiet=True)
    assert "It did what the agent does" in cli("export", folder, "-o", file).stdout


def test_a_state_that_loses_a_part_is_refused():
    with pytest.raises(
        rlpipe.InputError, match=r"returned a state of \{mean: .*not of \{count: torch.int64 \[2\], mean"
    ):
        rlpipe.run(with_filter("Forgetful"))
