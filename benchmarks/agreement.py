"""Whether a device computes what the CPU does in eager float32: `agreement.py CASE...`.

Both sides play and learn with the same random numbers, at a rate too small for rounding to grow into other actions.
"""

import sys
from contextlib import nullcontext
from importlib.metadata import entry_points

import torch
from common import ROOT
from torch.overrides import TorchFunctionMode

from rlpipe.system.devices import kernel_settings, pick_device
from rlpipe.train.rollouts import observations

sys.path.append(str(ROOT / "tests"))
from support import TINY_FRAMES, TINY_Q, learn, settings, toy, trainer_for

UPDATES = 3  # enough for CUDA to warm a graph up, record it and replay it
TOLERANCE = 1e-2  # of a metric's size, or of 0.1 if that is larger

_BASE = settings(
    TINY_FRAMES, env=toy("Spaces", observation="image_first") | {"num_envs": 2, "stack": 2}, learner__lr=1e-5
)
_Q = TINY_Q | {"lr": 1e-5, "sampler": "prioritized"}
_OPTIONS = {"crop": {"top": 2}, "resize": {"size": 16}, "count_bonus": {"buckets": 999}, "re3": {"memory": 50}}
_LEARNERS = {
    "ppo": settings(_BASE, preprocessors=["standardize_obs", "scale_reward"]),
    "ppo with an LSTM": settings(_BASE, network__memory={"type": "lstm", "size": 8}, learner__sequence=4),
    "sprint2": {"extends": "sprint2"} | settings(_BASE, network={}),
    "recurrent_q": settings(_BASE, learner=_Q),
    "recurrent_q with a GRU": settings(_BASE, network__memory={"type": "gru", "size": 8}, learner=_Q | {"sequence": 4}),
}
BUILT_INS = {
    name: settings(_BASE, preprocessors=[{"type": name, **_OPTIONS.get(name, {})}, "standardize_obs"], network={})
    for name in sorted(each.name for each in entry_points(group="rlpipe.preprocessors") if each.dist.name == "rlpipe")
}
CASES = BUILT_INS | _LEARNERS | {f"{name}, compiled": values | {"compile": True} for name, values in _LEARNERS.items()}


class DrawsOnTheCpu(TorchFunctionMode):
    """Each device's generators give other numbers, so all are drawn from one on the CPU, and moved."""

    def __init__(self) -> None:
        super().__init__()
        self.generator = torch.Generator().manual_seed(0)

    def __torch_function__(self, function, types, args=(), kwargs=None):
        name, kwargs = getattr(function, "__name__", ""), dict(kwargs or {})
        if name in ("rand_like", "randn_like"):
            function, args, kwargs = getattr(torch, name[:-5]), [args[0].shape], {"device": args[0].device}
        elif name not in ("rand", "randn", "randint", "randperm"):
            return function(*args, **kwargs)
        return function(*args, **kwargs | {"device": "cpu", "generator": self.generator}).to(kwargs.get("device"))


def metrics(values: dict, device: torch.device, redraw: bool) -> list[dict[str, float]]:
    found, generator = [], torch.Generator().manual_seed(0)
    with (
        kernel_settings("float32", True, device),
        DrawsOnTheCpu() if redraw else nullcontext(),
        trainer_for(values, device, start=False) as trainer,
    ):
        trainer.collector.start()
        for _ in range(UPDATES):
            rollout = trainer.collector.collect(generator)
            if not trainer.chain.is_warm:  # on the policy's own play, so that both devices see the same frames
                trainer.chain.warm_up(observations(trainer.chain, rollout))
                rollout = trainer.collector.collect(generator)
            found.append({name: float(value) for name, value in learn(trainer, rollout, generator).items()})
            trainer.step += rollout.size
        if errors := getattr(trainer.learner.task, "errors", []):
            raise RuntimeError(f"{errors[0].work} is no graph: {errors[0].reason}")
    if skips := torch._dynamo.utils.counters["inductor"]["cudagraph_skips"]:
        raise RuntimeError(f"{skips} compiled graph(s) were not captured by CUDA")
    return found


def disagreement(expected: list[dict[str, float]], found: list[dict[str, float]]) -> float:
    pairs = torch.tensor([(one[key], other[key]) for one, other in zip(expected, found, strict=True) for key in one])
    return float(((pairs[:, 0] - pairs[:, 1]).abs() / pairs[:, 0].abs().clamp(min=0.1)).max())  # which keeps a NaN


def main() -> None:
    torch.set_num_threads(1)
    worst, failed = 0.0, []
    for name in sys.argv[1:]:
        try:
            redraw = not CASES[name].get("compile")  # what is compiled here draws nothing of its own
            expected = metrics(CASES[name] | {"compile": False}, torch.device("cpu"), redraw)
            difference = disagreement(expected, metrics(CASES[name], pick_device("auto"), redraw))
            if not difference <= TOLERANCE:
                failed.append(f"{name} differs by {difference:.1e}")
            worst = max(worst, difference)
        except Exception as error:
            failed.append(f"{name}: {' '.join(str(error).split())[:200]}")
    if failed:
        sys.exit("; ".join(failed))
    print(f"the largest difference is {worst:.1e}")


if __name__ == "__main__":
    main()
