import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

import rlpipe
from support import TINY_CARTPOLE, TINY_FRAMES, TINY_Q, cli, settings, toy

STRANGER = """
import json, sys, numpy, onnxruntime
session, state, found = onnxruntime.InferenceSession("agent.onnx"), numpy.zeros((5, 8), "f"), []
for time, obs in enumerate(numpy.load("obs.npy")):
    action, state = session.run(None, {"obs": obs, "state": state, "first": numpy.arange(5) == time})
    found.append([action.tolist(), state.tolist()])
assert not {"rlpipe", "torch"} & sys.modules.keys()
print(json.dumps(found))
"""


@pytest.mark.slow
def test_onnx_holds_the_filter_the_statistics_and_the_memory():
    network = TINY_FRAMES["network"] | {"memory": {"type": "lstm", "size": 4}}
    (folder,) = rlpipe.run(
        settings(TINY_FRAMES, steps=32, preprocessors=["edges", "standardize_obs", "random_shift"], network=network)
    )
    assert (
        "obs uint8 [N, 2, 20, 24], state float32 [N, 8], first bool [N]"
        in cli("export", folder, "-o", "agent.onnx").stdout
    )
    np.save("obs.npy", frames := np.random.default_rng(0).integers(256, size=(3, 5, 2, 20, 24), dtype=np.uint8))
    found = json.loads(subprocess.run([sys.executable, "-c", STRANGER], capture_output=True, check=True).stdout)
    agent, state = rlpipe.load_agent(folder), None
    for time, (actions, after) in enumerate(found):
        expected, state = agent.act(frames[time], state, first=np.arange(5) == time, greedy=True)
        assert actions == expected.tolist() and np.allclose(after, state, atol=1e-5)


@pytest.mark.parametrize(
    ("changes", "obs"),
    [
        ({"learner": TINY_Q}, torch.randn(7, 4)),
        (
            {"env": toy("Spaces", action="box") | {"num_envs": 4, "previous_reward": True}},
            {"state": torch.randn(7, 3).double(), "previous_reward": torch.randn(7, 1)},
        ),
    ],
)
def test_pt2_gives_the_environments_own_actions(changes, obs):
    (folder,) = rlpipe.run(settings(TINY_CARTPOLE, steps=64, **changes))
    assert cli("export", folder, "-o", "agent.pt2").exit_code == 0
    expected, _ = rlpipe.load_agent(folder).act(obs, greedy=True)
    torch.testing.assert_close(torch.export.load("agent.pt2").module()(obs), torch.as_tensor(expected))


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("obs if obs.max() > 9 else -obs", 'preprocess_obs of the preprocessor "Odd"'),
        ("obs - obs.mean(0)", "differs from the agent"),
    ],
)
def test_what_does_not_export_faithfully_is_not_written(body, message, monkeypatch):
    monkeypatch.setattr("rlpipe.checks.preflight.Preflight.check", lambda *arguments: [])  # as a release trained it
    Path("odd.py").write_text(
        f"import rlpipe\nclass Odd(rlpipe.Preprocessor):\n    def preprocess_obs(self, obs): return {body}\n"
    )
    (folder,) = rlpipe.run(settings(TINY_CARTPOLE, steps=64, preprocessors=["odd.py:Odd"]))
    assert message in cli("export", folder, "-o", "agent.pt2").stderr and not Path("agent.pt2").exists()
