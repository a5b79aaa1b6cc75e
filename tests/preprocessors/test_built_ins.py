import ast
import math

import pytest
import torch

import rlpipe
from rlpipe import plugins
from rlpipe.config import components
from rlpipe.config.validation import Component
from support import ROOT, TINY_PONG, TINY_Q, context, settings, trainer_for

BUILT_INS = sorted(path.stem for path in (ROOT / "preprocessors").glob("[a-z]*.py"))


def stage(name, shape=(1,), stack=1, **options):
    plugin = components.construct("preprocessor", Component(type=name, **options))
    plugin.setup(context(shape, stack=stack))
    return plugin


def apply(name, values, shape=None, stack=1, seen=None, **options):
    shape = shape or (len(values),)
    plugin = stage(name, shape, stack, **options)
    if seen:
        plugin.update_obs(torch.tensor(seen, dtype=torch.float32).view(-1, *shape))
    return plugin.preprocess_obs(torch.tensor(values, dtype=torch.float32).view(1, *shape)).flatten().tolist()


@pytest.mark.parametrize(
    ("name", "arguments", "values", "expected"),
    [
        ("scale_obs", {}, [0, 51, 255], [0, 0.2, 1]),
        ("scale_obs", {"signed": True}, [0, 255], [-1, 1]),
        ("standardize_obs", {"seen": [10, 30]}, [10], [-1]),
        ("standardize_obs", {"seen": [10, 30], "clip": 2}, [255], [2]),
        ("standardize_obs", {"seen": [8, 32], "shape": (1, 1, 1), "measure_range": False}, [10], [-10 / (12 + 8)]),
        ("standardize_obs", {"seen": [8, 32], "shape": (1, 1, 1)}, [10], [-10 / (12 + 8 * 24 / 255)]),
        ("standardize_obs", {"seen": [8, 32], "shape": (1, 1, 1), "epsilon": 3}, [10], [-10 / (12 + 3)]),
        ("standardize_obs", {"seen": [0, 2, 10, 30], "shape": (2, 2), "per": "channel"}, [0, 3, 0, 30], [-1, 2, -2, 1]),
        ("standardize_obs", {"seen": [0, 4], "per": "global"}, [2, 6], [0, 2]),
        ("subtract_background", {"seen": [10, 30]}, [10], [-10]),
        ("frame_difference", {"stack": 4}, [20, 10, 15, 40], [-10, 5, 25, 40]),
        ("frame_difference", {"stack": 2, "keep_last": False}, [1, 2, 3, 5, 7, 9], [4, 5, 6]),
        ("crop", {"shape": (1, 3, 3), "top": 1, "right": 1}, range(9), [3, 4, 6, 7]),
        ("resize", {"shape": (1, 2, 4), "size": [1, 2]}, range(8), [2.5, 4.5]),
        ("grayscale", {"shape": (6, 1, 1), "stack": 2}, [100, 0, 0, 0, 100, 100], [29.9, 70.1]),
        ("grayscale", {"shape": (3, 1, 1), "stack": 3}, [1, 2, 3], [1, 2, 3]),
        ("clip_obs", {"low": -1, "high": 2}, [-3, 0.5, 3], [-1, 0.5, 2]),
        ("symlog_obs", {}, [1 - math.e, 0, math.e**2 - 1], [-1, 0, 2]),
        ("affine_obs", {}, [3, -4], [3, -4]),
    ],
)
def test_known_values_of_observations(name, arguments, values, expected):
    assert apply(name, values, **arguments) == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize(
    ("name", "options", "rewards", "expected"),
    [
        ("clip_reward", {}, [-7, 0.5, 7], [-1, 0.5, 1]),
        ("clip_reward", {"sign": True, "limit": 2}, [-7, 0, 0.5], [-2, 0, 2]),
        ("center_reward", {}, [1, 2, 6], [-2, -1, 3]),
        ("scale_reward", {"by": "reward"}, [0, 4], [0, 2]),
        ("scale_reward", {}, [4, 6], [2, 3]),  # the returns are 4 and 8
        ("scale_reward", {"by": "reward", "clip": 3}, [1, 1], [3, 3]),
        ("squash_reward", {}, [1 - math.e, 0], [-1, 0]),
        ("squash_reward", {"function": "sqrt"}, [-3, 8], [-1, 2]),
    ],
)
def test_known_values_of_rewards(name, options, rewards, expected):
    plugin, reward = stage(name, **options), torch.tensor(rewards, dtype=torch.float32).unsqueeze(1)
    plugin.update_rew(reward, *torch.ones(2, *reward.shape, dtype=torch.bool))
    assert plugin.preprocess_rew(reward).flatten().tolist() == pytest.approx(expected, abs=1e-5)


def test_the_discounted_return_goes_on_across_rollouts_and_ends_with_the_episode():
    plugin = stage("scale_reward")
    for reward, nonterminal, valid in [(4, 1, 1), (6, 1, 1), (0, 0, 0), (3, 0, 1), (1, 1, 1)]:
        plugin.update_rew(torch.tensor([[float(reward)]]), *torch.tensor([[[nonterminal]], [[valid]]]).bool())
    assert plugin.moments.var == pytest.approx(torch.tensor([4.0, 8, 3, 1]).var(correction=0))


def test_affine_obs_applies_what_it_has_learnt():
    plugin = stage("affine_obs", (2, 1, 2), per="channel")
    plugin.load_state_dict({"gain": torch.tensor([2.0, 3]).view(2, 1, 1), "bias": torch.tensor([0.0, 1]).view(2, 1, 1)})
    assert plugin.preprocess_obs(torch.ones(1, 2, 1, 2)).flatten().tolist() == [2, 2, 4, 4]


@pytest.mark.parametrize("name", ["standardize_obs", "subtract_background", "scale_reward", "center_reward"])
def test_running_statistics_can_decay_or_freeze(name):
    moments = stage(name, half_life="1k", freeze_after=50).moments
    assert (moments.half_life, moments.freeze_after) == (1000, 50)


@pytest.mark.parametrize("name", BUILT_INS)
def test_every_built_in_plugin_passes_the_checks_without_a_warning(name):
    report = rlpipe.check_preprocessor(name, env={"game": "space_invaders", "size": 20, "color": True})
    assert report.count("\n  pass") == report.count("\n") >= 8


@pytest.mark.parametrize("learner", [TINY_PONG["learner"], TINY_Q])
def test_a_chain_of_every_plain_built_in_trains_under_both_learners(learner):
    chain = [name for name in BUILT_INS if plugins.find("preprocessor", name).__base__ is rlpipe.Preprocessor]
    chain.sort(key=lambda name: name in ("affine_obs", "clip_obs"))  # these two want scaled input
    with trainer_for(settings(TINY_PONG, env__color=True, preprocessors=chain, learner=learner)) as trainer:
        assert [trainer.update().metrics for _ in range(2)][-1]["grad_norm"] > 0
        assert trainer.chain.plugins[chain.index("affine_obs")].bias.abs().max() > 0


@pytest.mark.parametrize("name", [*BUILT_INS, "_networks"])
def test_a_built_in_uses_only_the_public_api(name):
    tree = ast.parse((ROOT / "preprocessors" / f"{name}.py").read_text())
    imports = [node for node in ast.walk(tree) if isinstance(node, ast.ImportFrom)]
    imports = [node for node in imports if node.module.split(".")[0] == "rlpipe"]
    assert {node.module for node in imports} == {"rlpipe"}
    assert {alias.name for node in imports for alias in node.names} <= set(rlpipe.__all__)
