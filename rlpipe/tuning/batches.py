"""Searches every variant's space on one budget.

Trials go in batches. All of a batch train for a third of the steps, and its better half goes on to the end. So each
variant gets as many trials and as many steps, whatever its scores.
"""

import math
import shlex
from collections.abc import Sequence
from pathlib import Path

from rlpipe.config.experiment import RunSpec
from rlpipe.config.sections import read_tuning
from rlpipe.errors import InputError
from rlpipe.formatting import format_count
from rlpipe.launch.driver import Driver, Round, Rounds
from rlpipe.launch.messages import raise_failures
from rlpipe.planning.planned_run import PlannedRun
from rlpipe.rundir import trash
from rlpipe.rundir.code import CodeReader
from rlpipe.rundir.files import writing
from rlpipe.rundir.folder import TRIALS, RunFolder
from rlpipe.rundir.outputs import Outputs
from rlpipe.scores.human import reference_scores
from rlpipe.tuning.results import RESULTS, describe, write_results
from rlpipe.tuning.search import Search, Trial

EARLY = 3  # a trial is first looked at after the steps over this


def tune_in_batches(searches: Sequence[Search], specs: Sequence[RunSpec], home: Path, driver: Driver) -> Rounds[None]:
    """Chooses the runs of all searches, and writes their results into `home`, the experiment's folder."""
    options = driver.options
    output = driver.output
    tuner = _Tuner(searches, home / TRIALS, driver)
    if options.overwrite and tuner.home.exists():
        with RunFolder(tuner.home).locked(), writing(aside := trash.new_bin(options.out) / home.name):
            aside.mkdir(parents=True)
            for path in [tuner.home, *Outputs(home).own(RESULTS)]:
                path.replace(aside / path.name)
        output.note(f"Moved the earlier search to {aside}.")
    for search in searches:
        search.load()
    tuner.check()
    with RunFolder(tuner.home).locked():
        while trials := tuner.open_trials():
            yield from tuner.advance(trials)
    best, table, figure = write_results(searches, specs, home)
    for search in searches:
        if len(search.trials) < search.tuning.trials:
            output.note(f"{search.variant} has only {len(search.trials)} different settings, and each has been tried.")
        output.note(f"Best of {describe(search, search.best())}")
    output.note(f"Wrote {best}, {table.name} and {figure.name}")
    command = "compare" if len(searches) > 1 else "run"
    output.note(f"The best of many is optimistic. For scores to report:\n  rlpipe {command} {shlex.quote(str(best))}")


class _Tuner:
    def __init__(self, searches: Sequence[Search], home: Path, driver: Driver) -> None:
        self.searches = searches
        self.home = home
        self.planner = driver.planner
        self.output = driver.output
        self.tuning = searches[0].tuning
        self.steps = searches[0].steps
        self.prunes = self.tuning.prune and all(each.can_stop_early for each in searches) and self.steps >= EARLY

    def check(self) -> None:
        """Refuses a space in which no trial of the first batch can even be planned, before anything is created."""
        for search in self.searches:
            if search.trials:
                continue
            search.propose(min(self.tuning.batch, self.tuning.trials))
            if not any(self._plan(search, trial, self.steps) for trial in search.trials):
                raise InputError(search.trials[0].cause)
        if self.tuning.prune and not self.prunes:
            self.output.warn("no trial is stopped early, since that needs a learner with the option anneal_steps.")

    def open_trials(self) -> list[tuple[Search, Trial]]:
        """Returns the trials that have not ended. If all have, it proposes the next batch."""
        if not any(trial.is_open for search in self.searches for trial in search.trials):
            for search in self.searches:
                search.propose(max(0, min(self.tuning.batch, self.tuning.trials - len(search.trials))))
        for search in self.searches:
            search.save()
        return [(search, trial) for search in self.searches for trial in search.trials if trial.is_open]

    def advance(self, trials: Sequence[tuple[Search, Trial]]) -> Rounds[None]:
        """Takes the trials that are furthest behind one stage on."""
        early = [pair for pair in trials if pair[1].state == "new"] if self.prunes else []
        yield from self._train(early or trials, self.steps // EARLY if early else self.steps)
        for search in self.searches:
            batch = [trial for own, trial in early if own is search]
            ranked = sorted(
                (each for each in batch if each.is_open),
                key=lambda each: math.inf if each.early is None else -each.early,
            )
            for place, trial in enumerate(ranked):
                trial.state = "promoted" if place < math.ceil(len(batch) / 2) else "pruned"
            search.save()
        for search, trial in early or trials:
            if not trial.is_open:
                self.output.note(describe(search, trial))

    def _train(self, trials: Sequence[tuple[Search, Trial]], steps: int) -> Rounds[None]:
        for search in self.searches:
            search.require_same_sources()
        planned = [self._plan(search, trial, steps) for search, trial in trials]
        due = [run for jobs in planned for run in jobs if not run.is_done and not run.found.has_diverged]
        self.output.note(f"Training {len(trials)} trial(s) to {format_count(steps)} steps.")
        failures = yield Round(due)
        raise_failures(failures, len(due))
        for (search, trial), jobs in zip(trials, planned, strict=True):
            if diverged := [run.folder for run in jobs if _has_diverged(run.folder)]:
                trial.state, trial.cause = "diverged", diverged[0].read_record().error or ""
            elif jobs and steps < self.steps:
                trial.early = search.score([run.folder for run in jobs])
            elif jobs:
                trial.value = search.score([run.folder for run in jobs])
                trial.state = "no_episode" if trial.value is None else "complete"

    def _plan(self, search: Search, trial: Trial, steps: int) -> list[PlannedRun]:
        """Plans a trial's runs. A trial whose values do not go together has none."""
        try:
            planned = self.planner.plan(search.runs(trial, steps), self.home)
        except InputError as error:
            if (self.home / search.variant / f"trial-{trial.number}").exists():  # so it is not for its values
                raise
            trial.state, trial.cause = "invalid", str(error)
            return []
        for run in planned:
            for warning in run.checked.warnings:
                self.output.warn_once(f"in {search.variant}: {warning}")
        return planned


def _has_diverged(folder: RunFolder) -> bool:
    return folder.read_record().has_diverged


def make_searches(specs: Sequence[RunSpec], home: Path) -> list[Search]:
    """Refuses whatever would make the comparison unfair, or have it reported on the seeds that it was tuned on."""
    games: dict[str, dict[str, RunSpec]] = {}
    for spec in specs:
        games.setdefault(spec.config.variant, {}).setdefault(spec.config.env.label, spec)
    searches, reader = [], CodeReader()
    for variant, by_game in games.items():
        first, *others = by_game.values()
        origin, tuning = first.root.nearest(("tune",)).origin, read_tuning(first.root)
        if not tuning or not tuning.space:
            example = "tune: {space: {learner.lr: {low: 1e-4, high: 3e-3, log: true}}}"
            raise origin.error(f"{variant} has nothing to tune, and every variant needs something. Write {example}.")
        if used := sorted({*tuning.seeds} & {spec.config.seed for spec in specs}):
            raise origin.error(f"tune.seeds has {used[0]}, which the study itself uses. Tune on seeds of their own.")
        if others and (unrated := games[variant].keys() - reference_scores().keys()):
            raise origin.error(
                f"{min(unrated)} has no human score, so it cannot be averaged with others. Tune on it alone."
            )
        searches.append(Search([first, *others], tuning, home, reader))
    budgets = {
        (each.tuning.model_dump_json(exclude={"space"}), each.steps, *sorted(games[each.variant])) for each in searches
    }
    if len(budgets) > 1:
        raise InputError(
            "every variant gets the same budget, so their steps, games and tune keys but space must be equal."
        )
    return searches
