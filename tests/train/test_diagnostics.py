from pathlib import Path

import pytest
import torch

import rlpipe
from rlpipe import RunError
from support import TINY_CARTPOLE, TINY_PONG, rows, settings, toy


def test_metrics_describe_what_the_network_receives_and_plugins_add_their_own():
    chain = [{"type": "clip_obs", "low": 0, "high": 2}, {"type": "clip_reward", "limit": 0.5}, "center_reward"]
    values = settings(TINY_CARTPOLE, env=toy("Scripted", reward=3) | {"num_envs": 4}, steps=64)
    (folder,) = rlpipe.run(settings(values, preprocessors=chain[:2]))  # it shows 0, 1, 2, 3
    (row,) = rows(folder / "metrics.csv")
    expected = {"obs_mean": 1.25, "obs_std": 0.8292, "obs_clipped": 0.25, "reward_scale": 0.5}
    assert {key: float(row[key]) for key in expected} == pytest.approx(expected, abs=1e-4)
    (folder,) = rlpipe.run(settings(values, preprocessors=chain), variant="centred")
    assert rows(folder / "metrics.csv")[0]["center_reward/mean"] == "0.5"


@pytest.mark.parametrize(
    ("chain", "warning"),
    [
        (["clip_reward"], "look unscaled"),
        (["scale_obs", "scale_obs"], "scaled twice. Only one of these stages should scale: scale_obs, scale_obs_2"),
        (["scale_obs", "standardize_obs"], None),
        (["scale_obs"], None),
        (["standardize_obs"], None),
    ],
)
def test_a_classic_mistake_is_warned_of_once(chain, warning, capsys):
    rlpipe.run(settings(TINY_PONG, preprocessors=chain, env__size=42, env__game="breakout"))
    warnings = capsys.readouterr().err.splitlines()
    assert [warning in line for line in warnings] == ([True] if warning else [])


def test_a_screen_that_stands_still_is_not_taken_for_one_scaled_twice(capsys):
    chain = [{"type": "standardize_obs", "dead_zone": 6}, "frame_difference"]
    (folder,) = rlpipe.run(settings(TINY_PONG, preprocessors=chain, env__size=42, env__game="crazy_climber"))
    assert float(rows(folder / "metrics.csv")[0]["obs_std"]) == 0
    assert not capsys.readouterr().err


def test_an_exception_names_the_plugin_and_shows_only_the_users_lines():
    Path("idea.py").write_text(
        "import rlpipe\n"
        "class Idea(rlpipe.Preprocessor):\n"
        "    def update_rew(self, reward, nonterminal, valid):\n"
        "        reward.view(7, 7)\n"
    )
    with pytest.raises(RunError) as caught:
        rlpipe.run(settings(TINY_CARTPOLE, preprocessors=["idea.py:Idea"]))
    message = str(caught.value)
    assert 'update_rew of the preprocessor "Idea" failed' in message and "reward.view(7, 7)" in message
    assert message.count("File ") == 1 and 'idea.py", line 4' in message


def poison(target, after):
    return {
        "preprocessors": [
            "symlog_obs",
            {"type": "support.plugins:Poison", "target": target, "after": after},
            "clip_obs",
        ]
    }


@pytest.mark.parametrize("every_steps", [64, 128])
@pytest.mark.parametrize(
    ("changes", "culprit"),
    [
        (poison("obs", 4), 'preprocess_obs of the preprocessor "Poison"'),
        (poison("reward", 4), 'preprocess_rew of the preprocessor "Poison"'),
        (
            {"env": toy("Scripted", fault="nan_obs", fault_at=30) | {"num_envs": 4}},
            'environment .* observation "state"',
        ),
        ({"env": toy("Scripted", fault="inf_reward", fault_at=30) | {"num_envs": 4}}, "environment .* reward"),
    ],
)
def test_a_non_finite_value_stops_the_run_names_its_source_and_reaches_no_checkpoint(changes, culprit, every_steps):
    with pytest.raises(RunError, match=culprit):
        rlpipe.run(settings(TINY_CARTPOLE, checkpoint={"every_steps": every_steps}, **changes))
    agent = rlpipe.load_agent("results")
    assert agent.step in (128, 192) and all(value.isfinite().all() for value in agent.learner.state_dict().values())
    assert agent.act(torch.zeros(1, *agent.spaces.observations["state"].shape))[0] in (0, 1)


def test_a_loss_that_overflows_is_blamed_on_the_learner():
    with pytest.raises(RunError, match=r'the learner "ppo" made the metric .* Lower learner\.lr'):
        rlpipe.run(settings(TINY_CARTPOLE, env=toy("Scripted", reward=1e30)))
    assert not list(Path().rglob("*.pt"))


def test_dropout_in_an_encoder_shows_as_a_ratio_error(capsys):
    Path("mine.py").write_text(
        "from torch import nn\nclass Dropping(nn.Sequential):\n"
        "    def __init__(self, shape): super().__init__(nn.Linear(shape[0], 64), nn.Dropout(0.9))\n"
    )
    rlpipe.run(settings(TINY_CARTPOLE, network={"encoder": "mine.py:Dropping"}))
    assert capsys.readouterr().err.count("ratio_error is") == 1


@pytest.mark.parametrize(("clip", "is_clipped"), [(1000, False), (0.5, True)])
def test_a_dead_zone_does_not_count_as_clipping(clip, is_clipped):
    stage = {"type": "standardize_obs", "dead_zone": 0.05, "clip": clip}
    (folder,) = rlpipe.run(settings(TINY_CARTPOLE, preprocessors=[stage], steps=64))
    assert (float(rows(folder / "metrics.csv")[0]["obs_clipped"]) > 0) == is_clipped
