"""Provides what a check has to work with: a way to make the preprocessor anew, and play for it to see."""

import functools
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import torch
from torch import Tensor

from rlpipe.buffer.batch import Batch
from rlpipe.buffer.ring import Rollout
from rlpipe.learners.base import Learner, Task
from rlpipe.preprocess.base import Transitions
from rlpipe.preprocess.chain import Chain
from rlpipe.preprocess.filtering import unstack
from rlpipe.preprocess.stage import PREFIX, Stage
from rlpipe.preprocess.state import digest_of
from rlpipe.system.devices import CPU
from rlpipe.system.seeds import Stream, seeded
from rlpipe.train.build import Assembly
from rlpipe.train.collector import playing

BUFFER_ADVICE = "Keep it in a buffer, with self.register_buffer(name, tensor), or in a RunningMoments."
_FRAMES, _STEPS = 64, 16


class Finding(Exception):
    def __init__(self, problem: str, fix: str, *, fails: bool = True) -> None:
        super().__init__(problem)
        self.fix, self.fails = fix, fails


def checked_stage(chain: Chain) -> Stage:
    """Returns the stage that is being checked, which comes from the chain's last entry."""
    return next(stage for stage in chain.stages if stage.place == chain.stages[-1].place)


class Sample(NamedTuple):
    """Holds what the checks use of a stretch of random play."""

    obs: Batch  # raw, [B, ...], from all over the stretch
    rewards: Tensor  # all of the stretch's, [steps, N]
    rows: Batch  # a short rollout: its observations and `first` [T + 1, N, ...], and its other fields [T, N, ...]

    @classmethod
    def of(cls, play: Rollout, start: int, stop: int) -> "Sample":
        lanes = play.buffer.lanes
        keys = [key for key in play.buffer.fields if key.startswith(PREFIX)]
        obs = play.rows(torch.linspace(start * lanes, stop * lanes - 1, _FRAMES).long(), keys)
        rewards = play.read(["reward"])["reward"][start:stop]

        time = torch.arange(stop - _STEPS - 1, stop).unsqueeze(1)
        rows = play.at(time, torch.arange(lanes), [*keys, "first"])
        rows |= play.at(time[:-1], torch.arange(lanes), ["action", "terminated", "truncated", "life_lost"])
        rows["terminated"][4, :2] = True  # two episodes end
        rows["first"][6, :2] = True
        # A few steps may earn nothing, so the rollout gets all that the stretch earned.
        rows["reward"] = rewards.unflatten(0, (_STEPS, -1)).sum(1).where(~rows["first"][1:], 0)
        return cls(obs, rewards, rows)

    def map(self, function: Callable[[str, Tensor], Tensor]) -> "Sample":
        obs, rows = ({key: function(key, value) for key, value in part.items()} for part in (self.obs, self.rows))
        return Sample(obs, function("reward", self.rewards), rows)

    @property
    def valid(self) -> Tensor:
        return ~self.rows["first"][1:]

    def played(self, chain: Chain) -> dict[str, Any]:
        """Returns the keywords of `chain.rewards` and `chain.update`."""
        rows = self.rows
        as_stored = {name: rows[name] for name in ("action", "reward", "terminated", "life_lost", "first")}
        obs = chain.arguments.by_space({key: rows[key] for key in chain.fields})
        return as_stored | {"obs": obs, "done": rows["terminated"] | rows["truncated"]}

    def transitions(self, chain: Chain, *, flat: bool = False) -> Transitions:
        """Returns transitions for the stage that is being checked, as copies. `flat` ones are [B, ...]."""
        length, lanes = self.valid.shape
        rows = torch.arange(length * lanes, device=chain.device)
        if not flat:
            rows = rows.view(length, lanes)
        played = chain.describe(**self.played(chain))
        return replace(played.transitions(chain, checked_stage(chain), rows // lanes, rows % lanes))


@dataclass(frozen=True)
class Bench:
    """Holds what a check works with.

    `make` gives a chain that ends in the preprocessor. It learns from `early`, and is tried on `late`.
    """

    make: Callable[[torch.device], Chain]
    early: Sample
    late: Sample

    def at(self, fraction: float) -> "Bench":
        """Returns the bench with its chains' clocks at a share of the budget."""

        def make(device: torch.device) -> Chain:
            chain = self.make(device)
            chain.clock.set(math.ceil(fraction * (chain.clock.length or 0)))
            return chain

        return Bench(make, self.early, self.late)

    def trained(self) -> Chain:
        teach(chain := self.make(CPU), self.early)
        return chain

    def calls(
        self, chain: Chain, sample: Sample | None = None
    ) -> Iterator[tuple[str, Callable[[Tensor], Tensor], Tensor]]:
        """Yields each method that must be pure: its name, a function, and an input.

        `augment` always gets the same draws.
        """
        stage, sample = checked_stage(chain), sample or self.late
        if stage.filters:
            yield "filter", *filter_call(chain, sample.obs)
        else:
            obs = stage.laid_out(chain.observe(stage.key, sample.obs[stage.key], chain.stages.index(stage)))
            yield "preprocess_obs", functools.partial(stage.transform, "preprocess_obs"), obs
        if stage.augments:
            yield (
                "augment",
                functools.partial(_with_same_draws, stage.augment),
                stage.laid_out(chain.observe(stage.key, sample.obs[stage.key])),
            )
        yield "preprocess_rew", functools.partial(stage.transform, "preprocess_rew"), sample.rewards.clone()

    def outputs(self, chain: Chain, sample: Sample | None = None) -> Batch:
        return {method: call(value) for method, call, value in self.calls(chain, sample)}


def filter_call(chain: Chain, obs: Batch) -> tuple[Callable[[Tensor], Tensor], Tensor]:
    """Returns the checked filter as a function of frames alone, and the newest frames [B, ...] of `obs`.

    One that remembers first sees other frames of each row. Its state is then part of the function's result.
    """
    stage = checked_stage(chain)
    frames, *others = (unstack(chain, key, obs[key])[-1].clone() for key in (stage.key, *stage.reads))

    def call(given: Tensor) -> Tensor:
        copies = [other.clone() for other in others]
        if not stage.remembers:
            return stage.filter(given, *copies)
        _, state = stage.filter_with_state([given.flip(-1), *copies], stage.initial_states(len(given)))
        results = stage.filter_with_state([given, *copies], state.clone())
        return torch.cat([each.reshape(len(given), -1).double() for each in results], dim=1)

    return call, frames


def teach(chain: Chain, sample: Sample) -> Batch:
    """Takes the chain through one update, with its clock held still. Returns any `bonus` and `loss`."""
    stage = checked_stage(chain)
    if stage.filters:  # only filters come before it, and none of them learns
        return {}
    step = chain.clock.step_on_host
    if not chain.is_warm:
        chain.warm_up(chain.arguments.by_space(sample.obs))
    played = sample.played(chain)
    chain.rewards(**played)
    metrics = chain.update(**played)
    chain.clock.set(step)

    results = {}
    if stage.is_bonus:
        results["bonus"] = chain.paid[stage.bonus_field]
    if stage.has_loss:
        results["loss"] = torch.as_tensor(metrics[f"{stage.name}/loss"])
    return results


def same(one: Tensor, other: Tensor, tolerance: float = 0.0) -> bool:
    one, other = one.double(), other.double()
    floor = tolerance * float(other.nan_to_num(0, 0, 0).abs().max())
    return one.shape == other.shape and torch.allclose(one, other, rtol=0, atol=floor, equal_nan=True)


def _with_same_draws(augment: Callable[[Tensor], Tensor], obs: Tensor) -> Tensor:
    with seeded(Stream.UPDATE, 0, device=CPU):
        return augment(obs)


@torch.no_grad()
def record_frames(parts: Assembly, steps: int, lanes: int, *, at_random: bool) -> Rollout:
    """Plays `steps` steps in each lane, and returns them. Random play is the same for any chain."""
    config = parts.config
    with (
        seeded(Stream.WARMUP, config.seed, device=parts.device) as generator,
        playing(parts, (Stream.WARMUP_EPISODES, config.seed), lanes, steps) as collector,
    ):
        return collector.collect(generator, at_random=at_random)


class Spectator(Learner):
    """Stands in for a run's learner where only its preprocessors are wanted. They take their discount from it."""

    augments = takes_bonuses = True

    def __init__(self, task: Task, gamma: float) -> None:
        super().__init__(task)


def holdings(chain: Chain) -> Iterator[tuple[str, Any]]:
    """Yields everything that the plugin holds: plain attributes, buffers and parameters, its submodules' too."""
    ours = vars(torch.nn.Module()).keys()
    for prefix, module in checked_stage(chain).plugin.named_modules():
        held = {name: value for name, value in vars(module).items() if name not in ours}
        held |= dict(module.named_buffers(recurse=False))
        held |= {name: value.detach() for name, value in module.named_parameters(recurse=False)}
        for name, value in held.items():
            yield f"{prefix}.{name}".lstrip("."), value


def fingerprints(chain: Chain) -> dict[str, bytes]:
    found = {}
    for name, value in holdings(chain):
        is_helper = hasattr(value, "load_state_dict") and not isinstance(value, type)
        found[name] = digest_of(value.state_dict() if is_helper else value)
    return found


def changes(before: dict[str, bytes], after: dict[str, bytes], among: dict[str, bytes] | None = None) -> str:
    """Names the attributes that differ. With `among`, only those that `before` also has different from it."""
    names = [name for name in before | after if before.get(name) != after.get(name)]
    return ", ".join(f"self.{name}" for name in names if among is None or among.get(name) != before.get(name))
