import json
import shutil
from pathlib import Path

import pytest
import torch

import rlpipe
from rlpipe import InputError
from rlpipe.config.experiment import read_experiment
from support import TINY_CARTPOLE, TINY_PONG, TINY_Q, outcome, settings

OLD = settings(TINY_CARTPOLE, name="old", steps=64, preprocessors=["standardize_obs", "scale_reward"])
NEW = settings(OLD, name="new", init_from="results/old/default/{game}/seed-{seed}", learner__anneal_steps=128)


@pytest.fixture
def first_weights(monkeypatch):
    """Of each run, as its first update finds them."""
    from rlpipe.train.loop import Trainer

    found, update = [], Trainer.update

    def watched(trainer):
        found.extend(
            [
                {
                    key: torch.as_tensor(value).clone()
                    for key, value in trainer.learner.state_dict().items()
                    if key != "_extra_state"
                }
            ]
            * (trainer.step == 0)
        )
        return update(trainer)

    monkeypatch.setattr(Trainer, "update", watched)
    return found


def test_each_seed_starts_from_its_own_weights_and_statistics_and_resumes_without_them(first_weights, capsys):
    sweep = {"seed": [1, 2]}
    olds, news = rlpipe.run(settings(OLD, sweep=sweep)), rlpipe.run(settings(NEW, sweep=sweep))
    for old, start in zip(olds, first_weights[2:], strict=True):
        torch.testing.assert_close(start, rlpipe.load_agent(old).learner.state_dict(), rtol=0, atol=0)
    assert "Warning" not in capsys.readouterr().err
    assert json.loads((news[0] / "run.json").read_text())["init_from"]["step"] == 64
    (twin,) = rlpipe.run(settings(NEW, steps=128), out="twin")
    shutil.rmtree("results/old")
    assert outcome(rlpipe.run(settings(NEW, steps=128))[0]) == outcome(twin)
    with pytest.raises(InputError, match="there is no results/old/default/CartPole-v1/seed-1"):
        rlpipe.run(NEW, overwrite=True)
    assert (news[0] / "checkpoint.pt").exists()


def test_stages_go_by_name_and_a_layer_is_taken_whole_or_not_at_all(first_weights, capsys):
    old = rlpipe.load_agent(rlpipe.run(OLD)[0]).learner.state_dict()
    encoder = {"type": "mlp", "hidden": [32, 64]}
    rlpipe.run(settings(NEW, preprocessors=["center_reward", "standardize_obs"], network={"encoder": encoder}))
    start, second = first_weights[1], "trunk.encoders.0.encoders.0.3"
    assert start["chain.plugins.1.moments.precise_mean"].equal(old["chain.plugins.0.moments.precise_mean"])
    assert start["policy.logits.weight"].equal(old["policy.logits.weight"])
    assert old[f"{second}.bias"].any() and not start[f"{second}.bias"].any()  # it would have fitted, unlike its weight
    warned = capsys.readouterr().err
    assert second in warned and "center_reward" in warned and "standardize_obs" not in warned


def test_another_learner_takes_the_trunk_and_explores_from_the_start(first_weights):
    old = rlpipe.load_agent(rlpipe.run(OLD)[0]).learner.state_dict()
    rlpipe.run(settings(NEW, learner=TINY_Q))
    key = "trunk.encoders.0.encoders.0.1.weight"
    assert all(first_weights[1][f"{network}.{key}"].equal(old[key]) for network in ("online", "target"))


def test_a_head_for_as_many_but_other_actions_starts_fresh(first_weights, capsys):
    (old,) = rlpipe.run(settings(TINY_PONG, steps=32))
    rlpipe.run(settings(TINY_PONG, steps=32, env__game="qbert", init_from=str(old)))
    trained = rlpipe.load_agent(old).learner.state_dict()
    assert {key for key, value in first_weights[1].items() if not value.equal(trained[key])} == {
        "policy.logits.weight",
        "policy.logits.bias",
    }
    assert "start fresh: policy.logits (the head for the actions)." in capsys.readouterr().err


def test_a_source_that_the_same_command_would_replace_is_refused():
    rlpipe.run(OLD)
    with pytest.raises(InputError, match="would also train"):
        rlpipe.run(settings(NEW, name="old"), overwrite=True)
    assert not Path("results/.trash").exists()


@pytest.mark.parametrize(("games", "count"), [("atari5", 5), ("Atari-100k", 26), (["pong", "atari5", "atari57"], 57)])
def test_a_sweep_takes_suites(games, count):
    specs = read_experiment({"sweep": {"env.game": games}})
    assert len(specs) == len({spec.config.env.game for spec in specs}) == count


def test_a_suite_in_place_of_one_game_says_where_it_belongs():
    with pytest.raises(InputError, match=r"Write sweep: {env.game: atari5}"):
        read_experiment({"env": {"game": "atari5"}})


@pytest.mark.parametrize("chain", [[], [{"type": "standardize_obs", "clip": 1}], ["standardize_obs", "symlog_obs"]])
def test_weights_that_would_get_other_inputs_are_refused_unless_that_is_wanted(chain):
    rlpipe.run(OLD)
    with pytest.raises(InputError, match="would get other inputs"):
        rlpipe.run(settings(NEW, preprocessors=chain))
    assert not Path("results/new").exists()
    assert rlpipe.run(settings(NEW, preprocessors=chain, allow_other_inputs=True))


def test_another_game_keeps_the_statistics_of_its_own_warm_up(first_weights):
    values = settings(TINY_PONG, steps=32, preprocessors=["standardize_obs", "affine_obs"])
    (old,) = rlpipe.run(values)
    for name, source in (("warm", str(old)), ("cold", None)):
        rlpipe.run(settings(values, name=name, env__game="breakout", init_from=source))
    trained, (_, warm, cold) = rlpipe.load_agent(old).learner.state_dict(), first_weights
    mean, gain = "chain.plugins.0.moments.precise_mean", "chain.plugins.1.gain"
    assert warm[mean].equal(cold[mean]) and not warm[mean].equal(trained[mean])
    assert warm[gain].equal(trained[gain]) and not warm[gain].equal(cold[gain])


def test_a_run_is_the_weights_that_it_started_from_wherever_they_are():
    rlpipe.run(settings(OLD, sweep={"seed": [1, 2]}))
    rlpipe.run(NEW)
    shutil.copytree("results/old/default/CartPole-v1/seed-1", "moved")
    assert rlpipe.run(settings(NEW, init_from="moved"))
    rlpipe.run(settings(OLD, sweep={"seed": [1, 2]}, learner__lr=0.1), overwrite=True)
    with pytest.raises(InputError, match="the weights of init_from"):
        rlpipe.run(NEW)
    rlpipe.run(settings(NEW, seed=2))
    with pytest.warns(UserWarning, match="differ in more than their seeds"):
        assert len(set(rlpipe.load_results("results/new", table="metrics")["variant"])) == 2
