from statistics import fmean
from types import SimpleNamespace

import numpy as np
import pytest
import torch

import rlpipe
from rlpipe.learners.losses import value_loss
from rlpipe.learners.options import scheduled
from rlpipe.learners.ppo import NetworkOutput
from support import TINY_CARTPOLE, assembled, learn, rows, settings, toy, trainer_for


def scores(values, last=200):
    (folder,) = rlpipe.run(values, overwrite=True)
    return fmean(float(row["score"]) for row in rows(folder / "episodes.csv")[-last:])


def test_gae_and_the_loss_agree_with_stable_baselines3():
    sb3 = pytest.importorskip("stable_baselines3")
    model = sb3.PPO(
        "MlpPolicy", "CartPole-v1", n_steps=96, batch_size=96, n_epochs=1, ent_coef=0.01, seed=0, device="cpu"
    )
    _, callback = model._setup_learn(96)
    buffer = model.rollout_buffer
    model.collect_rollouts(model.env, callback, buffer, 96)
    with torch.no_grad():
        last = model.policy.predict_values(torch.as_tensor(model._last_obs))
        nonterminal = torch.from_numpy(np.vstack([buffer.episode_starts[1:], model._last_episode_starts[None]]) == 0)
        value, valid = torch.cat([torch.from_numpy(buffer.values), last]), torch.ones(96, 1, dtype=torch.bool)
        advantage = rlpipe.gae(torch.from_numpy(buffer.rewards), value, nonterminal, valid, gamma=0.99, lam=0.95)
        assert not nonterminal.all()
        torch.testing.assert_close(advantage, torch.from_numpy(buffer.advantages))

        model.policy.action_net.weight *= 300  # so that the ratios leave 1, and some are clipped
        actions = torch.from_numpy(buffer.actions).flatten().long()
        new_value, log_prob, entropy = model.policy.evaluate_actions(
            torch.from_numpy(buffer.observations[:, 0]), actions
        )
    batch = {"log_prob": torch.from_numpy(buffer.log_probs), "value": value[:-1], "valid": valid, "action": actions}
    batch = rlpipe.batch.map(torch.flatten, batch | {"advantage": advantage, "target": advantage + value[:-1]})
    # Our loss, on their network's output. Their value loss has no factor of one half.
    learner = assembled(settings(TINY_CARTPOLE, learner={"clip_value": False, "value_weight": 1})).learner
    policy = SimpleNamespace(log_prob=lambda action: log_prob, entropy=lambda: entropy)
    learner.forward = lambda batch, augment: NetworkOutput(policy, {"value": new_value.flatten()}, None, None)
    loss, parts = learner.loss(batch, {"clip": 0.2, "entropy_weight": 0.01})
    model.train()
    theirs = {key.removeprefix("train/"): float(value) for key, value in model.logger.name_to_value.items()}
    ours = {"loss": loss, "policy_gradient_loss": parts["policy_loss"], "value_loss": 2 * parts["value_loss"]}
    ours |= {"entropy_loss": -parts["entropy"], "approx_kl": parts["kl"], "clip_fraction": parts["clip_fraction"]}
    assert 0 < theirs["clip_fraction"] < 1
    assert {key: value.item() for key, value in ours.items()} == pytest.approx(
        {key: theirs[key] for key in ours}, rel=1e-4
    )


def test_the_clipped_value_loss_takes_the_larger_error():
    errors = value_loss(torch.ones(2), torch.zeros(2), torch.tensor([1.0, -1]), unit=1, clip=0.1)
    assert errors.tolist() == pytest.approx([0.9**2 / 2, 2**2 / 2])


def test_the_loss_skips_invalid_rows():
    with trainer_for(settings(TINY_CARTPOLE, env=toy("Scripted") | {"num_envs": 4})) as trainer:
        rollout, learner = trainer.collector.collect(torch.Generator()), trainer.learner
        batch = learner._minibatch(rollout, learner.estimate(rollout), torch.arange(rollout.size))
    garbled = {key: batch[key].where(batch["valid"], 99) for key in ("target", "advantage", "log_prob", "value")}
    one, other = (learner.loss(each, {"clip": 0.1, "entropy_weight": 0.01}) for each in (batch, batch | garbled))
    assert not batch["valid"].all() and one == other


@pytest.mark.parametrize("memory", ["none", "gru"])
def test_what_a_reset_row_holds_never_reaches_the_weights(memory):
    def trained(spoilt_time):
        """Games of three steps, so that every fourth row is a reset."""
        with trainer_for(settings(TINY_CARTPOLE, env=toy("Scripted"), network={"memory": memory})) as trainer:
            rollout = trainer.collector.collect(torch.Generator().manual_seed(0))
            stored = rollout.buffer.dump(0, 16)
            assert stored["valid"][:, 0].tolist() == [True, True, True, False] * 4
            if spoilt_time is not None:
                stored["action"][spoilt_time] ^= 1
                for key in ("reward", "value", "log_prob"):
                    stored[key][spoilt_time] += 5
                rollout.buffer.load(0, 16, stored)
            learn(trainer, rollout, torch.Generator().manual_seed(0))
        return torch.nn.utils.parameters_to_vector(trainer.learner.parameters())

    assert torch.equal(trained(None), trained(7)) and not torch.equal(trained(None), trained(6))


@pytest.mark.parametrize("returns", ["gae", "discounted"])
@pytest.mark.parametrize(("truncate", "value"), [(False, 1), (True, 2)])
def test_values_converge_to_the_truth_at_a_game_over_and_at_a_time_limit(truncate, value, returns):
    """One step that pays 1. With `stack: 1` and both observations clipped alike, a time limit gives 1 / (1 - 0.5)."""
    learner = {"rollout": 8, "gamma": 0.5, "lr": 0.01, "clip_value": False, "returns": returns}
    values = settings(
        TINY_CARTPOLE, env=toy("Scripted", lengths=[1], truncate=truncate), learner=learner, steps=64 * 40
    )
    with trainer_for(settings(values, preprocessors=[{"type": "clip_obs", "low": 1, "high": 2}])) as trainer:
        assert [trainer.update().metrics for _ in range(40)][-1]["value_mean"] == pytest.approx(value, abs=0.03)


def test_schedules_run_over_the_steps_or_over_anneal_steps():
    learner = TINY_CARTPOLE["learner"] | {"lr": 1e-3, "clip_schedule": "linear", "anneal_steps": 128}
    (folder,) = rlpipe.run(settings(TINY_CARTPOLE, learner=learner))
    found = [(float(row["lr"]), float(row["clip"])) for row in rows(folder / "metrics.csv")]
    assert found == [(1e-3, 0.1), (5e-4, 0.05), (0, 0), (0, 0)]
    assert [scheduled(2, name, 1 / 3) for name in ("constant", "linear", "cosine")] == pytest.approx([2, 4 / 3, 1.5])


def test_an_entropy_weight_that_has_fallen_to_half_trains_as_that_half_does():
    def trained(**options):
        with trainer_for(settings(TINY_CARTPOLE, steps=128, learner=TINY_CARTPOLE["learner"] | options)) as trainer:
            trainer.step = 64
            return trainer.update().metrics["entropy_weight"], trainer.learner.policy.logits.weight.tolist()

    fallen = trained(entropy_weight=8, entropy_schedule="linear")
    assert fallen == trained(entropy_weight=4) and fallen[1] != trained(entropy_weight=8)[1]


@pytest.mark.parametrize(("target_kl", "steps"), [(None, 10), (1e-9, 2)])
def test_the_kl_stop_ends_the_epochs_early(target_kl, steps):
    with trainer_for(settings(TINY_CARTPOLE, learner__epochs=5, learner__target_kl=target_kl)) as trainer:
        assert trainer.update().metrics["gradient_steps"] == steps


def test_a_minibatch_that_does_not_divide_the_rollout_works():
    with trainer_for(settings(TINY_CARTPOLE, learner__minibatch=63)) as trainer:
        assert trainer.update().metrics["gradient_steps"] == 4


@pytest.mark.parametrize("share", ["all", "encoder", "none"])
@pytest.mark.parametrize(("kind", "sequence"), [("lstm", 4), ("gru", 16)])
def test_with_memory_the_first_ratio_is_one_and_each_encoder_runs_once_per_minibatch(kind, sequence, share):
    network = {"memory": {"type": kind, "size": 8, "layers": 2}, "share": share}
    with trainer_for(settings(TINY_CARTPOLE, network=network, learner__sequence=sequence, learner__lr=0.01)) as trainer:
        trunk, sizes = trainer.learner.trunk, []
        trunk.encoders[-1].register_forward_hook(lambda _, inputs, output: sizes.append(len(output)))
        assert max(trainer.update().metrics["ratio_error"] for _ in range(3)) < 1e-5
    assert sizes.count(32) == 3 * 4 and set(sizes) == {4, 32}
    assert (len(trunk.encoders), len(trunk.memories)) == {"all": (1, 1), "encoder": (1, 2), "none": (2, 2)}[share]


@pytest.mark.parametrize(("memory", "low", "high"), [("lstm", 0.95, 1), ("gru", 0.95, 1), ("none", 0.35, 0.65)])
@pytest.mark.slow
def test_recall_is_solved_with_memory_and_not_without(memory, low, high):
    learner = {"rollout": 16, "minibatch": 128, "lr": 5e-3, "clip": 0.2}
    network = {"encoder": {"type": "mlp", "hidden": [16]}, "memory": {"type": memory, "size": 16}, "share": "all"}
    values = settings(TINY_CARTPOLE, env=toy("Recall") | {"num_envs": 16}, network=network, learner=learner, steps=6000)
    assert low <= scores(values) <= high


def test_a_bounded_continuous_action_is_learnt_with_normalised_values():
    learner = {"rollout": 8, "lr": 0.02, "clip": 0.2, "entropy_weight": 0, "normalize_values": True}
    values = settings(TINY_CARTPOLE, env=toy("Target") | {"num_envs": 16}, learner=learner, steps=8000)
    rlpipe.run(values)
    agent = rlpipe.load_agent("results")
    assert agent.act(np.array([0]), greedy=True)[0].item() == pytest.approx(170, abs=5)
    assert agent.learner.value.scale > 5


@pytest.mark.parametrize(("env", "loss"), [("Echo", 0), ("Scripted", np.log(2))])
def test_the_inverse_loss_vanishes_only_where_the_observation_shows_the_previous_action(env, loss):
    """A start of a game or of a rollout, if counted, would keep it above 0.1."""
    learner = {"rollout": 4, "minibatch": 64, "lr": 0.03, "entropy_weight": 10, "inverse_weight": 1}
    values = settings(TINY_CARTPOLE, env=toy(env) | {"num_envs": 16}, learner=learner, steps=6400)
    with trainer_for(values) as trainer:
        losses = [trainer.update().metrics["inverse_loss"] for _ in range(15)]
    assert losses[0] > 0.3 and fmean(losses[-5:]) == pytest.approx(loss, abs=0.04)


def test_the_inverse_loss_reaches_the_trunk_by_its_weight_and_adds_nothing_without_one():
    def trained(weight):
        with trainer_for(settings(TINY_CARTPOLE, learner__inverse_weight=weight)) as trainer:
            logged, state = "inverse_loss" in trainer.update().metrics, trainer.learner.state_dict()
            trunk = torch.nn.utils.parameters_to_vector(trainer.learner.trunk.parameters())
        return logged, any("inverse" in key for key in state), trunk

    none, light, heavy = map(trained, (0, 1, 10))
    assert none[:2] == (False, False) and light[:2] == (True, True) and not torch.equal(light[2], heavy[2])


def estimated(**options):
    """Returns the estimates for one rollout of CartPole, which is the same whatever the options."""
    with trainer_for(settings(TINY_CARTPOLE, learner=TINY_CARTPOLE["learner"] | options)) as trainer:
        return trainer.learner.estimate(trainer.collector.collect(torch.Generator().manual_seed(0)))


def test_value_lambda_sets_the_targets_and_leaves_the_advantages_to_gae_lambda():
    split, short, long = (
        estimated(gae_lambda=0.5, value_lambda=0.9),
        estimated(gae_lambda=0.5),
        estimated(gae_lambda=0.9),
    )
    assert split["advantage"].equal(short["advantage"]) and split["target"].equal(long["target"])
    assert not short["target"].equal(long["target"])


def test_value_gain_scales_the_first_values():
    usual, small = estimated()["value"], estimated(value_gain=0.01)["value"]
    assert usual.abs().max() > 0.01
    torch.testing.assert_close(small * 100, usual)


def test_the_prediction_targets_are_the_next_steps_standardised_features():
    with trainer_for(settings(TINY_CARTPOLE, learner__prediction_weight=1)) as trainer:
        rollout, learner = trainer.collector.collect(torch.Generator().manual_seed(0)), trainer.learner
        targets = learner.estimate(rollout)["next_features"]
        steps = rollout.read([*trainer.chain.keys, "first"])
        last = rollout.buffer.current([*trainer.chain.keys, "first", "state"])
        following = {key: torch.cat([steps[key][1:], last[key][None]]) for key in steps}
        features = learner(following | {"state": last["state"]}).features
    expected = (features - features.mean((0, 1))) / (features.std((0, 1), correction=0) + 0.1)
    torch.testing.assert_close(targets, expected)


@pytest.mark.parametrize(("env", "low", "high"), [("Echo", 0, 0.2), ("Spaces", 0.9, 1.1)])
def test_the_prediction_loss_falls_only_where_the_action_decides_the_next_observation(env, low, high):
    """`Spaces` shows noise. Its loss would fall too, if the features could collapse to a constant."""
    learner = {"rollout": 4, "minibatch": 64, "lr": 0.003, "entropy_weight": 10, "prediction_weight": 1}
    values = settings(TINY_CARTPOLE, env=toy(env) | {"num_envs": 16}, learner=learner, steps=6400)
    with trainer_for(values) as trainer:
        losses = [trainer.update().metrics["prediction_loss"] for _ in range(30)]
    assert losses[0] > 0.5 and low <= fmean(losses[-5:]) <= high


@pytest.mark.parametrize("action", ["multi_discrete", "multi_binary", "box", "integer_box"])
def test_the_prediction_reads_every_kind_of_action(action):
    env = toy("Spaces", action=action) | {"num_envs": 2}
    with trainer_for(settings(TINY_CARTPOLE, env=env, learner__prediction_weight=1)) as trainer:
        trainer.update()
        assert trainer.learner.predictor.from_action.any(dim=1).all()
