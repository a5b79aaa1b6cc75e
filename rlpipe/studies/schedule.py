"""Works out every run that a study can come to, and checks them all before anything is trained."""

import copy
from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from typing import Self

from rlpipe.comparison.evidence import Evidence
from rlpipe.comparison.scoring import ScoredRuns
from rlpipe.config.commands import StudyOptions
from rlpipe.errors import InputError
from rlpipe.launch.driver import Driver
from rlpipe.planning.planned_run import PlannedRun
from rlpipe.rundir.files import write_atomically
from rlpipe.rundir.identity import Identity
from rlpipe.rundir.plans import read_history, write_history
from rlpipe.sources.run import Run
from rlpipe.sources.run_folder import read_run
from rlpipe.sources.stored import StoredRuns
from rlpipe.studies.choose_plans import PlanChooser
from rlpipe.studies.question import Question
from rlpipe.studies.stored_baseline import find_stored_baseline
from rlpipe.verdict import Plan, RunKey
from rlpipe.verdict.history import History


@dataclass
class Schedule:
    """Holds a study's plans, and what is to be done for each run that they can take.

    Attributes:
        variants: Those that this command judges.
        runs: The runs that have a folder, or may get one.
        unplanned: The folder's other seeds, which `--overwrite` must not leave behind.
        stored: The runs that come from the `table` of stored runs, and have no folder.
        announcement: Says that a new plan starts, if one does.
    """

    question: Question
    variants: list[str]
    history: History
    runs: dict[RunKey, PlannedRun]
    unplanned: list[PlannedRun]
    table: StoredRuns | None
    stored: dict[RunKey, Run]
    announcement: str | None

    @classmethod
    def of(cls, question: Question, variants: Collection[str], driver: Driver) -> Self:
        history = read_history(question.home)
        table = find_stored_baseline(question, history, driver)
        schedule = cls._draft(question, variants, history, table, driver)
        if replaced := list(schedule._plans_that_lose_their_baseline()):
            for position in replaced:
                history.entries[position].closed = True
            schedule = cls._draft(question, variants, history, table, driver)
        schedule._require_one_recipe()
        return schedule

    @classmethod
    def _draft(
        cls,
        question: Question,
        variants: Collection[str],
        history: History,
        table: StoredRuns | None,
        driver: Driver,
    ) -> Self:
        history = copy.deepcopy(history)
        chooser = PlanChooser(question, table, driver)
        announcement = chooser.choose(history)
        baseline = question.plan.baseline
        stored_runs = table.as_variant(baseline.name, question.home.name, baseline.games) if table else []
        stored = {RunKey(run.variant, run.game, run.seed): run for run in stored_runs}
        keys: dict[RunKey, None] = {}
        for variant in variants:
            plan = history.entry(variant).plan
            keys |= dict.fromkeys(key for key in plan.runs(variant, len(plan.seeds)) if key not in stored)
        options = driver.options
        others = []
        if options.overwrite:
            spared = {*keys, *history.superseded_runs()}
            others = [
                key
                for key in chooser.runs_in_folder()
                if key.variant in (baseline.name, *variants) and key not in spared
            ]
        specs = [question.spec(key) for key in (*keys, *others)]
        planned = driver.planner.plan(specs, options.out, options.overwrite, driver.output.note)
        runs = dict(zip(keys, planned, strict=False))
        return cls(question, list(variants), history, runs, planned[len(keys) :], table, stored, announcement)

    def plan(self, variant: str) -> Plan:
        return self.history.entry(variant).plan

    def evidence(self, variant: str, done: Collection[RunKey]) -> Evidence:
        """Reads what the stored runs and the runs that are `done` say of a variant."""
        plan = self.plan(variant)
        keys = plan.runs(variant, len(plan.seeds))
        runs = {key: self.stored[key] for key in keys if key in self.stored}
        runs |= {key: self._read(key) for key in keys if key in done}
        return Evidence(plan, variant, runs, ScoredRuns(list(runs.values()), StudyOptions(), plan.score))

    def save(self) -> None:
        """Writes the plans. The stored runs are copied, so that the study keeps its verdict under any later rlpipe."""
        # Another command may be judging other variants of the same plans.
        for ours, stored in zip(self.history.entries, read_history(self.question.home).entries, strict=False):
            if ours.plan == stored.plan:
                for variant, seeds in stored.reached.items():
                    ours.reached[variant] = max(seeds, ours.reached.get(variant, 0))
        if self.table:
            write_atomically(self.question.home / self.table.name_of_copy, self.table.text)
        write_history(self.question.home, self.history)

    def _read(self, key: RunKey) -> Run:
        """A run that has yet to be copied from another experiment is read there."""
        run = self.runs[key]
        folder = run.twin.folder if run.twin and run.folder.state() != "finished" else run.folder
        return replace(read_run(folder), variant=key.variant)

    def _plans_that_lose_their_baseline(self) -> Iterator[int]:
        """Yields each plan whose baseline is replaced, while a variant keeps the runs that have been looked at."""
        baseline = self.question.plan.baseline.name
        games = {key.game for key, run in self.runs.items() if key.variant == baseline and run.differences}
        for variant in self.variants:
            entry = self.history.entry(variant)
            seen = [key for key in entry.plan.runs(variant, entry.reached.get(variant, 0)) if key.variant == variant]
            if any(key.game in games and self.runs[key].is_done for key in seen):
                yield self.history.current[variant]

    def _require_one_recipe(self) -> None:
        """Refuses seeds that could not be pooled, such as an extended run and one that is trained in one go."""
        first: dict[tuple[str, str], tuple[PlannedRun, Identity]] = {}
        for key, run in self.runs.items():
            recipe = Identity.of(run.record_when_done).recipe()
            other, other_recipe = first.setdefault((key.variant, key.game), (run, recipe))
            if differences := other_recipe.differences(recipe):
                raise InputError(
                    f"{other.folder.path} and {run.folder.path} would differ in more than their seeds "
                    f"({differences[0].describe()}). Name fresh seeds, or add --overwrite to train all of them anew."
                )
