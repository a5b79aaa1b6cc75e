"""Provides what a check has to work with: a way to make the preprocessor anew, and play for it to see."""

import functools
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor

from rlpipe.buffer import batch as batches
from rlpipe.buffer.batch import Batch
from rlpipe.buffer.ring import Rollout
from rlpipe.learners.base import Learner, Task
from rlpipe.preprocess.base import Transitions
from rlpipe.preprocess.chain import TRANSITION, Chain
from rlpipe.preprocess.filtering import unstack
from rlpipe.preprocess.stage import Stage
from rlpipe.preprocess.state import digest_of
from rlpipe.system.devices import CPU
from rlpipe.system.ranks import ALONE
from rlpipe.system.seeds import Stream, seeded
from rlpipe.train.build import Assembly
from rlpipe.train.collector import playing
from rlpipe.train.stage_training import gradient_step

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
    obs: Batch  # raw, [B, ...], from all over the stretch
    outcome: Batch  # reward, nonterminal and valid, [T, N]
    rows: Batch  # a few consecutive steps with their observations and the fields of `TRANSITION`, [T + 1, N, ...]
    is_warmup: bool  # whether it is the first that a stage sees

    @classmethod
    def of(cls, play: Rollout, start: int, stop: int) -> "Sample":
        lanes, keys = play.buffer.lanes, [key for key in play.buffer.fields if key.startswith("obs/")]
        obs = play.rows(torch.linspace(start * lanes, stop * lanes - 1, _FRAMES).long(), keys)
        outcome = batches.index(play.read(["reward", "nonterminal", "valid"]), slice(start, stop))
        rows = play.at(torch.arange(stop - _STEPS - 1, stop).unsqueeze(1), torch.arange(lanes), [*keys, *TRANSITION])
        rows["valid"][5, :2], rows["nonterminal"][4:6, :2] = False, False  # two episodes end
        rows["terminated"][4, :2], rows["first"][6, :2] = True, True
        return cls(obs, outcome, rows, is_warmup=start == 0)

    def map(self, function: Callable[[str, Tensor], Tensor]) -> "Sample":
        obs, outcome, rows = ({key: function(key, value) for key, value in part.items()} for part in self[:3])
        return Sample(obs, outcome, rows, self.is_warmup)

    def transitions(self, chain: Chain, *, flat: bool = False) -> Transitions:
        """Returns transitions for the stage that is being checked, in tensors of their own.

        `flat` makes them [B, ...].
        """
        parts = (batches.index(self.rows, part) for part in (slice(-1), slice(1, None)))
        copies = (batches.map(lambda rows: (rows.flatten(0, 1) if flat else rows).clone(), part) for part in parts)
        return chain.transitions(checked_stage(chain), *copies)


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
            chain.clock.set(math.ceil(fraction * chain.clock.length))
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
        yield "preprocess_rew", functools.partial(stage.transform, "preprocess_rew"), sample.outcome["reward"].clone()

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
    """Calls each method that may change state, as an update does. Returns any `bonus` and `loss`."""
    stage, results = checked_stage(chain), {}
    with seeded(Stream.UPDATE, 0, device=CPU):
        chain.update_obs(lambda: [sample.obs], is_warmup=sample.is_warmup)
        if stage.is_bonus:
            results["bonus"] = stage.bonus(sample.transitions(chain))
        chain.update_rew(sample.outcome)
        if stage.has_loss:
            with torch.enable_grad():
                results["loss"] = gradient_step(stage, ALONE)(sample.transitions(chain, flat=True))["loss"]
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
    """Plays so many steps in each lane, and returns them. Random play is the same for any chain."""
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
