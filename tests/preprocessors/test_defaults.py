"""Under its default options, each built-in stage does what its name says on real games."""

from pathlib import Path

import pytest
import torch

import rlpipe
from support import TINY_CARTPOLE, TINY_FRAMES, pay_bonuses, rows, settings, trainer_for

PLUGINS = """\
import rlpipe

class Times(rlpipe.Preprocessor):
    def __init__(self, factor: float):
        super().__init__()
        self.factor = factor
    def preprocess_obs(self, obs):
        return obs * self.factor

class Bright(rlpipe.FrameFilter):
    def __init__(self, shade: int):
        super().__init__()
        self.shade = shade
    def filter(self, frames):
        return (frames > 100).byte() * self.shade
"""
PONG = {"env": {"game": "pong", "num_envs": 1, "size": 42}, "warmup_steps": 128, "network": {"encoder": "mlp"}}


def network_input(**changes):
    Path("mine.py").write_text(PLUGINS)
    with trainer_for(PONG | {"learner": {"rollout": 32}} | changes) as trainer:
        rollout = trainer.collector.collect(torch.Generator().manual_seed(0), at_random=True)
        return trainer.chain.preprocess_obs(rollout.rows(torch.arange(32), trainer.chain.keys))["obs/pixels"]


@pytest.mark.parametrize(
    ("preset", "chain"), [("standard", ["standardize_obs"]), ("sprint", [...]), ("sprint2", [...])]
)
def test_a_constant_factor_before_standardize_obs_changes_nothing(preset, chain):
    plain = network_input(extends=preset, preprocessors=chain)
    assert plain.std() > 0.1
    for before in ("scale_obs", {"type": "mine.py:Times", "factor": 1000}):
        scaled = network_input(extends=preset, preprocessors=[before, *chain])
        torch.testing.assert_close(scaled, plain, rtol=1e-3, atol=1e-3)


def test_a_mask_of_ones_is_standardised_as_one_of_255():
    masks = ([{"type": "mine.py:Bright", "shade": shade}, ...] for shade in (1, 255))
    ones, bright = (network_input(extends="sprint", preprocessors=chain) for chain in masks)
    torch.testing.assert_close(ones, bright, rtol=1e-3, atol=1e-3)


def test_an_epsilon_is_in_the_inputs_units():
    standardize = {"type": "standardize_obs", "epsilon": 8}
    assert network_input(preprocessors=[standardize]).equal(network_input(preprocessors=["standardize_obs"]))
    assert network_input(preprocessors=["scale_obs", standardize]).std() < 0.01


def test_an_episodes_end_costs_nothing_where_no_life_is_lost():
    (folder,) = rlpipe.run(settings(TINY_CARTPOLE, preprocessors=["life_penalty"]))
    assert rows(folder / "episodes.csv") and {row["life_penalty/bonus"] for row in rows(folder / "metrics.csv")} == {
        "0"
    }


def paid(stage, env, steps):
    values = settings(TINY_FRAMES, env=env | {"num_envs": 1}, preprocessors=[stage], learner={"rollout": steps})
    with trainer_for(settings(values, network={"encoder": "mlp"})) as trainer:
        rollout = trainer.collector.collect(torch.Generator().manual_seed(0), at_random=True)
        pay_bonuses(trainer, rollout)
        read = rollout.read(["reward", "terminated", "valid"])
        return (
            read[trainer.chain.bonuses[0].bonus_field].flatten(),
            read["terminated"].flatten(),
            read["valid"].flatten(),
        )


@pytest.mark.parametrize(
    ("env", "lives"),
    [
        ({"game": "pong", "size": 8}, 0),
        ({"game": "bank_heist", "size": 8}, 5),
        ({"game": "breakout", "size": 8, "observe": ["ram"]}, 5),
        ({"id": "ALE/Breakout-v5", "kwargs": {"obs_type": "ram"}}, 5),
    ],
)
def test_a_whole_game_costs_its_lives(env, lives):
    penalty, over, _ = paid("life_penalty", env, 1200)
    assert -penalty[: int(over.nonzero()[0]) + 1].sum() == lives


def test_counts_are_of_coarse_pictures_so_that_the_bonus_varies():
    frostbite = {"game": "frostbite", "size": 42}
    (coarse, _, _), (exact, _, _) = (
        paid({"type": "count_bonus", "coarse": each}, frostbite, 2000) for each in (True, False)
    )
    assert coarse.std() / coarse.mean() > 1.5 * exact.std() / exact.mean() and coarse.mean() < 0.7 * exact.mean()


@pytest.mark.parametrize("name", ["re3", "e3b"])
def test_a_bonus_is_divided_by_its_running_deviation(name):
    plain, _, valid = paid({"type": name, "normalize": False, "weight": 1}, {"id": "CartPole-v1"}, 200)
    normalized, _, _ = paid({"type": name, "weight": 1}, {"id": "CartPole-v1"}, 200)
    torch.testing.assert_close(normalized, plain / plain[valid].std(correction=0))


def test_a_dead_zone_silences_what_is_near_the_mean_and_shrinks_the_rest():
    standardize = {"type": "standardize_obs", "clip": None, "dead_zone": 6}
    with trainer_for(PONG | {"preprocessors": [standardize]}) as trainer:
        stage = trainer.chain.stages[0].plugin
        offsets = torch.tensor([-10.0, -6, -1, 0, 5, 20]).view(-1, 1, 1, 1)
        shrunk = stage.preprocess_obs(stage.moments.mean + offsets) * (stage.moments.std + 8)
    expected = torch.tensor([-4.0, 0, 0, 0, 0, 14]).view(-1, 1, 1, 1)
    torch.testing.assert_close(shrunk, expected.expand_as(shrunk), rtol=0, atol=1e-4)


def test_a_dead_zone_follows_the_inputs_range():
    standardize = {"type": "standardize_obs", "dead_zone": 6}
    plain, scaled = network_input(preprocessors=[standardize]), network_input(preprocessors=["scale_obs", standardize])
    assert not plain.equal(network_input(preprocessors=["standardize_obs"]))
    torch.testing.assert_close(scaled, plain, rtol=1e-3, atol=1e-3)


COUNTS_PIXELS = """
from rlpipe_preprocessors.life_penalty import LifePenalty


class CountsPixels(LifePenalty):
    def bonus(self, transitions):
        return super().bonus(transitions) + transitions.obs[0, 0].numel() + transitions.next_obs[0, 0].numel()
"""


def test_a_subclass_of_a_built_in_penalty_gets_its_observations():
    Path("mine.py").write_text(COUNTS_PIXELS)
    with trainer_for(PONG | {"preprocessors": ["mine.py:CountsPixels"], "learner": {"rollout": 32}}) as trainer:
        rollout = trainer.collector.collect(torch.Generator().manual_seed(0), at_random=True)
        pay_bonuses(trainer, rollout)
        assert (trainer.chain.paid["reward/CountsPixels"] == 2 * 4 * 42 * 42).all()
