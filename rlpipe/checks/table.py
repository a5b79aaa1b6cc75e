"""Lists the checks of a preprocessor. `rlpipe plugins check` and the preflight both go through this table."""

from collections.abc import Callable, Iterator
from enum import Enum
from typing import NamedTuple

from rlpipe.checks import plugin_checks as checks
from rlpipe.checks.bench import Bench, Finding, checked_stage
from rlpipe.preprocess.chain import Chain
from rlpipe.preprocess.stage import Stage
from rlpipe.system.devices import CPU

_LATER = (0.01, 0.5, 1)  # shares of the budget


class BeforeTraining(Enum):
    """Says what a run does about a check."""

    REFUSES = "a failure means a wrong result"
    WARNS = "a failure is a likely mistake"
    WARNS_OF_ANY_FINDING = "so is a finding that fails nothing"
    SKIPS = "only `plugins check` runs it"


class Check(NamedTuple):
    """Holds one row of the table.

    Attributes:
        promise: What it shows, as `plugins check` prints it. None for one that only the preflight runs.
        is_basic: Whether the others would say nothing more if it fails.
        makes_calls_repeat: Whether two calls differ anyway if it fails.
        compares_calls: Whether it would then name a false cause.
        at_any_time: Whether it must also hold once the clock has moved.
    """

    promise: str | None
    function: Callable[[Bench], str | None]
    before_training: BeforeTraining
    applies: bool = True
    is_basic: bool = False
    makes_calls_repeat: bool = False
    compares_calls: bool = False
    at_any_time: bool = False

    def run(self, bench: Bench) -> str | None:
        """Raises a `Finding`, or returns any details of a pass."""
        details = self.function(bench)
        if self.at_any_time and bench.make(CPU).uses_clock:
            for fraction in _LATER:
                try:
                    self.function(bench.at(fraction))
                except Finding as finding:
                    problem = f"at {fraction:.0%} of training, {finding}"
                    raise Finding(problem, finding.fix, fails=finding.fails) from None
        return details


def checks_for(chain: Chain, earlier: list[Stage]) -> Iterator[Check]:
    """Yields the checks of a chain's last stage, which stands after the `earlier` ones.

    They are in such an order that the first to fail names the cause best.
    """
    refuses, warns, mentions, skips = BeforeTraining
    stage = checked_stage(chain)
    draws = stage.augments or stage.is_bonus or stage.has_loss
    has_pure_method = not draws or stage.changes_obs or stage.changes_rew
    may_change = "update_* and bonus" if stage.is_bonus else "update_*"
    follows_a_reward_stage = stage.is_bonus and any(other.changes_rew for other in earlier)
    of_calls = {"compares_calls": True, "at_any_time": True}
    table = [
        Check("runs", checks.runs, skips, is_basic=True),
        Check("spells its hooks right", checks.spells_hooks_right, refuses, is_basic=True),
        Check("defines the hook of its kind", checks.defines_its_hook, refuses, is_basic=True),
        Check("does something", checks.does_something, warns, is_basic=True),
        # This one must be the first to move the clock, since a variable may change only once.
        Check(
            "keeps later state to itself", checks.keeps_later_state_to_itself, refuses, chain.uses_clock, is_basic=True
        ),
        Check(
            "does not wait for training mode", checks.ignores_training_mode, refuses, is_basic=True, at_any_time=True
        ),
        Check("leaves its input alone", checks.leaves_input_alone, skips, at_any_time=True),
        Check(
            f"changes state only in {may_change}",
            checks.leaves_state_alone,
            skips,
            makes_calls_repeat=True,
            at_any_time=True,
        ),
        Check(None, checks.forgets_earlier_calls, refuses, at_any_time=True),
        Check(
            "draws no random numbers",
            checks.draws_no_random_numbers,
            refuses,
            has_pure_method,
            makes_calls_repeat=True,
            at_any_time=True,
        ),
        Check(
            "draws from torch's generator only",
            checks.draws_from_torch,
            refuses,
            draws or stage.updates_obs or stage.updates_rew,
            makes_calls_repeat=True,
            **of_calls,
        ),
        Check("treats each sample on its own", checks.ignores_rest_of_batch, refuses, has_pure_method, **of_calls),
        Check("draws anew for each sample", checks.augments_each_sample, warns, stage.augments, compares_calls=True),
        Check(
            "tells the warm-up from training", checks.knows_the_warmup, mentions, stage.updates_obs, compares_calls=True
        ),
        Check("gives finite outputs", checks.stays_finite, skips),
        Check(
            "keeps reset rows out of its state", checks.ignores_invalid_rows, warns, stage.is_bonus, compares_calls=True
        ),
        Check("pays something", checks.pays_something, skips, stage.is_bonus),
        Check("learns by its loss", checks.learns_by_its_loss, refuses, stage.has_loss),
        Check("keeps its state to itself", checks.keeps_state_to_itself, refuses, **of_calls),
        Check("survives a checkpoint", checks.survives_checkpoint, refuses, makes_calls_repeat=True, **of_calls),
        Check(None, checks.replaces_the_received_reward, mentions, follows_a_reward_stage),
        Check("stays on its device", checks.stays_on_device, skips),
        Check("cost per 1,000 frames", checks.cost, skips),
    ]
    return (check for check in table if check.applies)
