"""What a check has to work with: a way to make the preprocessor anew, and play for it to see."""

import functools
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from rlpipe.data import batch as batches
from rlpipe.data.batch import Batch
from rlpipe.data.buffer import Rollout
from rlpipe.preprocess.chain import TRANSITION, Chain
from rlpipe.preprocess.kinds import Transitions
from rlpipe.preprocess.stage import Stage
from rlpipe.system.devices import CPU
from rlpipe.system.ranks import ALONE
from rlpipe.system.seeds import Stream, seeded
from rlpipe.training.stages import gradient_step

BUFFER_ADVICE = "Keep it in a buffer, with self.register_buffer(name, tensor), or in a RunningMoments."
_FRAMES, _STEPS = 64, 16


class Finding(Exception):
    def __init__(self, problem: str, fix: str, *, fails: bool = True) -> None:
        super().__init__(problem)
        self.fix, self.fails = fix, fails


def subject(chain: Chain) -> Stage:
    """Returns the stage that is being checked, which comes from the chain's last entry."""
    return next(stage for stage in chain.stages if stage.place == chain.stages[-1].place)


class Sample(NamedTuple):
    obs: Batch  # raw, [B, ...], from all over the stretch
    outcome: Batch  # reward, nonterminal and valid, [T, N]
    rows: Batch  # a few consecutive steps with their observations and the fields of `TRANSITION`, [T + 1, N, ...]

    @classmethod
    def of(cls, footage: Rollout, start: int, stop: int) -> "Sample":
        lanes, keys = footage.buffer.lanes, [key for key in footage.buffer.fields if key.startswith("obs/")]
        obs = footage.rows(torch.linspace(start * lanes, stop * lanes - 1, _FRAMES).long(), keys)
        outcome = batches.index(footage.read(["reward", "nonterminal", "valid"]), slice(start, stop))
        rows = footage.at(torch.arange(stop - _STEPS - 1, stop).unsqueeze(1), torch.arange(lanes), [*keys, *TRANSITION])
        rows["valid"][5, :2], rows["nonterminal"][4:6, :2], rows["first"][6, :2] = False, False, True  # two games end
        return cls(obs, outcome, rows)

    def map(self, function: Callable[[str, Tensor], Tensor]) -> "Sample":
        return Sample(*({key: function(key, value) for key, value in part.items()} for part in self))

    def transitions(self, chain: Chain, *, flat: bool = False) -> Transitions:
        """For the stage that is being checked, in tensors of their own. `flat` makes them [B, ...]."""
        parts = (batches.index(self.rows, part) for part in (slice(-1), slice(1, None)))
        copies = (batches.map(lambda rows: (rows.flatten(0, 1) if flat else rows).clone(), part) for part in parts)
        return chain.transitions(subject(chain), *copies)


@dataclass(frozen=True)
class Bench:
    """`make` gives a chain that ends in the preprocessor. It learns from `early`, and is tried on `late`."""

    make: Callable[[torch.device], Chain]
    early: Sample
    late: Sample

    def trained(self) -> Chain:
        teach(chain := self.make(CPU), self.early)
        return chain

    def calls(
        self, chain: Chain, sample: Sample | None = None
    ) -> Iterator[tuple[str, Callable[[Tensor], Tensor], Tensor]]:
        """Each method that must be pure: its name, a function, and an input. `augment` always gets the same draws."""
        stage, sample = subject(chain), sample or self.late
        if stage.filters:
            yield "filter", stage.filter, sample.obs[stage.key].chunk(chain.fields[stage.key].stack, 1)[-1].clone()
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


def teach(chain: Chain, sample: Sample) -> Batch:
    """Calls each method that may change state, as an update does. Returns any `bonus` and `loss`."""
    stage, results = subject(chain), {}
    with seeded(Stream.UPDATE, 0, device=CPU):
        chain.update_obs(lambda: [sample.obs])
        if stage.pays:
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
