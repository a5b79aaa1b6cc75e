"""Keeps all the plans that an experiment has had. Its first analysis fixes a plan, which is then never dropped."""

from collections.abc import Collection
from dataclasses import dataclass, field, replace

from rlpipe.verdict.plan import Arm, Plan, RunKey


@dataclass
class Entry:
    """Holds a plan, and how far it has come.

    Attributes:
        reached: For each variant that has been analysed, the seeds of its latest analysis.
        closed: Whether its baseline has been replaced, so that it cannot go on.
    """

    plan: Plan
    reached: dict[str, int] = field(default_factory=dict)
    closed: bool = False


@dataclass
class History:
    """Holds an experiment's plans, oldest first.

    Attributes:
        current: For each variant, the position of the plan that judges it now. Those plans all ask one question.
    """

    entries: list[Entry] = field(default_factory=list)
    current: dict[str, int] = field(default_factory=dict)

    @property
    def has_looked(self) -> bool:
        return any(entry.reached for entry in self.entries)

    @property
    def question(self) -> Plan | None:
        """Returns one of the current plans, for the terms that they share."""
        return next((self.entries[position].plan for position in self.current.values()), None)

    def entry(self, variant: str) -> Entry:
        return self.entries[self.current[variant]]

    def follow(self, wanted: Plan) -> list[Arm]:
        """Makes current the plans that ask what `wanted` asks. Returns its variants that have no such plan.

        A plan that has had no look is dropped, unless it serves for all variants that no other plan has.
        """
        if self.entries and not self.entries[-1].reached:
            latest = self.entries.pop()
            lacking = tuple(arm for arm in wanted.variants if self._find(wanted, arm) is None)
            if latest.plan.looks and latest.plan.variants == lacking and _serves(latest, wanted):
                self.entries.append(latest)
        found = {arm.name: self._find(wanted, arm) for arm in wanted.variants}
        removed = {
            variant: position
            for variant, position in self.current.items()
            if variant not in found and position < len(self.entries) and _serves(self.entries[position], wanted)
        }
        self.current = {variant: position for variant, position in found.items() if position is not None} | removed
        return [arm for arm in wanted.variants if found[arm.name] is None]

    def add(self, plan: Plan) -> None:
        """Starts a plan. The variants that were put to the same question before share its chance of a false verdict."""
        rivals = [variant for entry in self.entries if _serves(entry, plan) for variant in entry.reached]
        self.entries.append(Entry(replace(plan, rivals=tuple(dict.fromkeys(rivals)))))
        self.current |= {arm.name: len(self.entries) - 1 for arm in plan.variants}

    def planned_seeds(self) -> set[int]:
        return {seed for entry in self.entries for seed in entry.plan.seeds}

    def seen_seeds(self, variants: Collection[str]) -> set[int]:
        """Returns the seeds on which any of these variants has been looked at."""
        return {
            seed
            for entry in self.entries
            for variant, count in entry.reached.items()
            if variant in variants
            for seed in entry.plan.seeds[:count]
        }

    def current_runs(self) -> dict[RunKey, int | None]:
        """Returns the runs that the interim analyses of the current plans can take, each with its steps."""
        runs: dict[RunKey, int | None] = {}
        for variant in self.current:
            plan = self.entry(variant).plan
            runs |= {key: plan.arm(key.variant).steps for key in plan.runs(variant, len(plan.seeds))}
        return runs

    def superseded_runs(self) -> set[RunKey]:
        """Returns the runs that only earlier plans take."""
        plans = [entry.plan for entry in self.entries]
        runs = {key for plan in plans for arm in plan.variants for key in plan.runs(arm.name, len(plan.seeds))}
        return runs - self.current_runs().keys()

    def _find(self, wanted: Plan, arm: Arm) -> int | None:
        positions = reversed(range(len(self.entries)))
        fitting = (each for each in positions if arm in self.entries[each].plan.variants)
        return next((position for position in fitting if _serves(self.entries[position], wanted)), None)


def _serves(entry: Entry, wanted: Plan) -> bool:
    """Returns whether a plan asks the wanted question. Named seeds must be its own, though there may be more."""
    if entry.closed or entry.plan.differences(wanted):
        return False
    if not wanted.named:
        return not entry.plan.named
    return all(one == other for one, other in zip(entry.plan.seeds, wanted.seeds, strict=False))
