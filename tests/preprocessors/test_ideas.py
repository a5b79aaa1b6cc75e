"""The built-in preprocessors that need memory or time, and those that perturb."""

from pathlib import Path

import numpy as np
import pytest
import torch
from scipy.ndimage import gaussian_filter

import rlpipe
from rlpipe_preprocessors.blur import Blur
from rlpipe_preprocessors.fading_blur import FadingBlur
from rlpipe_preprocessors.moving_background import MovingBackground
from rlpipe_preprocessors.recolor import Recolor
from rlpipe_preprocessors.trail import Trail
from rlpipe_preprocessors.whiten import Whiten
from support import TINY_CARTPOLE, TINY_FRAMES, cli, context, rows, settings, toy, trainer_for

IMAGES = torch.randint(256, (3, 1, 24, 30), generator=torch.Generator().manual_seed(0)).byte()


def set_up(plugin, shape=(1, 24, 30), **changes):
    plugin.setup(context(shape, **changes))
    return plugin


def test_blur_is_a_gaussian_and_keeps_a_plain_frame():
    expected = gaussian_filter(IMAGES.double().numpy(), (0, 0, 1.5, 1.5))
    assert np.abs(set_up(Blur(1.5)).filter(IMAGES).numpy() - expected)[..., 6:-6, 6:-6].max() < 0.55
    assert set_up(Blur(3)).filter(torch.full_like(IMAGES, 255)).unique().tolist() == [255]


def test_a_fading_blur_is_gone_once_its_share_of_training_has_passed():
    plugin = set_up(FadingBlur(2, until=0.5), clock=(clock := rlpipe.Clock(100)))
    for step, sigma in ((0, 2), (25, 1), (50, 0), (100, 0)):
        clock.set(step)
        assert torch.allclose(plugin.preprocess_obs(IMAGES.float()), set_up(Blur(sigma)).filter(IMAGES.float()))
    assert torch.equal(plugin.preprocess_obs(IMAGES.float()), IMAGES.float())


def test_a_trail_fades_behind_a_bright_object():
    plugin = set_up(Trail(0.5), (1, 1, 3))
    state = plugin.initial_state()[None]
    for frame in 200 * torch.eye(3, dtype=torch.uint8):
        shown, state = plugin.filter(frame.view(1, 1, 1, 3), state)
    assert shown.flatten().tolist() == [50, 100, 200]


def test_recolor_gives_each_shade_one_other_shade():
    recolored = set_up(Recolor(1)).filter(IMAGES)
    assert len(torch.stack([IMAGES, recolored]).flatten(1).unique(dim=1).T) == len(IMAGES.unique())
    assert (recolored != IMAGES).float().mean() > 0.9 and torch.equal(set_up(Recolor(0)).filter(IMAGES), IMAGES)


def test_a_moving_background_moves_and_leaves_the_objects_alone():
    frames = torch.full_like(IMAGES, 80)
    frames[..., 3:6, 4:9] = 200
    plugin = set_up(MovingBackground())
    first, state = plugin.filter(frames, torch.zeros(3))
    second, _ = plugin.filter(frames, state)
    assert (first[..., 3:6, 4:9] == 200).all() and (first != second).float().mean() > 0.5


def test_whitening_gives_the_warm_up_a_unit_covariance_and_then_stays():
    generator = torch.Generator().manual_seed(0)
    obs = torch.randn(4000, 4, generator=generator) @ torch.randn(4, 4, generator=generator) + 7
    plugin = set_up(Whiten(epsilon=1e-7), (4,))
    for batch in obs.split(1024):
        plugin.update_obs(batch)
    plugin.after_warmup()
    plugin.update_obs(3 * obs)
    white = plugin.preprocess_obs(obs)
    assert torch.allclose(white.T.cov(), torch.eye(4), atol=0.01) and white.mean(0).abs().max() < 0.001


def test_whitening_an_image_removes_the_correlation_of_neighbours():
    smooth = set_up(Blur(0.7)).filter(torch.randn(64, 1, 24, 30, generator=torch.Generator().manual_seed(0)))
    plugin = set_up(Whiten(patch=5, epsilon=1e-3))
    plugin.update_obs(smooth)
    plugin.after_warmup()

    def correlation(images):
        return torch.stack([images[..., 3:-4].flatten(), images[..., 4:-3].flatten()]).corrcoef()[0, 1].abs()

    assert correlation(smooth) > 0.5 and correlation(plugin.preprocess_obs(smooth)) < 0.1


@pytest.mark.parametrize("truncate", [False, True])
def test_delayed_rewards_come_late_and_none_is_lost_at_the_end_of_a_rollout_or_an_episode(truncate):
    env = toy("Scripted", lengths=[7], reward=4.0, truncate=truncate) | {"num_envs": 2}
    stages = ["clip_reward", {"type": "delay_reward", "steps": 3}]
    with trainer_for(settings(TINY_CARTPOLE, env=env, preprocessors=stages, learner__rollout=5)) as trainer:
        paid = torch.cat([trainer.chain.rewards(trainer.update().rollout.read(["reward"])) for _ in range(5)])
    assert paid[:24].T.tolist() == [[0, 0, 0, 1, 1, 1, 4, 0] * 3] * 2


def test_a_delay_behind_a_stage_that_keeps_rescaling_is_refused():
    with pytest.raises(rlpipe.InputError, match="Put it before scale_reward"):
        rlpipe.run(settings(TINY_CARTPOLE, preprocessors=["scale_reward", "delay_reward"]))


def test_a_condition_lists_strengths_and_the_report_draws_the_score_against_them():
    conditions = {
        "blurred": {"perturb": ["blur"], "strengths": {"sigma": [0.5, 2, 10]}},
        "waves": {
            "perturb": ["moving_background", "recolor", "cutout"],
            "strengths": {"perturb.1.strength": [0.25, 1]},
        },
    }
    (folder,) = rlpipe.run(settings(TINY_FRAMES, evaluation={"episodes": 2, "conditions": conditions}))
    stored = rlpipe.load_agent(folder).parts.config.evaluation.conditions
    assert [stored[f"blurred,sigma={sigma}"].perturb[0].options for sigma in (0.5, 10)] == [
        {"sigma": 0.5},
        {"sigma": 10},
    ]
    assert cli("eval", folder, "--condition", "blurred").stdout.count("condition blurred,sigma=") == 3
    assert cli("eval", folder).stderr == ""
    cli("report", "results", "--score", "eval", "-o", "report")
    played = list(dict.fromkeys(row["condition"] for row in rows(Path("report/robustness.csv"))))
    assert played[1:4] == ["blurred,sigma=0.5", "blurred,sigma=2", "blurred,sigma=10"] and len(played) == 6
    assert 'src="strengths.png"' in Path("report/index.html").read_text()


@pytest.mark.parametrize("strengths", [[1, 2], {"sigma": 1}, {"sigma": ["much"]}, {"sigma": [1], "other": [2]}])
def test_bad_strengths_are_refused_with_an_example(strengths):
    conditions = {"blurred": {"perturb": ["blur"], "strengths": strengths}}
    with pytest.raises(rlpipe.InputError, match="strengths has one option and its numbers"):
        rlpipe.run(settings(TINY_FRAMES, evaluation={"conditions": conditions}))
