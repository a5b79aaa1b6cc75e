"""A later setting changes each swept value, and ends a sweep only by replacing what it is over."""

import json
from pathlib import Path

import pytest

from rlpipe import InputError
from rlpipe.config.experiment import read_experiment
from rlpipe.config.merge import parse_assignment
from support import TINY_CARTPOLE, cli, settings


def runs(sweep, *assignments, **more):
    specs = read_experiment({"env": {"game": "pong"}, "sweep": sweep} | more, map(parse_assignment, assignments))
    return {spec.config.variant: spec.config for spec in specs}


@pytest.mark.parametrize("axis", ["learner", "learner.type"])
@pytest.mark.parametrize("how", ["--set", "variant", "extends"])
def test_each_swept_learner_gets_a_later_option(axis, how):
    sweep, change = {axis: ["ppo", "recurrent_q"]}, {"learner": {"gamma": 0.9}}
    Path("parent.yaml").write_text(json.dumps({"sweep": sweep}))
    found = {
        "--set": lambda: runs(sweep, "learner.gamma=0.9"),
        "variant": lambda: runs(sweep, variants={"default": change}),
        "extends": lambda: runs({}, extends="parent.yaml", **change),
    }[how]()
    assert {name: (config.learner.type, config.learner.options) for name, config in found.items()} == {
        f"default,{axis}={name}": (name, {"gamma": 0.9}) for name in ("ppo", "recurrent_q")
    }


def test_each_swept_encoder_list_and_protocol_gets_a_later_change():
    found = runs({"network.encoder": ["impala", "small_cnn"]}, "network.encoder.hidden=7", extends="sprint")
    assert [(each.network.encoder.type, each.network.encoder.options) for each in found.values()] == [
        ("impala", {"hidden": 7}),
        ("small_cnn", {"hidden": 7}),
    ]
    found = runs({"preprocessors": [["scale_obs"], ["crop"]]}, "preprocessors=[..., cutout]", extends="sprint")
    assert [[stage.type for stage in each.preprocessors] for each in found.values()] == [
        ["scale_obs", "cutout"],
        ["crop", "cutout"],
    ]
    found = runs({"env.protocol": ["classic", "sticky"]}, "env.noop_max=3", env={"game": "pong", "protocol": "classic"})
    assert [(each.env.sticky_actions, each.env.noop_max) for each in found.values()] == [(0, 3), (0.25, 3)]


def test_a_swept_null_stays_off_and_a_label_stays_true():
    found = runs({"learner.bonus_stream": [None, {"gamma": 0.5}]}, "learner.bonus_stream.gamma=0.9")
    assert {name: each.learner.options["bonus_stream"] for name, each in found.items()} == {
        "default,learner.bonus_stream=none": None,
        "default,learner.bonus_stream=(gamma=0.9)": {"gamma": 0.9},
    }


@pytest.mark.parametrize("axis", ["learner", "learner.type"])
def test_setting_the_whole_value_ends_the_sweep(axis):
    (config,) = runs({axis: ["ppo", "recurrent_q"]}, "learner.gamma=0.9", "learner=ppo").values()
    assert (config.variant, config.learner.type, config.learner.options) == ("default", "ppo", {"gamma": 0.9})


def test_the_order_of_a_sweeps_keys_changes_no_setting():
    found = runs({"learner.lr": [0.5], "learner": ["recurrent_q"]})
    assert [config.learner.options for config in found.values()] == [{"lr": 0.5}]


def test_reordering_a_sweep_leaves_nothing_to_do():
    sweep = {"learner.lr": [0.1, 0.2], "network.encoder": [{"type": "mlp", "hidden": [2], "activation": "relu"}]}
    swapped = {"network.encoder": [{"activation": "relu", "hidden": [2], "type": "mlp"}], "learner.lr": [0.1, 0.2]}
    for each in (sweep, swapped):
        Path("exp.yaml").write_text(json.dumps(settings(TINY_CARTPOLE, steps=64, sweep=each)))
        shown = cli("run", "exp.yaml").stdout
    assert "Already finished: 2 of 2" in shown and len(list(Path("results/exp").glob("default*"))) == 2


def test_a_swept_option_applies_to_the_component_that_a_variant_chooses():
    found = runs({"learner.lr": [0.1, 0.2]}, variants={"q": {"learner": "recurrent_q"}})
    assert [(config.learner.type, config.learner.options) for config in found.values()] == [
        ("recurrent_q", {"lr": 0.1}),
        ("recurrent_q", {"lr": 0.2}),
    ]


def test_a_variant_that_extends_another_can_end_that_ones_sweep():
    Path("parent.yaml").write_text("variants: {mine: {sweep: {learner.lr: [0.1, 0.2], seed: [7]}}}")
    (config,) = runs({}, extends="parent.yaml", variants={"mine": {"learner": {"lr": 0.3}}}).values()
    assert (config.variant, config.seed, config.learner.options) == ("mine", 7, {"lr": 0.3})


WITH_A_STAGE = {"extends": "sprint", "variants": {"baseline": {}, "mine": {"preprocessors": ["...", "random_shift"]}}}


def test_a_sweep_over_a_named_stage_has_short_labels_and_leaves_variants_without_it_alone():
    sweep = {"preprocessors.random_shift.pad": [1, 2], "seed": [1, 2]}
    specs = read_experiment({"env": {"game": "pong"}, "sweep": sweep} | WITH_A_STAGE)
    assert [(spec.config.variant, spec.config.preprocessors[-1].options.get("pad")) for spec in specs[::2]] == [
        ("baseline", None),
        ("mine,pad=1", 1),
        ("mine,pad=2", 2),
    ]
    assert len(read_experiment({"env": {"game": "pong"}, "sweep": sweep} | WITH_A_STAGE, variant="baseline")) == 2
    assert list(runs({"preprocessors.crop.top": [1]}, preprocessors=["crop"])) == ["top=1"]


def test_set_names_a_stage_in_each_variant_and_each_swept_list_that_has_it():
    found = runs({}, "preprocessors.random_shift.pad=3", **WITH_A_STAGE)
    assert found["mine"].preprocessors[-1].options == {"pad": 3}
    found = runs({"preprocessors": [["crop"], ["blur", "blur"]]}, "preprocessors.blur_2.sigma=3")
    assert [[stage.options for stage in config.preprocessors] for config in found.values()] == [
        [{}],
        [{}, {"sigma": 3}],
    ]


def test_two_stages_with_an_option_of_one_name_get_longer_labels():
    sweep = {"preprocessors.blur_1.sigma": [1], "preprocessors.blur_2.sigma": [2]}
    assert list(runs(sweep, preprocessors=["blur", "blur"])) == ["blur_1.sigma=1,blur_2.sigma=2"]


@pytest.mark.parametrize(
    ("sweep", "assignments", "more", "cause"),
    [
        ({"preprocessors.random_shfit.pad": [1]}, [], WITH_A_STAGE, 'Did you mean "random_shift"'),
        ({}, ["preprocessors.crop.top=1"], WITH_A_STAGE, 'no stage "crop"'),
        ({}, ["preprocessors.scale_obs.signed=true"], {}, 'no stage "scale_obs" is written'),
        ({}, ["preprocessors.random_shift=3"], WITH_A_STAGE, "must be a map of that stage's options"),
        ({}, ["variants.baseline.preprocessors.random_shift.pad=1"], WITH_A_STAGE, 'no stage "random_shift"'),
    ],
)
def test_a_named_stage_that_is_nowhere_is_refused(sweep, assignments, more, cause):
    with pytest.raises(InputError, match=cause):
        runs(sweep, *assignments, **more)
