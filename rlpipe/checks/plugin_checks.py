"""Checks what a preprocessor must do. Each check raises a `Finding` that says what is wrong and how to fix it."""

import functools
import inspect
import io
import pickle
import random
import re
import sys
import timeit
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from rlpipe.buffer import batch as batches
from rlpipe.checks.bench import (
    BUFFER_ADVICE,
    Bench,
    Finding,
    Sample,
    changes,
    checked_stage,
    filter_call,
    fingerprints,
    holdings,
    same,
    teach,
)
from rlpipe.checks.hooks import misspelt_hooks, readers_of_training
from rlpipe.errors import InputError, PluginError, describe_exception
from rlpipe.plugins import is_built_in
from rlpipe.preprocess.base import Augmentation, Bonus, FrameFilter, Preprocessor, Representation
from rlpipe.preprocess.chain import Chain
from rlpipe.preprocess.filtering import unstack
from rlpipe.preprocess.placement import DELAY_IN_A_BONUS, REMEMBER_IN_A_FILTER, TIME_FROM_THE_CLOCK
from rlpipe.preprocess.stage import hooks, overrides
from rlpipe.preprocess.state import UnsavedStateError, digest_of
from rlpipe.system.devices import CPU, META, OneDevice
from rlpipe.system.imports import code_in_use
from rlpipe.system.seeds import Stream, seeded
from rlpipe.train.checkpoint import portable

AUGMENT_INSTEAD = "For a random change that only learning sees, subclass rlpipe.Augmentation and define augment."

_PURPOSES = {Augmentation: "augment", Bonus: "bonus", FrameFilter: "filter", Representation: "preprocess_obs"}
_MIXED_DEVICES = re.compile(r"expected device|same device|two different devices|on (the )?device|device type", re.I)
_READS_BACK = re.compile(r"item\(\)|numpy|copy out of meta|_local_scalar_dense|nonzero|data.dependent|unique", re.I)


def runs(bench: Bench) -> None:
    try:
        bench.outputs(bench.trained())
    except PluginError as error:
        if isinstance(error.__cause__, KeyError) and error.__cause__.args in (("ram",), ("lives",)):
            name = error.__cause__.args[0]
            raise Finding(
                str(error), f"Add --set 'env.observe=[pixels, {name}]', and observe it in runs too."
            ) from None
        raise


def spells_hooks_right(bench: Bench) -> None:
    stage = checked_stage(bench.make(CPU))
    found = misspelt_hooks(type(stage.plugin), hooks(stage.plugin), lambda: _call_every_hook(bench))
    if found:
        names, meant = (" and ".join(each) for each in zip(*found, strict=True))
        raise Finding(f"nothing calls its method {names}.", f"Rename it to {meant}.")


def defines_its_hook(bench: Bench) -> None:
    """Checks that the plugin is of the kind whose hook it defines.

    A plugin that defines the hook of another kind does not do what its author wrote.
    """
    plugin = checked_stage(bench.make(CPU)).plugin
    meant = [kind for kind, hook in _PURPOSES.items() if hasattr(plugin, hook) and hook not in hooks(plugin)]
    if meant and (problem := _idleness(plugin)):
        raise Finding(problem, f"Subclass rlpipe.{meant[0].__name__}.")


def does_something(bench: Bench) -> None:
    stage = checked_stage(bench.make(CPU))
    if problem := _idleness(stage.plugin):
        raise Finding(problem, "Check the spelling.")
    if isinstance(stage.plugin, Representation) and not stage.has_loss and stage.has_trainable_parameters:
        fix = "Define loss. If they are meant to stay, call requires_grad_(False) on them."
        raise Finding("its parameters are never trained, as it has no loss.", fix)


def ignores_training_mode(bench: Bench) -> None:
    """Checks that no pure method depends on `self.training`.

    Only a `loss` or an `augment` runs `preprocess_*` in training mode. A helper of `update_*` may test it.
    """
    chain = bench.make(CPU)
    stage = checked_stage(chain)
    if stage.has_loss or stage.augments:
        return
    untaught = fingerprints(chain)
    in_updates = readers_of_training(stage.plugin, lambda: teach(chain, bench.early))
    taught = {name for name, digest in fingerprints(chain).items() if untaught.get(name) != digest}
    for method, call, value in bench.calls(chain):
        own_code = getattr(inspect.unwrap(getattr(stage.plugin, method)), "__code__", None)
        attempt = functools.partial(call, value.clone())
        if readers_of_training(stage.plugin, attempt) - (in_updates - {own_code}):
            problem = f"{method} tests self.training, which is false whenever the learner or the policy calls it."
            raise Finding(problem, AUGMENT_INSTEAD)
        before = fingerprints(chain)
        attempt()
        noted = {name for name, digest in fingerprints(chain).items() if before.get(name) != digest}
        before = fingerprints(chain)
        at_rest = _fitted_batch_norms(stage.plugin)
        with stage.training():
            for layer in at_rest:
                layer.eval()
            draws_in_training = _draws(attempt)
        moved_otherwise = taught | noted  # a statistic that the updates also move does learn
        waiting = changes(_without(before, moved_otherwise), _without(fingerprints(chain), moved_otherwise))
        if waiting and not draws_in_training:
            problem = f"{method} would update {waiting} in training mode only, and never runs in that mode."
            raise Finding(problem, "Call that layer from update_obs or update_rew too, which run in training mode.")
        if draws_in_training and not _draws(attempt):
            problem = f"{method} would draw random numbers in training mode only, and never runs in that mode."
            raise Finding(problem, AUGMENT_INSTEAD)


def leaves_input_alone(bench: Bench) -> None:
    fix = "Write x = x - y, not x -= y or x.sub_(y)."
    for method, call, value in bench.calls(chain := bench.trained()):
        before, untouched = value.clone(), _witness(value)
        call(value)
        if not same(before, value) or not untouched():
            raise Finding(f"{method} changes its input in place.", fix)
    if checked_stage(chain).is_bonus:
        given, kept = bench.late.transitions(chain), bench.late.transitions(chain)
        checked_stage(chain).bonus(given)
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
    """Checks the part of `leaves_state_alone` that changes results.

    It lets a method note its last value for `metrics`.
    """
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
    """Checks that two instances do not influence each other.

    State in a module's variables would pass from one run to the next, and reach no checkpoint.
    """
    one, other = bench.make(CPU), bench.make(CPU)
    owner = type(checked_stage(one).plugin)
    before = _shared_state(owner)
    first = [*teach(one, bench.early).values(), *bench.outputs(one).values()]
    again = [*teach(other, bench.early).values()]
    teach(other, bench.late)
    if not all(map(same, first, [*again, *bench.outputs(one).values()])):
        changed = ", ".join(name for name, digest in _shared_state(owner).items() if before.get(name) != digest)
        problem = f"two instances of it influence each other, through {changed or 'state outside them'}."
        raise Finding(problem, "Keep all state in attributes of self, which are created in __init__ or setup.")


def keeps_later_state_to_itself(bench: Bench) -> None:
    """Looks for a variable of a module or a class that changes only once the clock has moved."""

    def changed_by(moment: Bench) -> set[str]:
        chain = moment.make(CPU)
        owner = type(checked_stage(chain).plugin)
        before = _shared_state(owner)
        for sample in (moment.early, moment.late):
            teach(chain, sample)
            moment.outputs(chain, sample)
        chain.metrics()
        return {name for name, digest in _shared_state(owner).items() if before.get(name) != digest}

    at_any_time = changed_by(bench)  # such as a cache. `keeps_state_to_itself` judges those by their effect
    for fraction in (0.01, 0.5, 1):
        if changed := changed_by(bench.at(fraction)) - at_any_time:
            names = ", ".join(sorted(changed))
            problem = f"later in training it changes {names}, which no checkpoint holds and the next run would inherit."
            raise Finding(problem, "Keep all state in attributes of self, which are created in __init__ or setup.")


def draws_no_random_numbers(bench: Bench) -> None:
    chain = bench.trained()
    for method, call, value in bench.calls(chain):
        before, state = _random_states(), fingerprints(chain)
        repeats = same(call(value.clone()), call(value.clone()))
        if method != "augment" and (_random_states() != before or not (repeats or changes(state, fingerprints(chain)))):
            raise Finding(f"{method} draws random numbers, so acting and learning would disagree.", AUGMENT_INSTEAD)


def ignores_rest_of_batch(bench: Bench) -> None:
    for method, call, value in bench.calls(chain := bench.trained()):
        if method == "augment":
            continue
        whole = call(value.clone())
        picks: list[Any] = [slice(-1, None), slice(len(value) // 2), torch.arange(len(value)).flip(0)]
        if method == "preprocess_rew":  # any shape, and single rewards that are not 0
            picks += [value != 0, value == 0, value == value.max(), value < value.max(), (slice(None), 0), (None, ...)]
        tolerance = 1e-4 if whole.dtype == torch.float32 else 1e-2  # rounding to fewer bits may tip either way
        for pick in picks:
            if method == "filter":  # what it reads must be picked too
                call, _ = filter_call(chain, batches.index(bench.late.obs, pick))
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
        chain.clock.set(chain.clock.length or 0)
        at_the_end = bench.outputs(chain, sample) if chain.uses_clock else {}
        results += [(f"at the end of training, {method}", result) for method, result in at_the_end.items()]
        for method, result in results:
            if not result.isfinite().all():
                fix = "Add a small epsilon to whatever you divide by, or take a root or logarithm of."
                raise Finding(f"{method} gives a NaN or an infinity after {case}.", fix)


def survives_checkpoint(bench: Bench) -> None:
    original, restored, file = bench.make(CPU), bench.make(CPU), io.BytesIO()
    fresh = fingerprints(original)
    teach(original, bench.early)
    try:
        torch.save(portable(original.state_dict(), "its state"), file)
        file.seek(0)
        restored.load_state_dict(torch.load(file, weights_only=True))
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
    """Checks that the plugin would run on a GPU.

    The meta device stands in for a GPU: it holds no values, and refuses to mix with the CPU.
    """
    try:
        chain, sample = bench.make(META), bench.early.map(lambda _, value: value.to(META))
        tensors = {name: value for name, value in holdings(chain) if isinstance(value, Tensor)}
        if left := [name for name, value in tensors.items() if value.ndim and value.is_cpu]:
            raise Finding(f"self.{left[0]} stays on the CPU when the stage moves to a GPU.", BUFFER_ADVICE)
        with OneDevice():
            results = teach(chain, sample) | bench.outputs(chain, sample)
        for method, result in results.items():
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


def knows_the_warmup(bench: Bench) -> None:
    """Looks for a plugin that takes its calls of `update_obs` for the warm-up's end, or for a clock."""
    stage = checked_stage(bench.make(CPU))
    if not (stage.updates_obs and stage.changes_obs) or stage.has_loss or stage.fits_after_warmup:
        return
    one = bench.early.obs[stage.key]
    other = (bench.late.obs[stage.key] / 2).to(one.dtype)

    def output_after(*calls: Tensor) -> Tensor:
        chain = bench.make(CPU)
        stage = checked_stage(chain)
        # Without statistics of their own, the stages before it may make all observations alike.
        earlier = [(other, one) for other in chain.stages[: chain.stages.index(stage)] if other.key == stage.key]
        for learning, stored in [*earlier, *((stage, stored) for stored in calls)]:
            with seeded(Stream.UPDATE, 0, device=CPU):
                learning.update_obs(chain.observe(stage.key, stored, chain.stages.index(learning)), stored)
        return bench.outputs(chain)["preprocess_obs"]

    first, later = output_after(one), output_after(one, other, other)
    follows_first_batch = not same(first, output_after(other))
    if follows_first_batch and same(first, later):
        problem = "it learns from the first call of update_obs alone, which is only a part of the warm-up."
        raise Finding(problem, "Gather in update_obs, and fit in after_warmup(self).", fails=False)
    if not follows_first_batch and not same(first, later) and same(later, output_after(one, one, one)):
        problem = "it changes with the number of calls of update_obs, which counts the warm-up's too."
        raise Finding(problem, TIME_FROM_THE_CLOCK, fails=False)


def replaces_the_received_reward(bench: Bench) -> None:
    """Looks for a bonus that takes the raw reward away again, which is wrong once a stage has changed that."""
    bonuses = []
    for extra in (0, 1):
        given = bench.late.transitions(chain := bench.trained())
        given.reward[-1] += extra
        with seeded(Stream.UPDATE, 0, device=CPU):
            bonuses.append(checked_stage(chain).bonus(given)[-1])
    if torch.isclose(bonuses[0] - bonuses[1], torch.ones(())).any():
        problem = "it subtracts the raw reward, but a stage before it has changed the reward."
        raise Finding(problem, "Use transitions.received_reward, or put it first in the list.", fails=False)


def cost(bench: Bench) -> str:
    chain, sample = bench.trained(), bench.late
    stage, inputs = checked_stage(chain), {method: value for method, _, value in bench.calls(chain)}
    obs, steps = inputs.get("preprocess_obs"), sample.valid.numel()
    frames, rewards = len(sample.obs[stage.key]), sample.rewards.numel()
    timed: list[tuple[bool, str, Callable[[], list[Any]], int]] = [
        (stage.filters, "filter", lambda: _filter_arguments(chain, sample), frames),
        (stage.changes_obs, "preprocess_obs", lambda: [obs], frames),
        (stage.augments, "augment", lambda: [inputs["augment"]], frames),
        (stage.updates_obs, "update_obs", lambda: [obs], frames),
        (stage.is_bonus, "bonus", lambda: [sample.transitions(chain)], steps),
        (stage.has_loss, "loss", lambda: [sample.transitions(chain, flat=True)], steps),
        (stage.changes_rew, "preprocess_rew", lambda: [inputs["preprocess_rew"]], rewards),
        (stage.updates_rew, "update_rew", lambda: [sample.rows["reward"], sample.valid, sample.valid], steps),
    ]
    costs = []
    for used, method, arguments, rows in timed:
        if used:
            call = functools.partial(stage.update if method.startswith("update") else stage.call, method, *arguments())
            milliseconds = 1e6 * min(timeit.repeat(call, number=1, repeat=3)) / rows
            costs.append(f"{method} {float(f'{milliseconds:.3g}'):g} ms")
    return f"{', '.join(costs)} (CPU)"


def augments_each_sample(bench: Bench) -> None:
    chain = bench.trained()
    stage = checked_stage(chain)
    copies = chain.observe(stage.key, bench.late.obs[stage.key][-1:]).repeat_interleave(64, dim=0)
    with seeded(Stream.UPDATE, 0, device=CPU):
        draws = [stage.augment(copies.clone()) for _ in range(8)]  # several, since it may act only now and then
    if all(same(draw, draw[:1].expand_as(draw)) for draw in draws):
        if any(not same(draw, draws[0]) for draw in draws):
            fix = "Draw len(obs) numbers, as in torch.rand(len(obs), 1, 1, 1, device=obs.device)."
            raise Finding("one draw serves the whole batch.", fix)
        _, augment, obs = next(call for call in bench.calls(chain) if call[0] == "augment")
        if same(augment(obs.clone()), obs):
            raise Finding("augment returns its input as it is.", "Return the changed tensor.")
        if not same(draws[0], copies):  # else it mixes the samples of a batch, which are all alike here
            fix = "Learning would never see what acting sees. Draw at random, or make it a Preprocessor."
            raise Finding("augment makes the same change every time.", fix, fails=False)


def draws_from_torch(bench: Bench) -> None:
    chain, before = bench.make(CPU), _random_states()[1]
    teach(chain, bench.early)
    repeats = all(map(same, bench.outputs(chain).values(), bench.outputs(chain).values()))
    if not repeats or _random_states()[1] != before:
        fix = "rlpipe seeds only torch's, so a run could not be repeated or resumed. Use torch.rand and its kin."
        raise Finding("it draws from NumPy, Python's random or a generator of its own.", fix)


def ignores_invalid_rows(bench: Bench) -> None:
    """Checks that whatever lies beyond an episode's end leaves no trace."""
    found = []
    for garbled in (False, True):
        chain = bench.trained()
        given = bench.late.transitions(chain)
        if garbled:
            next_raw = {name: _garble(value, given.valid) for name, value in given.next_raw.items()}
            given = replace(given, next_obs=_garble(given.next_obs, given.valid), next_raw=next_raw)
        with seeded(Stream.UPDATE, 0, device=CPU):
            found.append((checked_stage(chain).bonus(given), fingerprints(chain)))
    (bonus, state), (other_bonus, other_state) = found
    if (changed := changes(state, other_state)) or not same(bonus, other_bonus, 1e-6):
        fix = "There next_obs is of the next episode. Weight what you add to any state by transitions.valid."
        raise Finding(f"rows where valid is false change {changed or 'the bonus of other rows'}.", fix)


def pays_something(bench: Bench) -> str:
    chain = bench.make(CPU)
    bonus = torch.cat([teach(chain, each)["bonus"][each.valid] for each in (bench.early, bench.late)])
    if not bonus.any():
        fix = "That is right if it pays for something rare. Otherwise it does nothing."
        raise Finding(f"the bonus is 0 on all of {len(bonus)} steps.", fix, fails=False)
    return f"from {bonus.min():.3g} to {bonus.max():.3g}, with a mean of {bonus.mean():.3g}"


def learns_by_its_loss(bench: Bench) -> None:
    chain = bench.make(CPU)
    stage, features = checked_stage(chain), []
    before = [parameter.clone() for parameter in stage.plugin.parameters()]
    teach(chain, bench.early)
    if all(map(same, before, stage.plugin.parameters())):
        fix = "Give the optimiser the parameters that the loss depends on, and do not detach them."
        raise Finding("a gradient step on its loss changes no parameter.", fix)
    for _ in range(2):
        features.append(bench.outputs(chain)["preprocess_obs"])
        for parameter, old in zip(stage.plugin.parameters(), before, strict=True):
            parameter.copy_(old)
    if not stage.is_bonus and same(features[0], features[1]):
        fix = "Let the loss depend on the layers that preprocess_obs uses, unless they are a slow copy of others."
        raise Finding("a gradient step on its loss leaves the output of preprocess_obs as it was.", fix, fails=False)


def _filter_arguments(chain: Chain, sample: Sample) -> list[Tensor]:
    stage = checked_stage(chain)
    arguments = [unstack(chain, key, sample.obs[key])[-1].clone() for key in (stage.key, *stage.reads)]
    if stage.remembers:
        arguments.append(stage.state_layout.unpack(stage.initial_states(len(arguments[0]))))
    return arguments


def _garble(values: Tensor, valid: Tensor) -> Tensor:
    """Replaces each invalid row by another observation of the same kind, with its elements in reverse."""
    other = values[-1, -1].flatten().flip(0).view(values.shape[2:])
    return values.clone().index_put_((~valid,), other)


def _shared_state(owner: type) -> dict[str, bytes]:
    """Returns the digest of each variable of a plugin's class, of its module, and of the user's other modules."""
    variables = {f"{owner.__name__}.{name}": value for name, value in vars(owner).items() if not name.startswith("__")}
    for module in (*code_in_use().modules, owner.__module__):
        prefix = "" if module == owner.__module__ else f"{module}."
        for name, value in getattr(sys.modules.get(module), "__dict__", {}).items():
            if not name.startswith("__"):
                variables[prefix + name] = value
    return {name: digest_of(value) for name, value in variables.items()}


def _without(digests: dict[str, bytes], names: set[str]) -> dict[str, bytes]:
    return {name: digest for name, digest in digests.items() if name not in names}


def _fitted_batch_norms(plugin: Preprocessor) -> list[nn.Module]:
    """Returns the layers whose statistics were learned elsewhere, as a pretrained model's are, and are to stay."""
    layers = (layer for layer in plugin.modules() if isinstance(getattr(layer, "running_mean", None), Tensor))
    return [layer for layer in layers if is_built_in(type(layer)) and layer.get_buffer("running_mean").any()]


def _changes_state(method: str, changed: str) -> Finding:
    if method == "filter":
        return Finding(f"filter changes {changed}.", f"A filter keeps nothing in self. {REMEMBER_IN_A_FILTER}")
    if method == "preprocess_rew":
        return Finding(f"{method} changes {changed}.", f"Move that into update_rew. {DELAY_IN_A_BONUS}")
    fix = f"Move that into update_obs. {REMEMBER_IN_A_FILTER} {TIME_FROM_THE_CLOCK}"
    return Finding(f"{method} changes {changed}.", fix)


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


def _call_every_hook(bench: Bench) -> None:
    chain = bench.trained()
    bench.outputs(chain)
    chain.metrics()


def _idleness(plugin: Preprocessor) -> str | None:
    """Says so if the plugin defines none of the hooks that its kind exists for."""
    purposes = [hook for kind, hook in _PURPOSES.items() if isinstance(plugin, kind)]
    purposes = purposes or ["update_obs", "preprocess_obs", "update_rew", "preprocess_rew"]
    if any(overrides(plugin, hook) for hook in purposes):
        return None
    return f"it does nothing, as it does not define {' or '.join(purposes)}."


def _draws(call: Callable[[], object]) -> bool:
    before = _random_states()
    with suppress(PluginError):
        call()
    return _random_states() != before


def _random_states() -> tuple[bytes, bytes]:
    """Returns the state of torch's global generator, and that of NumPy's and Python's."""
    return torch.get_rng_state().numpy().tobytes(), pickle.dumps((np.random.get_state(), random.getstate()))
