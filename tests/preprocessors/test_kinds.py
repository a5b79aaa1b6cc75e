"""The built-ins of the special kinds, each against its definition."""

import functools
import math
from collections import Counter

import numpy as np
import pytest
import scipy.ndimage
import torch
from torch.nn.functional import pad

import rlpipe
from rlpipe import plugins
from rlpipe.envs.interface import Actions
from support import TINY_CARTPOLE, TINY_FRAMES, context, envs, pay_bonuses, settings, toy, trainer_for


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


def stage(name, shape, lanes=1, stack=1, actions=Actions(1, (2,)), **options):  # noqa: B008
    plugin = plugins.find("preprocessor", name)(**options)
    plugin.setup(context(shape, lanes, stack=stack, actions=actions))
    return plugin


def reaching(states, valid=None, first=None, obs=None, action=None):
    """Transitions into `states` [T, N, ...]."""
    states = torch.as_tensor(states)
    yes = torch.ones(states.shape[:2], dtype=torch.bool)
    valid, first = (
        default if mask is None else torch.tensor(mask).bool() for mask, default in ((valid, yes), (first, ~yes))
    )
    raw = {"state": states}
    return rlpipe.Transitions(
        obs, states.float(), raw, raw, action, 0 * yes.float(), first, valid, valid, ~yes, ~yes, 0 * yes.float()
    )


def test_a_shift_is_a_crop_of_the_padded_stack_and_every_offset_occurs():
    stack = torch.rand(1, 2, 9, 10)
    padded = pad(stack, (4, 4, 4, 4), mode="replicate")[0]
    crops = {padded[:, y : y + 9, x : x + 10].numpy().tobytes() for y in range(9) for x in range(9)}
    shifted = stage("random_shift", (2, 9, 10)).augment(stack.expand(10_000, -1, -1, -1))
    counts = Counter(each.numpy().tobytes() for each in shifted)
    assert counts.keys() == crops and len(crops) == 81 and min(counts.values()) > 80


def test_intensity_is_one_clipped_normal_factor_for_each_observation():
    factors = stage("random_intensity", (2, 3, 3)).augment(torch.full((10_000, 2, 3, 3), 2.0)).flatten(1) / 2
    assert (factors == factors[:, :1]).all() and factors.std() == pytest.approx(0.05 * 0.959, rel=0.03)
    assert (factors.min().item(), factors.max().item()) == pytest.approx((0.9, 1.1))


def test_cutout_fills_one_square_whose_centre_can_be_anywhere():
    cut = stage("cutout", (2, 12, 13), fill=7).augment(torch.ones(3000, 2, 12, 13))
    squares = set()
    for y, x in np.ndindex(12, 13):
        square = np.ones((2, 12, 13), np.float32)
        square[:, max(y - 1, 0) : y + 2, max(x - 1, 0) : x + 2] = 7
        squares.add(square.tobytes())
    assert {each.numpy().tobytes() for each in cut} == squares


def test_noise_is_independent_with_the_given_deviation():
    noise = stage("gaussian_noise", (2, 2, 2), std=10).augment(torch.full((20_000, 2, 2, 2), 5.0)).flatten(1) - 5
    torch.testing.assert_close(noise.T @ noise / len(noise), 100 * torch.eye(8), atol=4, rtol=0)


def test_noise_stays_out_of_the_statistics():
    found = []
    for first in ([], [{"type": "gaussian_noise", "std": 50}]):
        chain = [*first, {"type": "standardize_obs", "per": "global"}]
        with trainer_for(settings(TINY_FRAMES, preprocessors=chain)) as trainer:
            trainer.update()
        found.append(trainer.chain.plugins[-1].moments.state_dict())
    torch.testing.assert_close(*found, rtol=0, atol=0)


def test_edges_are_sobels():
    frames = torch.randint(256, (2, 3, 6, 7), dtype=torch.uint8)
    planes = frames.flatten(0, 1).double().numpy()
    sizes = [np.hypot(*(scipy.ndimage.sobel(plane, axis, mode="nearest") for axis in (0, 1))) / 4 for plane in planes]
    found = stage("edges", (3, 6, 7)).filter(frames)
    assert found.dtype == torch.uint8 and np.abs(found.flatten(0, 1).numpy() - np.minimum(sizes, 255)).max() < 0.501


def test_counts_go_on_across_calls_and_leave_out_invalid_rows():
    plugin = stage("count_bonus", (1,), weight=1)
    first = plugin.bonus(reaching([[[1]], [[1]], [[2]]]))
    second = plugin.bonus(reaching([[[1]], [[1]]], valid=[[0], [1]]))
    assert [*first.flatten().tolist(), second[1].item()] == pytest.approx([1, 2**-0.5, 1, 3**-0.5])


def test_counts_tell_frames_apart_by_one_pixel_and_ignore_older_ones():
    frames = torch.eye(400, dtype=torch.uint8).view(400, 1, 20, 20)
    plugin = stage("count_bonus", (2, 20, 20), stack=2, coarse=False)
    buckets = plugin.bucket(torch.cat([frames.flip(0), frames], dim=1))
    assert len(buckets.unique()) >= 398 and buckets.equal(plugin.bucket(torch.cat([frames, frames], dim=1)))
    assert len(stage("count_bonus", (1, 20, 20), size=2, resolution=0.01).bucket(frames).unique()) == 4


def test_moving_statistics_do_not_change_a_states_hash():
    counts = []
    for chain in (["count_bonus"], ["standardize_obs", "count_bonus"]):
        with trainer_for(settings(TINY_CARTPOLE, env=toy("Scripted"), preprocessors=chain)) as trainer:
            for _ in range(2):
                trainer.update()
        counts.append(trainer.chain.plugins[-1].counts)
    assert counts[0].equal(counts[1]) and counts[0][counts[0] > 0].tolist() == [64] * 3


def test_rnd_is_scaled_by_sums_along_time_that_no_reset_ends():
    plugin = stage("rnd", (1,), lanes=2)
    plugin.error = lambda obs: obs[:, 0]
    bonus = plugin.bonus(reaching([[[1], [0]], [[9], [9]], [[1], [0]]], valid=[[1, 1], [0, 0], [1, 1]]))
    assert plugin.carry.tolist() == [1.5, 0]
    assert bonus[0].tolist() == pytest.approx([1 / np.std([1, 1.5, 0, 0]), 0])


def test_rnd_reads_the_newest_frame_standardised_and_clipped():
    plugin = stage("rnd", (2, 1, 2), stack=2)
    plugin.update_obs(torch.tensor([[9.0, 9, 0, 0], [5, 5, 2, 4]]).view(2, 2, 1, 2))
    inputs = torch.tensor([2.0, 5]).view(1, 1, 1, 2)
    expected = (plugin.predictor(inputs) - plugin.target(inputs)).square().mean()
    assert plugin.error(torch.tensor([7.0, 7, 3, 99]).view(1, 2, 1, 2)).item() == pytest.approx(expected.item(), 1e-4)


def test_e3b_forgets_at_an_episodes_start():
    plugin = stage("e3b", (2,), features=2, weight=1, normalize=False)
    plugin.embed = lambda obs: obs
    bonus = plugin.bonus(reaching([[[1, 0]]] * 4, valid=[[1], [1], [0], [1]], first=[[1], [0], [0], [1]]))
    assert bonus[[0, 1, 3], 0].tolist() == pytest.approx([10, 1 / 1.1, 10], 1e-5)


@torch.no_grad()
def test_e3b_is_the_quadratic_form_of_the_inverse():
    plugin, states = stage("e3b", (5,), features=4, weight=1, normalize=False), torch.randn(30, 1, 5)
    features = plugin.embed(states[:, 0]).double()
    expected = [f @ (0.1 * torch.eye(4) + features[:t].T @ features[:t]).inverse() @ f for t, f in enumerate(features)]
    found = torch.cat([plugin.bonus(reaching(part)) for part in states.split(7)])
    assert found.flatten().tolist() == pytest.approx([float(each) for each in expected], 1e-3)


@pytest.mark.parametrize("actions", [Actions(2, (2, 3)), Actions(2)])
def test_e3b_learns_to_tell_the_action(actions):
    plugin, obs = stage("e3b", (2,), actions=actions, lr=3e-3), torch.zeros(64, 2)
    action = torch.randint(2, (64, 2)) if actions.classes else torch.rand(64, 2)
    given, optimizer, losses = reaching(obs + action, obs=obs, action=action), plugin.optimizer(), []
    for _ in range(40):
        optimizer.zero_grad()
        losses.append(plugin.loss(given).mean())
        losses[-1].backward()
        optimizer.step()
    assert losses[-1] < 0.1 * losses[0]


def test_re3_never_takes_a_state_for_its_own_neighbour_and_forgets_old_ones():
    plugin = stage("re3", (1,), weight=1, features=1, memory=5, normalize=False)
    plugin.embed = lambda obs: obs
    bonus = plugin.bonus(reaching([[[0]], [[1]], [[2]], [[3]], [[7]]], valid=[[1], [1], [0], [1], [1]]))
    assert bonus[[0, 1, 3, 4], 0].tolist() == pytest.approx([math.log1p(distance) for distance in (7, 6, 4, 7)])
    bonus = plugin.bonus(reaching([[[0]], [[0]]]))  # the first 0 has gone, which leaves 0, 1, 3 and 7 as neighbours
    assert bonus.flatten().tolist() == pytest.approx([math.log1p(3)] * 2)


@pytest.mark.parametrize("shape", [(3,), (2, 17, 20)])
def test_the_autoencoder_learns_to_reconstruct(shape):
    plugin, obs = stage("autoencoder", shape, features=8, lr=3e-3), 255 * torch.rand(4, *shape)
    plugin.update_obs(obs)
    optimizer = plugin.optimizer()
    for _ in range(60):
        optimizer.zero_grad()
        plugin.loss(reaching(obs, obs=obs)).mean().backward()
        optimizer.step()
    standardised = (obs - obs.mean(0)) / obs.std(0, correction=0)
    assert (plugin.decoder(plugin.preprocess_obs(obs)) - standardised).square().mean() < 0.5  # 1 is the mean's error


@functools.cache
def furthest_cell(bonus, seed):
    envs.Corridor.furthest = 0
    learner = {"rollout": 16, "minibatch": 128, "epochs": 2, "lr": 3e-3, "clip": 0.2, "gamma": 0.9}
    values = {"seed": seed, "env": toy("Corridor") | {"num_envs": 16}, "warmup_steps": 256, "learner": learner}
    with trainer_for(values | {"preprocessors": [{"type": bonus, "weight": 1}] if bonus else []}) as trainer:
        for _ in range(12):
            trainer.update()
    return envs.Corridor.furthest


@pytest.mark.parametrize("bonus", ["count_bonus", "rnd", "e3b", "re3"])
@pytest.mark.slow
def test_each_bonus_explores_a_corridor_further_than_plain_ppo(bonus):
    assert min(furthest_cell(bonus, seed) for seed in (1, 2)) > max(furthest_cell(None, seed) for seed in (1, 2)) + 3


@pytest.mark.parametrize(("reward", "cost"), [(0, 0), (-1, 0), (0.04, 0.2), (1, 0.5)])
def test_an_adaptive_life_penalty_costs_what_some_steps_earn_within_its_limits(reward, cost):
    penalty = {"type": "adaptive_life_penalty", "steps": 10, "limit": 0.5}
    env = {"game": "breakout", "num_envs": 1, "size": 8}
    with trainer_for(settings(TINY_FRAMES, env=env, preprocessors=[penalty], learner={"rollout": 100})) as trainer:
        rewards = torch.tensor([[reward], [0.0], [100.0]])  # the last is of a reset, and so is not real
        valid = torch.tensor([[True], [True], [False]])
        (stage,) = trainer.chain.plugins
        stage.update_rew(rewards, valid, valid)
        rollout = trainer.collector.collect(torch.Generator().manual_seed(0))
        pay_bonuses(trainer, rollout)
        rows = rollout.read(["reward", "life_lost"])
        paid = trainer.chain.rewards(rows) - rows["reward"]
    assert rows["life_lost"].any()
    torch.testing.assert_close(paid, -cost * rows["life_lost"].float())


@pytest.mark.parametrize(("lives", "max_frames"), [(True, 108_000), (False, 108_000), (True, 40)])
def test_life_penalty_is_paid_for_each_life_and_not_at_a_time_limit_or_a_reset(lives, max_frames):
    env = {"game": "breakout", "num_envs": 1, "size": 8, "terminal_on_life_loss": lives, "max_frames": max_frames}
    values = settings(TINY_FRAMES, env=env, preprocessors=[{"type": "life_penalty", "weight": 0.5}])
    with trainer_for(settings(values, learner={"rollout": 400})) as trainer:
        pay_bonuses(trainer, rollout := trainer.collector.collect(torch.Generator().manual_seed(0)))
        rows = rollout.read(["reward", "terminated", "truncated"])
        penalty = (trainer.chain.rewards(rows) - rows["reward"]).flatten()
    end = int((rows["terminated"] | rows["truncated"]).nonzero()[0, 0])
    expected = [] if max_frames == 40 else [-0.5] * 5
    assert [value for value in penalty[: end + 2].tolist() if value] == expected
