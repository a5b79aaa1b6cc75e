"""The properties that a preprocessor must have. Each raises a Finding that says what is wrong and how to fix it."""

import functools
import io
import pickle
import random
import re
import timeit
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from rlpipe.data import batch as batches
from rlpipe.data.batch import Batch
from rlpipe.errors import InputError, PluginError, describe_exception
from rlpipe.lab.state import changes, fingerprints, holdings
from rlpipe.preprocess.chain import Chain
from rlpipe.system.devices import CPU, META
from rlpipe.training.checkpoint import portable

_BUFFER_ADVICE = "Keep it in a buffer, with self.register_buffer(name, tensor), or in a RunningMoments."
_MIXED_DEVICES = re.compile(r"expected device|same device|two different devices|on (the )?device|device type", re.I)


class Finding(Exception):
    def __init__(self, problem: str, fix: str, *, fails: bool = True) -> None:
        super().__init__(problem)
        self.fix, self.fails = fix, fails


@dataclass(frozen=True)
class Bench:
    """A way to make the preprocessor anew, as a chain of its own, and two rollouts for it to see."""

    make: Callable[[torch.device], Chain]
    obs: tuple[Batch, Batch]
    outcomes: tuple[Batch, Batch]

    def trained(self, chain: Chain | None = None, part: int = 0) -> Chain:
        return _update(chain or self.make(CPU), self.obs[part], self.outcomes[part])

    def calls(self, chain: Chain) -> Iterator[tuple[str, Callable[[Tensor], Tensor], Tensor]]:
        """Each `preprocess_*` method by name, as a function, with an input that it has not learnt from."""
        stage = chain.stages[0]
        obs, reward = chain.preprocess_obs(self.obs[1], 0)[stage.key], self.outcomes[1]["reward"].clone()
        for method, value in (("preprocess_obs", obs), ("preprocess_rew", reward)):
            yield method, functools.partial(stage.transform, method), value

    def outputs(self, chain: Chain) -> list[Tensor]:
        return [call(value) for _, call, value in self.calls(chain)]


def leaves_input_alone(bench: Bench) -> None:
    for method, call, value in bench.calls(bench.trained()):
        before = value.clone()
        with torch.enable_grad():  # autograd notices also a write that happens to leave these values as they were
            witness = (value * torch.ones((), requires_grad=True)).sum()
        call(value)
        if not _same(before, value) or not _differentiates(witness):
            raise Finding(f"{method} changes its input in place.", "Write x = x - y, not x -= y or x.sub_(y).")


def leaves_state_alone(bench: Bench) -> None:
    chain = bench.trained()
    for method, call, value in bench.calls(chain):
        before = fingerprints(chain)
        call(value)
        if changed := changes(before, fingerprints(chain)):
            raise Finding(f"{method} changes {changed}.", f"Move that into {method.replace('preprocess', 'update')}.")


def draws_no_random_numbers(bench: Bench) -> None:
    def generators() -> bytes:
        return pickle.dumps((torch.get_rng_state().numpy(), np.random.get_state(), random.getstate()))

    chain = bench.trained()
    for method, call, value in bench.calls(chain):
        before, state = generators(), fingerprints(chain)
        repeats = _same(call(value.clone()), call(value.clone()))
        if generators() != before or not (repeats or changes(state, fingerprints(chain))):
            fix = "Acting and learning must see the same values. Draw in setup or update_*, into a buffer."
            raise Finding(f"{method} draws random numbers.", fix)


def ignores_rest_of_batch(bench: Bench) -> None:
    for method, call, value in bench.calls(bench.trained()):
        whole = call(value.clone())
        picks: list[Any] = [slice(-1, None), slice(len(value) // 2), torch.arange(len(value)).flip(0)]
        if method == "preprocess_rew":  # any shape, and single rewards that are not 0
            picks += [value != 0, value == 0, value == value.max(), (slice(None), 0), (None, ...)]
        for pick in picks:
            if value[pick].numel() and not _same(call(value[pick].clone()), whole[pick], tolerance=1e-4):
                fix = "Acting and learning use different batches. Gather statistics in update_*, not here."
                raise Finding(f"{method} gives a sample another result in another batch.", fix)


def stays_finite(bench: Bench) -> None:
    silent = bench.outcomes[0] | {"reward": torch.zeros_like(bench.outcomes[0]["reward"])}
    cases = {"real play": (bench.obs[0], bench.outcomes[0])}
    for shade in (0, 100):
        screen = batches.map(lambda raw: torch.full_like(raw, shade), bench.obs[0])  # noqa: B023 - used at once
        cases[f"a constant screen of {shade} and all-zero rewards"] = screen, silent
    for case, (obs, outcome) in cases.items():
        chain = _update(bench.make(CPU), obs, outcome)
        # The statistics of a still screen will meet a moving one in the next rollout.
        seen = [*chain.preprocess_obs(obs).values(), *chain.preprocess_obs(bench.obs[1]).values()]
        rewards = [chain.preprocess_rew(outcome["reward"])]
        for method, results in (("preprocess_obs", seen), ("preprocess_rew", rewards)):
            if not all(result.isfinite().all() for result in results):
                fix = "Add a small epsilon to whatever you divide by, or take a root or logarithm of."
                raise Finding(f"{method} gives a NaN or an infinity after {case}.", fix)


def survives_checkpoint(bench: Bench) -> None:
    original, restored, file = bench.make(CPU), bench.make(CPU), io.BytesIO()
    fresh = fingerprints(original)
    torch.save(portable(bench.trained(original).state_dict(), "its state"), file)
    file.seek(0)
    try:
        restored.load_state_dict(torch.load(file, weights_only=True))
    except RuntimeError as error:
        cause = str(error).splitlines()[-1].strip()
        fix = "Create all state in setup, in its final shape."
        raise Finding(f"its saved state does not load into a new instance: {cause}", fix) from None
    lost = changes(fingerprints(original), fingerprints(restored), among=fresh)
    for _ in range(2):  # a lost counter shows only in the next update
        if not all(map(_same, bench.outputs(original), bench.outputs(restored))):
            problem = f"{lost or 'some state'} is lost in a checkpoint, so a restored copy gives other results."
            raise Finding(problem, _BUFFER_ADVICE)
        original, restored = bench.trained(original, part=1), bench.trained(restored, part=1)
    if lost:
        raise Finding(f"{lost} changes in update_* but is lost in a checkpoint.", _BUFFER_ADVICE)


def stays_on_device(bench: Bench) -> None:
    """The meta device stands in for a GPU: it holds no values, and refuses to mix with the CPU."""
    try:
        chain = bench.make(META)
        tensors = {name: value for name, value in holdings(chain) if isinstance(value, Tensor)}
        if left := [name for name, value in tensors.items() if value.ndim and value.is_cpu]:
            raise Finding(f"self.{left[0]} stays on the CPU when the stage moves to a GPU.", _BUFFER_ADVICE)
        obs, outcome = (batches.map(lambda value: value.to(META), part[0]) for part in (bench.obs, bench.outcomes))
        _update(chain, obs, outcome)
        if not all(
            value.is_meta for value in (*chain.preprocess_obs(obs).values(), chain.preprocess_rew(outcome["reward"]))
        ):
            fix = "Pass device=obs.device to what you create."
            raise Finding("it returns a tensor on another device than its input's.", fix)
    except (InputError, PluginError) as error:
        cause: BaseException = error
        while cause.__cause__:
            cause = cause.__cause__
        lines = describe_exception(cause).rpartition(f"{type(cause).__name__}: ")[0].rstrip()
        if _MIXED_DEVICES.search(str(cause)) and "numpy" not in str(cause):
            fix = "Pass device=obs.device to what you create, and keep constants in buffers."
            raise Finding(f"it mixes tensors on the CPU with those on its device:\n{lines}", fix) from None
        fix = "On a GPU that is slow. Avoid .item(), .numpy(), `if tensor` and x[mask]; use torch.where."
        raise Finding(
            f"it reads values back to the host, and could not be checked past there:\n{lines}", fix, fails=False
        ) from None


def cost(bench: Bench) -> str:
    chain = bench.trained()
    stage, (_, _, obs), outcome = chain.stages[0], next(bench.calls(chain)), bench.outcomes[1]
    reward, costs = outcome["reward"], []
    for used, method, arguments, rows in (
        (stage.changes_obs, "preprocess_obs", [obs], len(obs)),
        (stage.updates_obs, "update_obs", [obs], len(obs)),
        (stage.changes_rew, "preprocess_rew", [reward], reward.numel()),
        (stage.updates_rew, "update_rew", outcome.values(), reward.numel()),
    ):
        if used:
            call = functools.partial(stage.update if method.startswith("update") else stage.call, method, *arguments)
            costs.append(f"{method} {1e6 * min(timeit.repeat(call, number=1, repeat=3)) / rows:.3g} ms")
    return f"{', '.join(costs)} (CPU)"


def _update(chain: Chain, obs: Batch, outcome: Batch) -> Chain:
    chain.update_obs(lambda: [obs])
    chain.update_rew(**outcome)
    return chain


def _differentiates(result: Tensor) -> bool:
    with suppress(RuntimeError):
        result.backward()
        return True
    return False


def _same(one: Tensor, other: Tensor, tolerance: float = 0.0) -> bool:
    floor = tolerance * float(other.nan_to_num(0, 0, 0).abs().max())
    return one.shape == other.shape and torch.allclose(one, other, rtol=0, atol=floor, equal_nan=True)


PROPERTIES: dict[str, Callable[[Bench], str | None]] = {
    "leaves its input alone": leaves_input_alone,
    "changes state only in update_*": leaves_state_alone,
    "draws no random numbers": draws_no_random_numbers,
    "treats each sample on its own": ignores_rest_of_batch,
    "gives finite outputs": stays_finite,
    "survives a checkpoint": survives_checkpoint,
    "stays on its device": stays_on_device,
    "cost per 1,000 frames": cost,
}
