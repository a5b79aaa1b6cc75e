from statistics import fmean

import pytest
import torch

import rlpipe
from rlpipe.learners.losses import compress, expand
from support import TINY_CARTPOLE, TINY_Q, rows, settings, toy, trainer_for


@pytest.mark.parametrize(("memory", "low", "high"), [("lstm", 0.95, 1), ("none", 0.35, 0.65)])
@pytest.mark.slow
def test_recall_is_solved_with_memory_and_not_without(memory, low, high):
    learner = {
        "type": "recurrent_q",
        "lr": 5e-3,
        "min_fill": 200,
        "epsilon_steps": 1500,
        "target_period": 20,
        "gradient_steps": 16,
    }
    network = {"encoder": {"type": "mlp", "hidden": [16]}, "memory": {"type": memory, "size": 16}, "share": "all"}
    rlpipe.run(
        settings(TINY_CARTPOLE, env=toy("Recall"), network=network, learner=learner | {"sequence": 8}, steps=4000)
    )
    assert low <= fmean(game.score for game in rlpipe.load_agent("results").evaluate(200, greedy=True)) <= high


@pytest.mark.parametrize("options", [{}, {"double": False, "value_rescaling": True, "dueling": False}])
@pytest.mark.parametrize(("memory", "sequence"), [("none", 1), ("none", 4), ("gru", 4), ("lstm", 1)])
def test_the_loss_equals_a_step_by_step_loop(memory, sequence, options):
    learner = TINY_Q | {"sequence": sequence, "burn_in": 2, "sampler": "prioritized", "lr": 0.02} | options
    values = settings(TINY_CARTPOLE, env__kwargs={"max_episode_steps": 11}, network={"memory": memory}, learner=learner)
    with trainer_for(values) as trainer:
        for _ in range(3):
            trainer.update()
    q = trainer.learner
    batch = q.replay.sample(40, torch.Generator().manual_seed(0))

    def unroll(network):
        state, found = batch["state"], []
        for obs, first in zip(batch["obs/state"], batch["first"], strict=True):
            (step,), _, state = network({"obs/state": obs}, state, first[None])
            found.append(step)
        return torch.stack(found)[q.burn_in :].detach()

    online, target, losses = unroll(q.online), unroll(q.target), []
    h, inverse = (compress, expand) if options else (torch.clone, torch.clone)
    for t, b in batch["mask"].nonzero().tolist():
        later = t + batch["horizon"][t, b]
        bootstrap = target[later, b, (target if options else online)[later, b].argmax()]
        wanted = h(batch["returns"][t, b] + batch["discount"][t, b] * inverse(bootstrap))
        losses.append(batch["weight"][b] * (online[t, b, batch["action"][q.burn_in + t, b, 0]] - wanted) ** 2 / 2)
    assert not torch.equal(online, target) and batch["weight"].min() < 1
    torch.testing.assert_close(q.loss(batch)[0], torch.stack(losses).mean())


def test_epsilon_falls_on_schedule_and_learning_waits_for_the_minimum_fill():
    learner = TINY_Q | {"min_fill": 150, "epsilon_steps": 128, "epsilon_end": 0.2}
    logged = rows(rlpipe.run(settings(TINY_CARTPOLE, learner=learner))[0] / "metrics.csv")
    assert [float(row["epsilon"]) for row in logged] == pytest.approx([1, 0.6, 0.2, 0.2])
    assert [bool(row["q_loss"]) for row in logged] == [False, False, True, True]


def test_the_target_network_is_copied_on_its_period():
    with trainer_for(settings(TINY_CARTPOLE, learner=TINY_Q | {"target_period": 4})) as trainer:
        q, same = trainer.learner, []
        for _ in range(4):
            trainer.update()
            same.append(torch.equal(q.online.head.value.weight, q.target.head.value.weight))
    assert same == [False, True, False, True]
