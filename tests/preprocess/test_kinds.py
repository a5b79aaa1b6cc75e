"""What rlpipe guarantees to each special kind of preprocessor, on real runs."""

import math
from pathlib import Path

import numpy as np
import pytest
import torch

import rlpipe
from rlpipe import InputError, RunError
from support import TINY_CARTPOLE, TINY_FRAMES, TINY_PONG, TINY_Q, assembled, rows, settings, toy, trainer_for

SPY = "support.plugins:Spy"
LEARNERS = {
    "ppo": {},
    "lstm": {"network__memory": {"type": "lstm", "size": 8}},
    "dqn": {"learner": TINY_Q},
    "r2d2": {"learner": TINY_Q | {"sequence": 4}, "network__memory": {"type": "gru", "size": 8}},
}
COUNTING = settings(TINY_CARTPOLE, env=toy("Scripted") | {"num_envs": 2})  # shows 0, 1, 2, 3 and pays 1 a step


def kind(name, **options):
    return {"type": f"support.kinds:{name}", **options}


def weights(values, updates=2):
    with trainer_for(values) as trainer:
        for _ in range(updates):
            trainer.update()
    return torch.cat([each.flatten() for name, each in trainer.learner.named_parameters() if "chain" not in name])


def paid(trainer):
    """The last rollout's rewards as the learner gets them, and which are valid."""
    outcome = trainer.collector.buffer.rollout(trainer.learner.rollout).read(["reward", "valid"])
    return trainer.chain.rewards(outcome), outcome["valid"]


@pytest.mark.parametrize("learner", LEARNERS)
def test_only_learning_sees_an_augmentation_and_each_row_gets_its_own_draw(learner):
    values = settings(TINY_FRAMES, preprocessors=[kind("Marked"), SPY, "scale_obs"], **LEARNERS[learner])
    with trainer_for(values) as trainer:
        spy = trainer.chain.plugins[1]
        trainer.collector.collect(torch.Generator())
        assert max(obs.max() for obs in spy.seen("preprocess_obs")) <= 255
        trainer.update()
    assert max(obs.max() for obs in spy.seen("update_obs")) <= 255
    marks = torch.cat([obs.amin((1, 2, 3)) for obs in spy.seen("preprocess_obs") if obs.max() > 255])
    assert len(marks) >= 64 and len(marks.unique()) > 0.98 * len(marks)  # so no two networks share a draw either


@pytest.mark.parametrize("changes", [{}, {"learner__augmentation": "direct"}, {"learner": TINY_Q}])
def test_an_augmentation_changes_the_weights(changes):
    plain = weights(settings(TINY_FRAMES, **changes))
    assert not plain.equal(weights(settings(TINY_FRAMES, preprocessors=[..., kind("Blank")], **changes)))


@pytest.mark.parametrize("learner", LEARNERS)
def test_an_augmentation_that_changes_nothing_leaves_the_run_as_it_was(learner):
    values = settings(TINY_FRAMES, **{"learner__augmentation": "direct"} | LEARNERS[learner])
    assert weights(values).equal(weights(settings(values, preprocessors=[..., kind("Unchanged")])))


@pytest.mark.parametrize("mode", ["drac", "direct"])
def test_the_first_ratio_is_measured_on_clean_observations(mode):
    chain = [..., kind("Blank")]
    with trainer_for(
        settings(TINY_FRAMES, preprocessors=chain, learner__augmentation=mode, learner__lr=0.02)
    ) as trainer:
        metrics = [trainer.update().metrics for _ in range(2)][-1]
    assert metrics["ratio_error"] < 1e-5 and ("drac_loss" in metrics) == (mode == "drac")


def test_drac_ties_the_augmented_view_to_the_clean_one_in_the_value_losses_units():
    with trainer_for(settings(TINY_FRAMES, preprocessors=[..., kind("Blank")], learner__drac_weight=0.3)) as trainer:
        learner, rollout = trainer.learner, trainer.collector.collect(torch.Generator())
    batch = learner.estimate(rollout) | rollout.read(learner.chain.keys) | {"state": torch.zeros(2, 0)}
    with torch.no_grad():
        learner.policy.logits.weight.mul_(100)
        learner.value.targets.update(torch.tensor([0.0, 0.2]))
    clean, blank = learner(batch), learner(batch, augment=True)
    torch.manual_seed(0)
    gap = (blank.values["value"] - clean.values["value"].detach()) / 0.1
    expected = (gap**2 / 2 - blank.policy.log_prob(clean.policy.sample()))[batch["valid"]].mean()
    torch.manual_seed(0)
    tied, metrics = learner.loss(batch, now := {"clip": 0.1, "entropy_weight": 0.01})
    learner.drac = False
    term = tied - learner.loss(batch, now)[0]
    assert metrics["drac_loss"].item() == pytest.approx(expected.item())
    heads = [learner.value.linear.weight, learner.policy.logits.weight]
    torch.testing.assert_close(torch.autograd.grad(term, heads), torch.autograd.grad(0.3 * expected, heads))


@pytest.mark.parametrize("changes", [{"learner__epochs": 4}, {"learner": TINY_Q}])
def test_a_bonus_sees_each_step_of_training_once_and_in_order(changes, monkeypatch):
    monkeypatch.setattr("rlpipe.preprocess.chain.BONUS_ROWS", 12)
    with trainer_for(settings(COUNTING, preprocessors=["standardize_obs", kind("Witness")], **changes)) as trainer:
        for _ in range(2):
            trainer.update()
    seen, with_gradients = zip(*trainer.chain.plugins[1].seen, strict=True)
    assert [len(each.valid) for each in seen] == [6, 6, 4] * 2 and not any(with_gradients)
    now, after = (torch.cat([getattr(each, name)["state"][:, 0, 0] for each in seen]) for name in ("raw", "next_raw"))
    assert (now.tolist(), after.tolist()) == ([0, 1, 2, 3] * 8, [1, 2, 3, 0] * 8)
    for name, expected in {"valid": now != 3, "first": now == 0, "nonterminal": now < 2, "reward": now != 3}.items():
        assert torch.cat([getattr(each, name)[:, 1] for each in seen]).tolist() == expected.tolist()
    assert seen[0].obs[:4, 0, 0].tolist() == pytest.approx(((torch.arange(4) - 1.5) / 1.25**0.5).tolist())


def test_a_bonus_is_added_at_its_place_and_never_across_a_reset():
    clip, bonus = {"type": "clip_reward", "limit": 0.5}, kind("Constant", value="100")
    for chain, expected in (([clip, bonus, SPY], 100.5), ([bonus, clip, SPY], 0.5)):
        with trainer_for(settings(COUNTING, preprocessors=chain)) as trainer:
            update = trainer.update()
            assert update.metrics["Constant/bonus"] == 100
            assert {episode.score for _, episode in update.episodes} == {3}
        reward, valid = paid(trainer)
        assert reward.equal(expected * valid) and trainer.chain.plugins[2].seen("update_rew")[0].equal(reward)


def test_replay_learns_from_the_stored_bonus():
    learner = TINY_Q | {"n_step": 1, "gamma": 0, "lr": 0.03, "gradient_steps": 30}
    with trainer_for(settings(COUNTING, preprocessors=[kind("Witness")], learner=learner, steps=160)) as trainer:
        for _ in range(5):
            trainer.update()
    values = trainer.learner.online({"obs/state": torch.arange(3.0)[:, None]}, torch.zeros(3, 0), torch.ones(1, 3) > 0)
    assert values[0][0].mean(1).tolist() == pytest.approx([2, 3, 4], abs=0.1)  # 1, and the next observation


@pytest.mark.parametrize(
    ("episodic", "length", "expected"), [(False, 1, 2), (False, 2, 2), (False, 16, 2), (True, 1, 1)]
)
def test_a_stream_of_ones_is_worth_two_everywhere_unless_it_is_episodic(episodic, length, expected):
    learner = {"rollout": 16, "minibatch": 16, "lr": 0.02, "bonus_stream": {"gamma": 0.5, "episodic": episodic}}
    env = toy("Scripted", lengths=[length], reward=0.0) | {"num_envs": 2}
    with trainer_for(
        settings(COUNTING, env=env, preprocessors=[kind("Constant")], learner=learner, steps=640)
    ) as trainer:
        metrics = [trainer.update().metrics for _ in range(20)][-1]
    acted = trainer.collector.buffer.rollout(16).read(["bonus_value", "valid"])
    assert (acted["bonus_value"][acted["valid"]] - expected).abs().max() < 0.1 and abs(metrics["value_mean"]) < 0.1


def test_shaping_stays_in_the_reward_and_the_stream_is_weighted_into_the_advantage():
    chain = [kind("Constant", value="10", stream=False), kind("Constant", value="4")]
    learner = {"rollout": 16, "gamma": 0, "bonus_stream": {"gamma": 0, "weight": 0.25}}
    with trainer_for(settings(COUNTING, preprocessors=chain, learner=learner)) as trainer:
        trainer.update()
    old = trainer.learner.estimate(trainer.collector.buffer.rollout(16))
    expected = 11 - old["value"] + 0.25 * (4 - old["bonus_value"])
    torch.testing.assert_close(old["advantage"], expected * old["valid"])


def test_a_loss_runs_after_the_learner_in_training_mode_and_the_first_ratio_stays_one():
    values = settings(TINY_FRAMES, preprocessors=[kind("Linear")], network={"encoder": "mlp"})
    with trainer_for(values) as trainer:
        metrics = [trainer.update().metrics for _ in range(2)]
    calls = trainer.chain.plugins[0].calls
    assert [(len(each.obs), training) for each, training in calls] == [(8, True)] * (2 * 3 * 4)
    epochs = [torch.cat([each.obs.flatten(1).sum(1) for each, _ in calls[start : start + 4]]) for start in (0, 4)]
    assert epochs[0].sort().values.equal(epochs[1].sort().values) and not epochs[0].equal(epochs[1])
    assert metrics[1]["ratio_error"] < 1e-5 and metrics[1]["Linear/loss"] < metrics[0]["Linear/loss"]


@pytest.mark.parametrize("learner", [{"lr": 0.1, "optimizer": {"type": "adamw", "weight_decay": 1}}, TINY_Q])
def test_the_learner_never_touches_a_stage_that_has_its_own_loss(learner):
    chain = [kind("WrongOptimizer"), "rnd"]
    with trainer_for(settings(COUNTING, preprocessors=chain, learner={"rollout": 16} | learner)) as trainer:
        before = {name: each.clone() for name, each in trainer.chain.plugins.named_parameters()}
        for _ in range(3):
            trainer.update()
    moved = {name for name, each in trainer.chain.plugins.named_parameters() if not each.equal(before[name])}
    assert {name.rsplit(".", 2)[0] for name in moved} == {"1.predictor"}


def test_a_filter_runs_once_for_each_frame_and_its_result_is_stored_and_stacked():
    values = settings(TINY_FRAMES, preprocessors=[kind("Means", dtype="bfloat16")], env__stack=4, learner__epochs=4)
    with trainer_for(settings(values, network={})) as trainer:
        trainer.update()
    plugin, field = trainer.chain.plugins[0], trainer.collector.buffer.fields["obs/pixels"]
    assert plugin.frames == [((2, 1, 20, 24), torch.uint8)] * (1 + 1 + 16)  # the shape's probe, the reset, each step
    assert (plugin.context.obs_shape, field) == ((1, 20, 24), rlpipe.Field((20,), torch.bfloat16, stack=4))
    assert trainer.chain.shapes == {"obs/pixels": (80,)} and trainer.config.network.encoder.type == "mlp"


def test_only_bytes_from_a_filter_are_scaled_by_default():
    for first, rest in (("edges", ["scale_obs", "clip_reward"]), (kind("Means"), ["clip_reward"])):
        config = assembled(settings(TINY_PONG, preprocessors=[first, ...])).config
        assert [stage.type for stage in config.preprocessors[1:]] == rest


def test_an_agent_with_a_filter_takes_raw_stacks():
    (folder,) = rlpipe.run(settings(TINY_FRAMES, preprocessors=["edges", ...], steps=32))
    agent, stacks, inputs = rlpipe.load_agent(folder), np.zeros((1, 2, 20, 24), np.uint8), []
    stacks[0, 1, :, 12:] = 100
    agent.learner.trunk.encoders[0].encoders[0].register_forward_pre_hook(lambda _, given: inputs.extend(given))
    agent.act(stacks)
    seen = (255 * inputs[-1]).round()
    assert not seen[0, 0].any() and seen[0, 1, 5, 10:14].tolist() == [0, 100, 100, 0]


def test_each_image_gets_its_own_augmentation_and_filter_but_a_bonus_is_paid_once():
    chain = ["edges", ..., "random_shift", kind("Constant"), {"type": "count_bonus", "key": "arm/0"}]
    values = settings(TINY_CARTPOLE, env=toy("Spaces", observation="nested"), preprocessors=chain)
    with trainer_for(settings(values, network=TINY_PONG["network"])) as trainer:
        assert {name for name in trainer.update().metrics if "/bonus" in name} == {
            "Constant/bonus",
            "count_bonus/bonus",
        }
    names = [stage.name for stage in trainer.chain.stages]
    assert {"edges_2", "random_shift_2"} <= set(names)


@pytest.mark.parametrize(
    ("changes", "reason"),
    [
        ({"preprocessors": ["random_shift"], "learner": "support.plugins:Stubborn"}, "would ignore random_shift"),
        ({"preprocessors": ["count_bonus"], "learner": "support.plugins:Stubborn"}, "would ignore count_bonus"),
        ({"preprocessors": [..., "edges"]}, r"cannot follow scale_obs. Put it first, as in \[edges, ...\]"),
        ({"preprocessors": [kind("Adaptive")]}, "stored for good"),
        ({"preprocessors": [kind("NoParameters")]}, "no parameter to train"),
        ({"preprocessors": ["autoencoder", "random_shift"]}, "needs an image"),
        (
            {
                "env": toy("Spaces", observation="nested") | {"hide": ["back"]},
                "preprocessors": [{"type": "cutout", "key": "back"}],
            },
            "hidden observation, which learning never sees",
        ),
    ],
)
def test_what_makes_no_sense_is_refused_before_anything_is_created(changes, reason):
    with pytest.raises(InputError, match=reason):
        rlpipe.run(settings(TINY_FRAMES, **changes))
    assert not Path("results").exists()


@pytest.mark.parametrize(
    ("stage", "message"),
    [
        (kind("Constant", value="nan"), 'bonus of the preprocessor "Constant" returned a NaN'),
        ({"type": "autoencoder", "lr": 1e30, "minibatch": 8}, 'loss of the preprocessor "autoencoder" returned a NaN'),
        ({"type": "gaussian_noise", "std": 3e38}, 'augment of the preprocessor "gaussian_noise" returned a NaN'),
        (kind("MeanLoss"), "a value for each row, not their mean"),
    ],
)
def test_a_fault_in_training_names_the_stage_and_the_method(stage, message):
    with pytest.raises(RunError, match=message):
        rlpipe.run(settings(COUNTING, preprocessors=[stage]))


def test_a_released_plugin_whose_methods_have_the_new_hooks_names_is_unaffected(capsys):
    assert weights(settings(TINY_FRAMES, preprocessors=[kind("Innocent")])).equal(weights(TINY_FRAMES))
    (folder,) = rlpipe.run(settings(TINY_FRAMES, preprocessors=[kind("Innocent")], steps=32))
    assert capsys.readouterr().err == "" and math.isfinite(float(rows(folder / "metrics.csv")[0]["entropy"]))
