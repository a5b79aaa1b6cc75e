"""Gives each variant of an experiment a plan: the one that it has, or a new one on seeds that no plan has seen."""

import itertools
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from rlpipe.config.sections import read_tuning
from rlpipe.errors import InputError
from rlpipe.formatting import folder_name
from rlpipe.launch.driver import Driver
from rlpipe.rundir.folder import RunFolder
from rlpipe.rundir.record import RunRecord
from rlpipe.sources.stored import StoredRuns
from rlpipe.studies.question import Question
from rlpipe.verdict import Arm, Look, Plan, RunKey, plan_looks
from rlpipe.verdict.history import Entry, History

_WELL_KNOWN = 4  # runs of the baseline on each game allow an interim analysis at a variant's first seed


class PlanChooser:
    def __init__(self, question: Question, stored: StoredRuns | None, driver: Driver) -> None:
        self._question = question
        self._stored = stored
        self._driver = driver
        self._wanted = replace(question.plan, stored=stored.name_of_copy if stored else None)
        self._in_folder = {cell: self._records_in_folder(*cell) for cell in question.cells}

    def choose(self, history: History) -> str | None:
        """Updates `history`. Returns a sentence that announces the new plan, if one follows earlier ones."""
        previous = history.question
        if self._driver.options.overwrite is True and not history.has_looked:
            history.entries.clear()
        for entry in history.entries:
            # A plan whose copy of the table is damaged or stale cannot repeat its analyses.
            if self._stored and entry.plan.stored not in (None, self._wanted.stored):
                entry.closed = True
        unplanned = history.follow(self._wanted)
        for position in set(history.current.values()):
            self._extend(history.entries[position], history)
        if not unplanned:
            return None
        plan = self._new_plan(unplanned, history)
        announcement = _announcement(plan, previous, history) if previous and history.has_looked else None
        history.add(plan)
        return announcement

    def runs_in_folder(self) -> list[RunKey]:
        return [RunKey(variant, game, seed) for (variant, game), records in self._in_folder.items() for seed in records]

    def _extend(self, entry: Entry, history: History) -> None:
        """Lets a plan go on to `max_seeds`. The interim analyses that it has taken stay as they are."""
        plan = entry.plan
        reached = max(entry.reached.values(), default=0)
        looks = self._looks(plan, self._question.max_seeds, reached)
        named = self._wanted.seeds[len(plan.seeds) : looks[-1].seeds]
        _require_unseen(named, plan.variants, history)
        entry.plan = replace(plan, seeds=self._filled([*plan.seeds, *named], looks[-1].seeds, history), looks=looks)

    def _new_plan(self, variants: Sequence[Arm], history: History) -> Plan:
        if self._wanted.named:
            first = self._wanted.seeds[: self._question.max_seeds]
            _require_unseen(first, variants, history)
        else:
            first = tuple(seed for seed in self._begun_seeds(variants) if seed not in history.planned_seeds())
        have = 0 if self._driver.options.overwrite else self._finished_count(variants, first)
        count = max(self._question.max_seeds, have)
        seeds = self._filled(first[:count], count, history)
        plan = replace(self._wanted, variants=tuple(variants), seeds=seeds, known=self._known(seeds))
        return replace(plan, looks=self._looks(plan, len(seeds), have))

    def _looks(self, plan: Plan, max_seeds: int, have: int) -> tuple[Look, ...]:
        from_one_seed = _knows_baseline(plan)
        if max(max_seeds, have) == 1 and not from_one_seed:
            root = next(iter(self._question.cells.values())).root
            raise root.nearest(("compare", "max_seeds")).origin.error(
                f"one seed can be judged only on several games, against a baseline with {_WELL_KNOWN} stored or "
                "finished runs on each. Raise compare.max_seeds to 2 or more."
            )
        return plan_looks(max_seeds, have, plan.looks, from_one_seed=from_one_seed)

    def _filled(self, first: Sequence[int], count: int, history: History) -> tuple[int, ...]:
        """Returns `first`, and after it the next free numbers, up to `count` in all."""
        tuning = read_tuning(next(iter(self._question.cells.values())).root)
        taken = {*first, *history.planned_seeds(), *self._occupied_seeds(), *(tuning.seeds if tuning else ())}
        start = max(first) + 1 if self._wanted.named else 1
        free = (seed for seed in itertools.count(start) if seed not in taken)
        return (*first, *itertools.islice(free, max(0, count - len(first))))

    def _known(self, seeds: Collection[int]) -> dict[str, tuple[int, ...]]:
        """Returns the seeds of all the baseline's finished runs. Where the user names seeds, only those count."""
        options = self._driver.options
        baseline = self._wanted.baseline
        known = {}
        for game in baseline.games:
            found = [int(run.seed) for run in self._stored.runs if run.game == game] if self._stored else []
            if options.overwrite is not True:
                finished = self._driver.planner.finished_seeds(self._question.cells[baseline.name, game], options.out)
                found += [seed for seed in finished if seed in seeds or not self._wanted.named]
            if found:
                known[game] = tuple(dict.fromkeys(found))
        return known

    def _begun_seeds(self, variants: Sequence[Arm]) -> list[int]:
        """Returns the seeds that `rlpipe run` has begun for these variants, with the same steps."""
        begun = {seed for arm in variants for game in arm.games for seed in self._in_folder[arm.name, game]}
        return sorted(begun - set(self._occupied_seeds()))

    def _occupied_seeds(self) -> Iterator[int]:
        """Yields the seeds whose folders hold a copy of another seed, or a run of other steps."""
        for (variant, _), records in self._in_folder.items():
            for seed, record in records.items():
                is_other = record.seed != seed or record.steps != self._wanted.arm(variant).steps
                if is_other and not self._driver.options.overwrite:
                    yield seed

    def _finished_count(self, variants: Sequence[Arm], seeds: Sequence[int]) -> int:
        """Returns how many of the first seeds all these variants have finished."""

        def is_finished(seed: int) -> bool:
            records = [self._in_folder[arm.name, game].get(seed) for arm in variants for game in arm.games]
            return all(record and (record.state == "finished" or record.has_diverged) for record in records)

        return len(list(itertools.takewhile(is_finished, seeds)))

    def _folder(self, variant: str, game: str) -> Path:
        return self._question.home / variant / folder_name(self._question.cells[variant, game].config.env.label)

    def _records_in_folder(self, variant: str, game: str) -> dict[int, RunRecord]:
        folders = RunFolder.find_all(self._folder(variant, game))
        return {
            folder.seed: folder.read_record() for folder in folders if folder.seed is not None and folder.has_progress()
        }


def _knows_baseline(plan: Plan) -> bool:
    games = plan.baseline.games
    return len(games) > 1 and all(len(plan.known.get(game, ())) >= _WELL_KNOWN for game in games)


def _require_unseen(named: Collection[int], variants: Sequence[Arm], history: History) -> None:
    if seen := sorted(history.seen_seeds([arm.name for arm in variants]) & set(named)):
        raise InputError(
            f"the study's plan has changed, and an earlier plan has looked at the seeds {', '.join(map(str, seen))}. "
            "A new plan needs fresh seeds. Name others, or name none and let rlpipe choose."
        )


def _announcement(plan: Plan, previous: Plan, history: History) -> str:
    changed = previous.differences(plan)
    names = [arm.name for arm in plan.variants]
    if plan.named != previous.named or (plan.named and plan.seeds[0] != previous.seeds[0]):
        changed.append("the seeds")
    if not changed:
        changed.append(
            "the baseline"
            if any(entry.closed and entry.plan is previous for entry in history.entries)
            else "the variants"
        )
    return (
        "This starts a new plan, since an earlier one has been analysed, "
        f"and it differs in {' and '.join(changed)}. "
        f"It judges {', '.join(names)} on fresh seeds, from {plan.seeds[0]} on."
    )
