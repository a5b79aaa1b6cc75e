"""What a learner of one's own can do with the built-in learners and with the special kinds of stage."""

import pytest
import torch

import rlpipe
from support import ROOT, TINY_FRAMES, TINY_Q, rows, settings, toy, trainer_for

GRU = {"network__memory": {"type": "gru", "size": 8}}


@pytest.mark.parametrize(
    ("learner", "changes", "shape"),
    [
        (TINY_FRAMES["learner"] | {"type": "support.kinds:HookedPPO"}, {}, (1, 16)),
        (TINY_FRAMES["learner"] | {"type": "support.kinds:HookedPPO", "sequence": 8}, GRU, (8, 2)),
        (TINY_Q | {"type": "support.kinds:HookedQ"}, {}, (1, 16)),
        (TINY_Q | {"type": "support.kinds:HookedQ", "sequence": 4}, GRU, (4, 4)),
    ],
)
def test_an_auxiliary_loss_gets_the_trained_rows_and_is_weighted_by_valid(learner, changes, shape):
    env = toy("Spaces", observation="nested") | {"num_envs": 2, "hide": ["front"]}
    with trainer_for(settings(TINY_FRAMES, env=env, learner=learner | {"lr": 1e-12}, **changes)) as trainer:
        metrics, hooked = trainer.update().metrics, trainer.learner
    batch, features = hooked.seen[0]
    assert metrics["auxiliary_loss"] == 3 and hooked.own < 0 and hooked.steps == len(hooked.seen) > 1
    assert batch["obs/front"].dtype == torch.uint8 and batch["action"].shape == (*shape, 1) and features.requires_grad
    assert not all(each["valid"].all() for each, _ in hooked.seen)
    again, _, _ = hooked.trunk(hooked.preprocess_sequences(batch), batch["state"], batch["first"])
    torch.testing.assert_close(features, again)


def test_curl_learns_to_match_views_and_its_slow_copy_follows():
    learner = {"type": f"{ROOT}/experiments/curl.py:CURL", "weight": 1, "momentum": 0.5, "lr": 0.01, "epochs": 8}
    values = settings(TINY_FRAMES, preprocessors=["standardize_obs", "gaussian_noise"], steps=96)
    (folder,) = rlpipe.run(values, overrides={"learner": learner | {"augmentation": "direct"}})
    losses, curl = (
        [float(row["auxiliary_loss"]) for row in rows(folder / "metrics.csv")],
        rlpipe.load_agent(folder).learner,
    )
    assert losses[-1] < 0.75 * torch.tensor(16.0).log()  # guessing among a minibatch's 16 rows
    assert 0 < (curl.slow[1][0].weight - curl.project[0].weight).abs().max() < 0.01


def test_any_learner_can_take_augmentations_and_bonuses():
    chain = ["support.kinds:Marked", {"type": "support.kinds:Constant", "value": "4"}]
    values = {"env": toy("Scripted") | {"num_envs": 2}, "preprocessors": chain, "learner": "support.kinds:Collecting"}
    with trainer_for(values) as trainer:
        metrics = trainer.update().metrics
    assert metrics["reward"] == 5 and metrics["obs"] >= 1000
