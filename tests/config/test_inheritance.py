"""`...` in a list, and the options that a subclass of a built-in learner inherits."""

from pathlib import Path

import pytest

from rlpipe import InputError
from rlpipe.config import components
from rlpipe.config.experiment import read_experiment
from rlpipe.config.merge import parse_assignment
from support import cli

FAST = "extends: fast\nenv: {id: CartPole-v1}\n"


def configs(text, *assignments):
    Path("exp.yaml").write_text(text)
    found = [spec.config for spec in read_experiment(Path("exp.yaml"), map(parse_assignment, assignments))]
    for config in found:
        components.complete(config)
    return found


def test_dots_stand_for_the_inherited_list_in_every_layer():
    layers = """
preprocessors:
  - ...
  - cutout
variants: {one: {preprocessors: [edges, \N{HORIZONTAL ELLIPSIS}]}}
"""
    (config,) = configs(FAST + layers, "variants.one.preprocessors=[..., re3]", "preprocessors=[..., rnd]")
    expected = ["edges", "standardize_obs", "clip_reward", "cutout", "re3", "rnd"]
    assert [stage.type for stage in config.preprocessors] == expected and config.preprocessors[1].options["clip"] == 5
    swept = configs(FAST + "sweep: {preprocessors: [[...], [..., rnd]]}")
    assert [len(config.preprocessors) for config in swept] == [2, 3]


def test_dots_also_stand_for_inherited_wrappers_or_for_none():
    text = "env: {id: CartPole-v1, wrappers: [..., support.envs:Shaped]}"
    (config,) = configs(text, "env.wrappers=[..., support.envs:HeadStart]")
    assert [wrapper.type for wrapper in config.env.wrappers] == ["support.envs:Shaped", "support.envs:HeadStart"]


@pytest.mark.parametrize(
    ("chain", "sets", "message"), [("[..., ...]", [], "once"), ("[...]", ["preprocessors.0.clip=1"], "no options")]
)
def test_dots_that_make_no_sense_are_refused(chain, sets, message):
    with pytest.raises(InputError, match=message):
        configs(f"env: {{game: pong}}\npreprocessors: {chain}", *sets)


def test_an_empty_subclass_has_all_the_presets_settings():
    base, own = configs(FAST + "variants: {base: {}, own: {learner: support.kinds:Plain}}")
    assert own.learner.options == base.learner.options and base.learner.options["epochs"] == 3


@pytest.mark.parametrize(
    ("layers", "epochs", "gamma"),
    [
        (["{gamma: 0.5}", "{type: support.kinds:Sibling, epochs: 7}"], 7, 0.5),
        (["{type: support.kinds:Sibling, epochs: 7, weight: 2}", "support.kinds:Plain"], 3, 0.985),
        (["support.kinds:Plain", "ppo"], 3, 0.985),
        (["recurrent_q", "support.kinds:Plain"], 4, 0.99),
        (["gone.py:Learner", "ppo"], 4, 0.99),
        (["{type: recurrent_q, gamma: 0.5}", "support.kinds:HookedQ"], None, 0.5),
    ],
)
def test_options_pass_to_a_subclass_and_to_no_other_learner(layers, epochs, gamma):
    (config,) = configs(FAST, *(f"learner={layer}" for layer in layers))
    assert (config.learner.options.get("epochs"), config.learner.options["gamma"]) == (epochs, gamma)


def test_a_subclass_that_would_drop_them_is_refused():
    with pytest.raises(InputError, match=r"Deaf does not take clip, .* \*\*options"):
        configs(FAST + "learner: support.kinds:Deaf")


def test_variants_that_differ_only_in_what_they_inherit_stay_apart():
    Path("exp.yaml").write_text(FAST + "network: {encoder: mlp}\nvariants: {a: {}, b: {learner: {epochs: 9}}}")
    result = cli("run", "exp.yaml", "--dry-run", "--set", "learner=support.kinds:Plain")
    assert "learner.epochs: 3 -> 9" in result.stdout
