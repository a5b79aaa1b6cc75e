"""The properties that every preprocessor must have. Each raises a Finding that says what is wrong and how to fix it."""

import functools
import io
import re
import sys
import timeit
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import torch
from torch import Tensor

from rlpipe.checks.bench import BUFFER_ADVICE, Bench, Finding, same, subject, teach
from rlpipe.checks.state import changes, fingerprints, holdings
from rlpipe.errors import InputError, PluginError, describe_exception
from rlpipe.preprocess.chain import Chain
from rlpipe.preprocess.slips import AUGMENT_INSTEAD, random_states
from rlpipe.preprocess.state import AttributeState, UnsavedStateError, digest_of, find_helpers
from rlpipe.system.devices import CPU, META
from rlpipe.training.checkpoint import portable

_MIXED_DEVICES = re.compile(r"expected device|same device|two different devices|on (the )?device|device type", re.I)
_READS_BACK = re.compile(r"item\(\)|numpy|copy out of meta|_local_scalar_dense|nonzero|data.dependent|unique", re.I)


def leaves_input_alone(bench: Bench) -> None:
    fix = "Write x = x - y, not x -= y or x.sub_(y)."
    for method, call, value in bench.calls(chain := bench.trained()):
        before, untouched = value.clone(), _witness(value)
        call(value)
        if not same(before, value) or not untouched():
            raise Finding(f"{method} changes its input in place.", fix)
    if subject(chain).pays:
        given, kept = bench.late.transitions(chain), bench.late.transitions(chain)
        subject(chain).bonus(given)
        for name, value in vars(given).items():
            if isinstance(value, Tensor) and not same(value, getattr(kept, name)):
                raise Finding(f"bonus changes transitions.{name} in place.", fix)


def leaves_state_alone(bench: Bench) -> None:
    chain = bench.trained()
    for method, call, value in bench.calls(chain):
        before = fingerprints(chain)
        call(value)
        if changed := changes(before, fingerprints(chain)):
            raise _changes_state(method, changed)


def forgets_earlier_calls(bench: Bench) -> None:
    """The part of `leaves_state_alone` that changes results. It lets a method note its last value for `metrics`."""
    chain = bench.trained()
    for (method, call, value), (_, _, other) in zip(bench.calls(chain), bench.calls(chain, bench.early), strict=True):
        before, first = fingerprints(chain), call(value.clone())
        settled = fingerprints(chain)
        call(value.clone())
        drifts = changes(settled, fingerprints(chain))
        for each in (other, 2 * other + 1, torch.zeros_like(other)):
            call(each.clone())
        changed = changes(before, fingerprints(chain))
        if drifts or (changed and not same(call(value.clone()), first)):
            raise _changes_state(method, drifts or changed)


def keeps_state_to_itself(bench: Bench) -> None:
    """State in a module's variables would pass from one run to the next, and reach no checkpoint."""
    one, other = bench.make(CPU), bench.make(CPU)
    variables = getattr(sys.modules.get(type(subject(one).plugin).__module__), "__dict__", {})
    before = {name: digest_of(value) for name, value in variables.items() if not name.startswith("__")}
    first = [*teach(one, bench.early).values(), *bench.outputs(one).values()]
    again = [*teach(other, bench.early).values()]
    teach(other, bench.late)
    if not all(map(same, first, [*again, *bench.outputs(one).values()])):
        changed = ", ".join(name for name in before if digest_of(variables[name]) != before[name])
        problem = f"two instances of it influence each other, through {changed or 'state outside them'}."
        raise Finding(problem, "Keep all state in attributes of self, which are created in __init__ or setup.")


def draws_no_random_numbers(bench: Bench) -> None:
    chain = bench.trained()
    for method, call, value in bench.calls(chain):
        before, state = random_states(), fingerprints(chain)
        repeats = same(call(value.clone()), call(value.clone()))
        if method != "augment" and (random_states() != before or not (repeats or changes(state, fingerprints(chain)))):
            raise Finding(f"{method} draws random numbers, so acting and learning would disagree.", AUGMENT_INSTEAD)


def ignores_rest_of_batch(bench: Bench) -> None:
    for method, call, value in bench.calls(bench.trained()):
        whole = call(value.clone())
        picks: list[Any] = [slice(-1, None), slice(len(value) // 2), torch.arange(len(value)).flip(0)]
        if method == "preprocess_rew":  # any shape, and single rewards that are not 0
            picks += [value != 0, value == 0, value == value.max(), value < value.max(), (slice(None), 0), (None, ...)]
        tolerance = 1e-4 if whole.dtype == torch.float32 else 1e-2  # rounding to fewer bits may tip either way
        for pick in picks if method != "augment" else ():
            if value[pick].numel() and not same(call(value[pick].clone()), whole[pick], tolerance):
                fix = "Acting and learning use different batches. Gather statistics in update_*, not here."
                raise Finding(f"{method} gives a sample another result in another batch.", fix)


def stays_finite(bench: Bench) -> None:
    def still(shade: int, key: str, value: Tensor) -> Tensor:
        return torch.full_like(value, shade if key != "reward" else 0) if key.startswith(("obs/", "reward")) else value

    cases = {"real play": bench.early}
    for shade in (0, 100):
        cases[f"a constant screen of {shade} and all-zero rewards"] = bench.early.map(functools.partial(still, shade))
    for case, sample in cases.items():
        chain = bench.make(CPU)
        results = [*teach(chain, sample).items(), *bench.outputs(chain, sample).items()]
        # The statistics of a still screen will meet a moving one in the next rollout.
        results += [item for item in bench.outputs(chain).items() if item[0] != "preprocess_rew"]
        for method, result in results:
            if not result.isfinite().all():
                fix = "Add a small epsilon to whatever you divide by, or take a root or logarithm of."
                raise Finding(f"{method} gives a NaN or an infinity after {case}.", fix)


def survives_checkpoint(bench: Bench) -> None:
    original, restored, file = bench.make(CPU), bench.make(CPU), io.BytesIO()
    fresh = fingerprints(original)
    saved, loaded = _checkpointed(original), _checkpointed(restored)
    teach(original, bench.early)
    try:
        torch.save(portable({name: part.state_dict() for name, part in saved.items()}, "its state"), file)
        file.seek(0)
        for name, state in torch.load(file, weights_only=True).items():
            loaded[name].load_state_dict(state)
    except UnsavedStateError as error:
        problem, _, fix = str(error).rpartition(". ")
        raise Finding(f"{problem}.", fix) from None
    except RuntimeError as error:
        cause = str(error).splitlines()[-1].strip()
        fix = "Create all state in setup, in its final shape."
        raise Finding(f"its saved state does not load into a new instance: {cause}", fix) from None
    lost = changes(fingerprints(original), fingerprints(restored), among=fresh)
    one, other = (  # a lost counter shows only after the next update
        [*bench.outputs(chain).values(), *teach(chain, bench.late).values(), *bench.outputs(chain).values()]
        for chain in (original, restored)
    )
    if not all(map(same, one, other)):
        problem = f"{lost or 'some state'} is lost in a checkpoint, so a restored copy gives other results."
        raise Finding(problem, BUFFER_ADVICE)
    if lost:
        raise Finding(f"{lost} changes during training but is lost in a checkpoint.", BUFFER_ADVICE)


def stays_on_device(bench: Bench) -> None:
    """The meta device stands in for a GPU: it holds no values, and refuses to mix with the CPU."""
    try:
        chain, sample = bench.make(META), bench.early.map(lambda _, value: value.to(META))
        tensors = {name: value for name, value in holdings(chain) if isinstance(value, Tensor)}
        if left := [name for name, value in tensors.items() if value.ndim and value.is_cpu]:
            raise Finding(f"self.{left[0]} stays on the CPU when the stage moves to a GPU.", BUFFER_ADVICE)
        for method, result in (teach(chain, sample) | bench.outputs(chain, sample)).items():
            if not result.is_meta:
                fix = "Pass device=obs.device to what you create."
                raise Finding(f"{method} returns a tensor on another device than its input's.", fix)
    except (InputError, RuntimeError) as error:
        cause: BaseException = error
        while isinstance(cause, InputError | PluginError) and cause.__cause__:
            cause = cause.__cause__
        lines = describe_exception(cause).rpartition(f"{type(cause).__name__}: ")[0].rstrip()
        if _READS_BACK.search(str(cause)):
            fix = "On a GPU that is slow. Avoid .item(), .numpy(), `if tensor` and x[mask]; use torch.where."
            problem = f"it reads values back to the host, and could not be checked past there:\n{lines}"
            raise Finding(problem, fix, fails=False) from None
        if _MIXED_DEVICES.search(str(cause)):
            fix = "Pass device=obs.device to what you create, and keep constants in buffers."
            raise Finding(f"it mixes tensors on the CPU with those on its device:\n{lines}", fix) from None
        problem = f"it cannot run on torch's meta device, which stands in for a GPU:\n{describe_exception(cause)}"
        raise Finding(problem, "Try it on a real GPU.", fails=False) from None


def cost(bench: Bench) -> str:
    chain, sample = bench.trained(), bench.late
    stage, inputs = subject(chain), {method: value for method, _, value in bench.calls(chain)}
    obs, steps = inputs.get("preprocess_obs"), sample.rows["valid"][1:].numel()
    frames, rewards = len(sample.obs[stage.key]), sample.outcome["reward"].numel()
    timed: list[tuple[bool, str, Callable[[], list[Any]], int]] = [
        (stage.filters, "filter", lambda: [inputs["filter"]], frames),
        (stage.changes_obs, "preprocess_obs", lambda: [obs], frames),
        (stage.augments, "augment", lambda: [inputs["augment"]], frames),
        (stage.updates_obs, "update_obs", lambda: [obs], frames),
        (stage.pays, "bonus", lambda: [sample.transitions(chain)], steps),
        (stage.has_loss, "loss", lambda: [sample.transitions(chain, flat=True)], steps),
        (stage.changes_rew, "preprocess_rew", lambda: [inputs["preprocess_rew"]], rewards),
        (stage.updates_rew, "update_rew", lambda: list(sample.outcome.values()), rewards),
    ]
    costs = []
    for used, method, arguments, rows in timed:
        if used:
            call = functools.partial(stage.update if method.startswith("update") else stage.call, method, *arguments())
            milliseconds = 1e6 * min(timeit.repeat(call, number=1, repeat=3)) / rows
            costs.append(f"{method} {float(f'{milliseconds:.3g}'):g} ms")
    return f"{', '.join(costs)} (CPU)"


def _checkpointed(chain: Chain) -> dict[str, Any]:
    return {"module": chain, "attributes": AttributeState(chain, CPU)} | find_helpers(chain, {})


def _changes_state(method: str, changed: str) -> Finding:
    if method == "filter":
        return Finding(f"filter changes {changed}.", "A filter is fixed. Keep state in a Preprocessor after it.")
    update = "update_rew" if method == "preprocess_rew" else "update_obs"
    return Finding(f"{method} changes {changed}.", f"Move that into {update}.")


def _witness(value: Tensor) -> Callable[[], bool]:
    """Tells later whether nothing was written to `value`. Autograd notices also a write that leaves it as it was."""
    with torch.enable_grad():
        total = (value * torch.ones((), requires_grad=True)).sum()

    def untouched() -> bool:
        with suppress(RuntimeError):
            total.backward()
            return True
        return False

    return untouched
