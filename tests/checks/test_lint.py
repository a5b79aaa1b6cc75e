"""A run says so when an idea would silently do nothing, and only then."""

from pathlib import Path

import pytest

import rlpipe
from support import TINY_FRAMES, cli, settings, toy

NESTED = toy("Spaces", observation="nested") | {"num_envs": 2}


def dry_run(values):
    Path("exp.yaml").write_text(str(values).replace("Ellipsis", "..."))
    result = cli("run", "exp.yaml", "--dry-run")
    assert result.exit_code == 0, result.stderr
    return result


@pytest.mark.parametrize(
    ("changes", "warning"),
    [
        ({"preprocessors": ["clip_reward", "squash_reward"]}, "squash_reward comes after clip_reward, so it sees only"),
        ({"network": {"encoder": "support.plugins:ScalesAgain"}}, 'the encoder "ScalesAgain" divides its input by 255'),
        ({"preprocessors": ["support.kinds:Idle"]}, "it does nothing"),
        ({"preprocessors": ["support.kinds:IdleBonus"]}, "does not define bonus"),
        ({"preprocessors": ["support.kinds:NoLoss"], "network": {}}, "never trained, as it has no loss"),
        ({"preprocessors": ["autoencoder"]}, "goes to the CNN small_cnn, as an image of one pixel"),
        ({"preprocessors": ["random_shift", "standardize_obs"]}, "no longer line up"),
        ({"preprocessors": ["affine_obs", "autoencoder"], "network": {}}, "gradient stops at autoencoder"),
        ({"env": NESTED | {"hide": ["back"]}, "preprocessors": [{"type": "scale_obs", "key": "back"}]}, "no Bonus"),
        ({"learner__bonus_stream": {}}, "bonus_stream does nothing"),
        ({"preprocessors": ["cutout"], "learner__drac_weight": 0}, "the augmentations do nothing"),
    ],
)
def test_each_mistake_gets_one_warning(changes, warning):
    (line,) = dry_run(settings(TINY_FRAMES, sweep={"seed": [1, 2]}, **changes)).stderr.splitlines()
    assert warning in line


@pytest.mark.parametrize(
    "chain",
    [
        ["standardize_obs", "random_shift"],
        ["random_shift", {"type": "standardize_obs", "per": "global"}],
        ["cutout", "gaussian_noise", "random_intensity", "standardize_obs"],
        ["random_shift", "scale_obs", "rnd"],
        ["support.plugins:WithBatchNorm"],
        ["squash_reward", "clip_reward", "count_bonus"],
    ],
)
def test_what_is_sound_gets_none(chain):
    assert dry_run(settings(TINY_FRAMES, preprocessors=chain)).stderr == ""


@pytest.mark.parametrize(("chain", "warned"), [(["gaussian_noise", ...], True), ([..., "gaussian_noise"], False)])
def test_noise_that_is_lost_among_raw_bytes_gets_a_warning(chain, warned, capsys):
    rlpipe.run(settings(TINY_FRAMES, preprocessors=chain, steps=32))
    assert ("gaussian_noise changes observations by 0.1" in capsys.readouterr().err) == warned


def test_a_dry_run_shows_each_variants_network_and_how_it_differs_from_the_first():
    variants = {
        "baseline": {},
        "twin": {},
        "retyped": {"preprocessors": [{"type": "crop", "top": 4}, "standardize_obs"], "learner": {"lr": 0.5}},
    }
    network, chain = {"encoder": {"type": "mlp", "hidden": [2]}}, [{"type": "standardize_obs", "clip": 5}]
    lines = dry_run(settings(TINY_FRAMES, preprocessors=chain, network=network, variants=variants)).stdout.splitlines()
    heads = 3 * 3 + 3
    assert lines[:8] == [
        f"baseline: pixels 2 x 20 x 24; {2 * 961 + heads:,} parameters",
        f"twin: pixels 2 x 20 x 24; {2 * 961 + heads:,} parameters",
        "  the same settings as baseline",
        f"retyped: pixels 2 x 20 x 24 -> 2 x 16 x 24; {2 * 769 + heads:,} parameters",
        "  preprocessors: [standardize_obs] -> [crop, standardize_obs]",
        "  preprocessors.1.clip: 5.0 -> 10.0",
        "  preprocessors.1.measure_range: false -> true",
        "  learner.lr: 0.00025 -> 0.5",
    ]


def test_an_encoder_may_do_the_only_scaling():
    values = settings(TINY_FRAMES, preprocessors=[], network={"encoder": "support.plugins:ScalesAgain"})
    assert dry_run(values).stderr == ""
