"""`compile: true`, held to what a CUDA graph needs."""

import random

import pytest
import torch

import rlpipe
from rlpipe.checks.lint import lint
from rlpipe.checks.monitor import Monitor
from support import KINDS, TINY_CARTPOLE, TINY_FRAMES, TINY_Q, assembled, settings, trainer_for
from support.compiling import Launches, compiling
from support.ideas import DIAL

CHAIN = ["standardize_obs", "affine_obs", "scale_reward"]
SMALL = settings(TINY_CARTPOLE, network={"encoder": {"type": "mlp", "hidden": [4]}, "share": "all"})
FALLING = {"clip_schedule": "linear", "entropy_schedule": "linear"}
CASES = {
    # The rate falls to 0 in the second update, and the third shows what that did.
    "ppo": settings(
        SMALL,
        preprocessors=CHAIN,
        network__memory={"type": "lstm", "size": 4},
        learner=SMALL["learner"] | {"sequence": 2, "anneal_steps": 64} | FALLING,
    ),
    "r2d2": settings(
        SMALL,
        preprocessors=CHAIN,
        network__memory={"type": "gru", "size": 4},
        learner=TINY_Q | {"sequence": 2, "n_step": 2, "sampler": "prioritized", "gradient_steps": 3, "capacity": 100},
    ),
    "kinds": settings(TINY_FRAMES, preprocessors=KINDS, network={}, learner__bonus_stream={}),
    "ideas": settings(
        TINY_FRAMES,
        env=DIAL | {"num_envs": 2},
        preprocessors=["support.ideas:Echoing", "trail", "scale_obs", "support.ideas:Fading", "delay_reward"],
    ),
    "sprint2": settings(
        TINY_FRAMES,
        network={"encoder": {"type": "pooled_cnn", "channels": [4, 4, 4], "hidden": 32}},
        learner__optimizer="muon",
        preprocessors=[{"type": "standardize_obs", "dead_zone": 6}, "adaptive_life_penalty"],
        learner__inverse_weight=1,
        learner__prediction_weight=1,
        learner__value_lambda=0.9,
    ),
}


def losses(metrics):
    return {key: value for key, value in metrics.items() if not key.endswith("seconds")}


@pytest.mark.parametrize("case", CASES)
@pytest.mark.slow
def test_a_step_is_one_graph_on_memory_that_stays_put_and_gives_the_eager_results(case):
    with compiling() as graphs, trainer_for(settings(CASES[case], compile=True)) as trainer:
        compiled = [losses(trainer.update().metrics) for _ in range(2)]
        with Launches() as launches:
            compiled.append(losses(trainer.update().metrics))
        assert not trainer.learner.task.errors
    with trainer_for(CASES[case]) as trainer:
        for metrics in compiled:
            assert metrics == pytest.approx(losses(trainer.update().metrics), rel=1e-3, abs=1e-5)

    acting, learning = graphs
    assert ("amax" if case == "r2d2" else "log_softmax") in acting.code
    assert all(part in learning.code for part in ("index_select", "_backward", "vector_norm", "sqrt"))
    for graph in graphs:
        assert graph.written and set(graph.written) <= set(graph.static) and len(graph.addresses) == 1
    # Dynamo looks at a float64 scalar only while that is on the CPU.
    between = " ".join(name for name in launches.names if "_local_scalar" not in name).split("graph")
    assert len(between) - 1 == 15 + (3 if case == "r2d2" else 4)
    steady = [*between[1:15], between[-2]]
    assert max(len(names.split()) for names in steady) <= 5


class Reads(rlpipe.Preprocessor):
    def preprocess_obs(self, obs):
        return obs if obs.max() > 1e9 else obs / 2


class Counts(rlpipe.Preprocessor):
    factor = 1

    def preprocess_obs(self, obs):
        return obs * self.factor


class Acts(rlpipe.PPO):
    def act(self, batch, generator, greedy=False):
        decision = super().act(batch, generator, greedy)
        return decision | {"action": decision["action"] * 0}


def test_a_plugin_that_cannot_be_traced_is_named_and_the_run_goes_on_uncompiled():
    values = settings(SMALL, preprocessors=["clip_obs", f"{__name__}:Reads"])
    with compiling() as graphs, trainer_for(settings(values, compile=True)) as trainer, trainer_for(values) as eager:
        monitor, lines = Monitor(trainer.parts), []
        for _ in range(2):
            update = trainer.update()
            assert losses(update.metrics) == pytest.approx(losses(eager.update().metrics), rel=1e-3, abs=1e-5)
            lines += monitor.warnings(update)
    assert not graphs and [line.partition(" runs")[0][9:] for line in lines] == ["an acting step", "a gradient step"]
    assert all('preprocess_obs of the preprocessor "Reads" (line' in line for line in lines)


def test_an_attribute_that_keeps_changing_is_never_stale_and_is_named():
    with compiling():
        parts = assembled(settings(SMALL, preprocessors=["clip_obs", f"{__name__}:Counts"], compile=True))
        chain, task = parts.chain, parts.learner.task
        preprocess = task.compiled(lambda batch: chain.preprocess_obs(batch))
        for chain.plugins[1].factor in range(2, 9):
            (obs,) = preprocess({chain.keys[0]: torch.ones(1, 4)}).values()
            assert obs.unique().item() == chain.plugins[1].factor
    (error,) = task.errors
    assert parts.blamed_for(error.frames) == 'the preprocessor "Counts"'
    assert "reads a Python value that keeps changing" in error.reason and "factor" in error.reason


def test_a_subclasss_own_act_is_never_skipped():
    values = settings(SMALL, compile=True, learner__type=f"{__name__}:Acts")
    assert "has its own act" in lint(assembled(values))[0]
    with compiling(), trainer_for(values) as trainer:
        assert not trainer.collector.collect(torch.Generator()).read(["action"])["action"].any()


def test_a_function_that_draws_from_its_own_python_generator_is_not_frozen():
    generator, twin = random.Random(0), random.Random(0)
    with compiling() as graphs:
        task = assembled(settings(SMALL, compile=True)).learner.task
        noisy = task.compiled(lambda obs: obs + generator.random())
        drawn = [noisy(torch.zeros(())).item() for _ in range(8)]
    assert drawn == pytest.approx([twin.random() for _ in range(8)]) and len(task.errors) == 1 and not graphs


def test_each_of_two_gradient_steps_keeps_its_own_learning_rate():
    with compiling():
        learner = assembled(settings(SMALL, compile=True, learner__max_grad_norm=None)).learner
        weights = [torch.nn.Parameter(torch.zeros(1)) for _ in range(2)]
        losses_ = [lambda: (weights[0].sum(), {}), lambda: (weights[1].sum(), {})]
        steps = [
            learner.task.gradient_step(loss, [weight], learner.options)
            for loss, weight in zip(losses_, weights, strict=True)
        ]
        for step, lr in zip(steps, (1e-2, 1e-5), strict=True):
            step.set_lr(lr)
        for step in steps:
            step()
    assert not learner.task.errors and [weight.item() for weight in weights] == pytest.approx([-1e-2, -1e-5], rel=1e-3)


def test_a_compiled_function_marks_no_step_so_that_two_forward_passes_can_share_a_backward(monkeypatch):
    marks = []
    monkeypatch.setattr(torch.compiler, "cudagraph_mark_step_begin", lambda: marks.append(None))
    with compiling(), trainer_for(settings(SMALL, compile=True)) as trainer:
        double = trainer.learner.task.compiled(lambda obs: 2 * obs)
        assert double(torch.ones(1)) + double(torch.ones(1)) == 4 and not marks
        trainer.collector.collect(torch.Generator())
    assert len(marks) == 15  # the first of the 16 acting steps has nothing to store, and is no graph
