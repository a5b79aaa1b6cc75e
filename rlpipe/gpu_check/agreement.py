"""Tells whether a device computes what the CPU does in eager float32.

Both sides play and learn with the same random numbers, at a rate too small for rounding to grow into other actions.
"""

from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from rlpipe import plugins
from rlpipe.config.experiment import read_experiment
from rlpipe.envs.made_up import MadeUpPlay
from rlpipe.errors import RunError
from rlpipe.system.devices import CPU, kernel_settings
from rlpipe.train.build import assemble
from rlpipe.train.loop import Trainer
from rlpipe.train.rollouts import as_played, observations

Settings = Mapping[str, Any]
Metrics = Sequence[Mapping[str, float]]  # of each update

TOLERANCE = 1e-2  # of a metric's size, or of 0.1 if that is larger
_UPDATES = 3  # enough for CUDA to warm a graph up, record it and replay it

_SMALL: dict[str, Any] = {
    "env": {"game": "breakout", "num_envs": 2, "size": 24, "stack": 2, "color": True},
    "network": {"encoder": {"type": "small_cnn", "channels": [4, 4, 4], "hidden": 16}},
    "learner": {"rollout": 16, "minibatch": 16, "epochs": 2, "lr": 1e-5},
    "steps": 128,
}
_REPLAY = {"type": "recurrent_q", "capacity": 160, "min_fill": 32, "gradient_steps": 2, "minibatch": 16, "lr": 1e-5}
_OPTIONS = {"crop": {"top": 2}, "resize": {"size": 16}, "count_bonus": {"buckets": 999}, "re3": {"memory": 50}}

LEARNERS: dict[str, Settings] = {
    "ppo": _SMALL | {"preprocessors": ["edges", "standardize_obs", "scale_reward"]},
    "sprint2": _SMALL | {"extends": "sprint2", "network": {}},
    "ppo with an LSTM": _SMALL | {"network": _SMALL["network"] | {"memory": {"type": "lstm", "size": 8}}},
    "recurrent_q": _SMALL | {"learner": _REPLAY | {"sampler": "prioritized"}},
    "recurrent_q with a GRU": _SMALL
    | {"network": _SMALL["network"] | {"memory": {"type": "gru", "size": 8}}, "learner": _REPLAY | {"sequence": 4}},
}


def built_in_stages() -> dict[str, Settings]:
    registered = plugins.registered("preprocessor")
    names = [name for name, claims in registered.items() if claims[0].module.startswith("rlpipe_preprocessors.")]
    return {
        name: _SMALL | {"preprocessors": [{"type": name, **_OPTIONS.get(name, {})}, "standardize_obs"], "network": {}}
        for name in names
    }


def compare_with_cpu(cases: Mapping[str, Settings], device: torch.device) -> str:
    """Tries every case, and then raises if any has failed."""
    largest = 0.0
    failures = []
    for name, settings in cases.items():
        redraws = not settings.get("compile")  # what is compiled here draws nothing of its own
        try:
            expected = learn({**settings, "compile": False}, CPU, redraws)
            difference = disagreement(expected, learn(settings, device, redraws))
        except Exception as error:
            failures.append(f"{name}: {' '.join(str(error).split())[:200]}")
            continue
        if not difference <= TOLERANCE:
            failures.append(f"{name} differs by {difference:.1e}")
        largest = max(largest, difference)
    if failures:
        raise RunError("; ".join(failures))
    return f"the largest difference is {largest:.1e}"


def learn(settings: Settings, device: torch.device, redraws: bool) -> Metrics:
    """Trains on made-up play. If it `redraws`, all random numbers come from the CPU."""
    found = []
    generator = torch.Generator().manual_seed(0)
    with kernel_settings("float32", True, device), DrawsOnTheCpu() if redraws else nullcontext():
        parts = assemble(read_experiment(settings)[0].config, device)
        trainer = Trainer(parts, [MadeUpPlay(parts.spaces, parts.config.env.num_envs)])
        collector = trainer.collector.start()
        parts.chain.warm_up(observations(parts.chain, collector.collect(generator)))
        for _ in range(_UPDATES):
            rollout = collector.collect(generator)
            played = as_played(parts.chain, rollout)
            measured = trainer.learn(rollout, played, generator)
            metrics = {**measured.learner, **measured.inputs, **trainer.update_stages(played)}
            found.append({name: float(value) for name, value in metrics.items()})
            trainer.step += rollout.size
    if settings.get("compile"):
        require_graphs(trainer)
    return found


def require_graphs(trainer: Trainer) -> None:
    if errors := getattr(trainer.learner.task, "errors", []):
        raise RunError(f"{errors[0].work} runs uncompiled: {errors[0].reason}")
    if skips := torch._dynamo.utils.counters["inductor"].pop("cudagraph_skips", 0):
        raise RunError(f"CUDA did not capture {skips} of the compiled graphs")


def disagreement(expected: Metrics, found: Metrics) -> float:
    pairs = torch.tensor([(one[key], other[key]) for one, other in zip(expected, found, strict=True) for key in one])
    return float(((pairs[:, 0] - pairs[:, 1]).abs() / pairs[:, 0].abs().clamp(min=0.1)).max())  # which keeps a NaN


class DrawsOnTheCpu(TorchFunctionMode):
    """Each device's generators give other numbers, so all are drawn from one on the CPU, and moved."""

    def __init__(self) -> None:
        super().__init__()
        self.generator = torch.Generator().manual_seed(0)

    def __torch_function__(self, function: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name = getattr(function, "__name__", "")
        kwargs = dict(kwargs or {})
        if name in ("rand_like", "randn_like"):
            function = getattr(torch, name.removesuffix("_like"))
            kwargs = {"device": args[0].device}
            args = [args[0].shape]
        elif name not in ("rand", "randn", "randint", "randperm"):
            return function(*args, **kwargs)
        return function(*args, **kwargs | {"device": "cpu", "generator": self.generator}).to(kwargs.get("device"))
