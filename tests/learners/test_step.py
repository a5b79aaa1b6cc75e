from pathlib import Path

import pytest
import torch

import rlpipe
from rlpipe import InputError, RunError
from support import TINY_CARTPOLE, TINY_Q, assembled, outcome, rows, settings, trainer_for
from support.compiling import compiling

SHORT = settings(TINY_CARTPOLE, steps=128, learner__anneal_steps=128)
# Muon takes no biases, and the other two no plain step.
USABLE = sorted(
    name
    for name, value in vars(torch.optim).items()
    if isinstance(value, type) and name not in ("Optimizer", "Muon", "LBFGS", "SparseAdam")
)


def resumed_and_unbroken(values):
    rlpipe.run(settings(values, steps=64))
    return outcome(rlpipe.run(values)[0]), outcome(rlpipe.run(values, out="twin")[0])


@pytest.mark.parametrize("name", USABLE)
def test_any_torch_optimiser_resumes_exactly(name):
    momentum = {"momentum": 0.9} if name in ("SGD", "RMSprop") else {}
    resumed, unbroken = resumed_and_unbroken(
        settings(SHORT, learner__optimizer={"type": f"torch.optim:{name}", **momentum})
    )
    assert resumed == unbroken and resumed["helpers"]["optimizer"]["state"]


@pytest.mark.parametrize("learner", [{"sampler": "full", "epochs": 1, "rollout": 16}, TINY_Q | {"gradient_steps": 1}])
def test_sgd_moves_the_weights_by_the_rate_times_the_bounded_norm(learner):
    options = {"optimizer": "sgd", "lr": 0.5, "max_grad_norm": 0.01}
    with trainer_for(settings(SHORT, learner=learner | options)) as trainer:
        before = torch.nn.utils.parameters_to_vector(trainer.learner.parameters())
        assert trainer.update().metrics["grad_norm"] > 0.01
        moved = torch.nn.utils.parameters_to_vector(trainer.learner.parameters()) - before
    assert moved.norm().item() == pytest.approx(0.005, rel=1e-3)


def test_the_optimiser_gets_its_options_and_the_learners_rate_and_epsilon():
    optimizer = {"type": "adamw", "weight_decay": "1e-1", "betas": [0.8, 0.9]}
    with trainer_for(settings(SHORT, learner__optimizer=optimizer, learner__adam_eps=1e-3)) as trainer:
        (group,) = trainer.learner.gradient_step.state_dict()["param_groups"]
    assert [group[key] for key in ("weight_decay", "betas", "eps", "lr")] == [0.1, (0.8, 0.9), 1e-3, 2.5e-4]


@pytest.mark.parametrize(
    ("written", "changes", "expected"),
    [
        ("adamw", {"learner.optimizer.weight_decay": 0.5}, {"type": "adamw", "weight_decay": 0.5}),
        ({"type": "sgd", "momentum": 0.5}, {"learner.optimizer": "sgd"}, {"type": "sgd", "momentum": 0.5}),
        ({"type": "sgd", "weight_decay": 0.5}, {"learner.optimizer": "radam"}, {"type": "radam", "weight_decay": 0}),
        ({"amsgrad": True}, {}, {"type": "adam", "amsgrad": True}),
    ],
)
def test_the_optimiser_is_layered_as_any_component_is(written, changes, expected):
    (folder,) = rlpipe.run(settings(SHORT, steps=64, learner__optimizer=written), overrides=changes)
    assert rlpipe.load_agent(folder).learner.options.optimizer.model_dump().items() >= expected.items()


def test_an_optimiser_in_a_file_travels_with_the_run_and_another_one_is_another_run():
    Path("mine.py").write_text("import torch\nclass Mine(torch.optim.RMSprop): pass\n")
    (folder,) = rlpipe.run(settings(SHORT, steps=64, learner__optimizer="mine.py:Mine"))
    Path("mine.py").unlink()
    rlpipe.run(folder, overrides={"steps": 128})
    assert len(rows(folder / "metrics.csv")) == 2
    with pytest.raises(InputError, match=r"learner\.optimizer: Mine there, adam here"):
        rlpipe.run(SHORT)


@pytest.mark.parametrize(
    ("optimizer", "message"),
    [
        ("adma", 'unknown optimizer "adma". Did you mean "adam"'),
        ({"type": "adam", "lr": 1}, "Write learner.lr instead"),
        ({"type": "adam", "eps": 1}, "Write learner.adam_eps instead"),
        ({"type": "sgd", "momentun": 1}, 'Did you mean "momentum"'),
        ({"type": "sgd", "momentum": -1}, "Invalid momentum"),
        ("torch.optim:LBFGS", "needs a closure"),
        ("torch.optim:SparseAdam", "cannot be used.*dense gradients"),
        ("torch.nn:Linear", "must be a subclass of torch.optim.Optimizer"),
    ],
)
def test_an_optimiser_that_cannot_work_is_refused_before_anything_is_created(optimizer, message):
    with pytest.raises(InputError, match=message):
        rlpipe.run(settings(SHORT, learner__optimizer=optimizer))
    assert not Path("results").exists()


@pytest.mark.slow
def test_compile_can_be_switched_on_and_off_between_resumes():
    values = settings(
        TINY_CARTPOLE, learner__anneal_steps=192, steps=192, network={"encoder": {"type": "mlp", "hidden": [4]}}
    )
    rlpipe.run(settings(values, steps=64))
    with compiling():
        rlpipe.run(settings(values, steps=128, compile=True))
    mixed, eager = (rlpipe.load_agent(rlpipe.run(values, out=out)[0]).learner for out in ("results", "twin"))
    torch.testing.assert_close(mixed.state_dict(), eager.state_dict())


def test_a_learner_of_ones_own_keeps_an_option_named_optimizer_as_text():
    assert (
        assembled(settings(SHORT, learner={"type": "support.plugins:Hoarder", "optimizer": "SGD"})).learner.kind
        == "SGD"
    )


def test_optimisers_in_a_list_a_dict_or_a_submodule_are_saved():
    resumed, unbroken = resumed_and_unbroken(settings(SHORT, learner={"type": "support.plugins:Hoarder"}))
    assert resumed == unbroken and resumed["helpers"].keys() == {"listed.0", "named.a.0", "parts.2.own"}


def test_an_optimiser_that_an_older_checkpoint_lacks_starts_afresh_with_a_warning(capsys):
    values = settings(SHORT, learner={"type": "support.plugins:Hoarder"})
    (folder,) = rlpipe.run(settings(values, steps=64))
    torch.save(torch.load(folder / "checkpoint.pt") | {"helpers": {}}, folder / "checkpoint.pt")
    rlpipe.run(values)
    assert "listed.0" in capsys.readouterr().err and len(rows(folder / "metrics.csv")) == 2


def test_a_learners_metric_is_guarded_and_cannot_replace_the_logs_own_columns(capsys):
    def run(name, value):
        learner = {"type": "support.plugins:Reports", "name": name, "value": value}
        return rows(rlpipe.run(settings(SHORT, learner=learner), overwrite=True)[0] / "metrics.csv")[0]

    with pytest.raises(RunError, match="the metric loss/total a NaN"):
        run("loss/total", "nan")
    assert run("_range/obs", "3")["_range/obs"] == "3"
    assert run("step", "3")["step"] == "64" and 'metric "step" is not logged' in capsys.readouterr().err
