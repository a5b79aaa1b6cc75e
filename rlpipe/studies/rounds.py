"""Trains seeds in rounds until every variant has a verdict, for `rlpipe compare FILE`."""

from collections.abc import Collection, Sequence

from rlpipe.comparison.evidence import Evidence
from rlpipe.comparison.study import Study
from rlpipe.comparison.verdicts import verdicts
from rlpipe.config.experiment import RunSpec
from rlpipe.errors import RunError
from rlpipe.formatting import counted
from rlpipe.launch.driver import Driver, Round, Rounds
from rlpipe.launch.messages import advise, raise_failures, tell_warnings
from rlpipe.planning.prepare import discard
from rlpipe.progress.overview import remember_verdicts
from rlpipe.sources.load import read_sources
from rlpipe.studies.forecast import spoiling_settings, tell_forecast
from rlpipe.studies.keep import keep_experiment
from rlpipe.studies.question import Question
from rlpipe.studies.schedule import Schedule
from rlpipe.verdict import RunKey, Verdict


def compare_in_rounds(
    specs: Sequence[RunSpec], question: Question, variants: Collection[str], driver: Driver
) -> Rounds[list[Verdict]]:
    """Plans the runs of every round first, so that all are checked at once and have one version of the code."""
    output = driver.output
    schedule = Schedule.of(question, variants, driver)
    _announce(schedule, driver)
    if driver.options.dry_run:
        tell_forecast(schedule, driver)
        return []

    keep_experiment(specs, question.home, driver.planner, output.warn)
    yield from _Looks(schedule, driver).rounds()

    found = _verdicts(schedule)
    output.note("".join(f"\n{verdict}\n" for verdict in found))
    if open_verdicts := [verdict for verdict in found if verdict.more_seeds_help]:
        seeds = max(verdict.seeds for verdict in open_verdicts)
        output.note(f"compare.max_seeds allows no more than {counted(seeds, 'seed')}. Raise it to go on.")
    if question.stored_baseline == "screen" and any(verdict.verdict in ("better", "worse") for verdict in found):
        output.note("To see whether this holds on other games and at 500k steps, write `extends: confirm`.")
    output.note(f"Results are in {question.home}")
    advise(output, report=question.home)
    return found


def _announce(schedule: Schedule, driver: Driver) -> None:
    output = driver.output
    tell_warnings(list(schedule.runs.values()), output)
    for warning in spoiling_settings(schedule, driver):
        output.warn(warning)
    if schedule.announcement:
        output.note(schedule.announcement)
    if schedule.stored:
        output.note(_describe_stored_runs(schedule))


def _describe_stored_runs(schedule: Schedule) -> str:
    text = f"The baseline's {counted(len(schedule.stored), 'run')} come with rlpipe"
    other_games = {key.game for key in schedule.runs} - {key.game for key in schedule.stored}
    if other_games:
        return f"{text}. It has none on {', '.join(sorted(other_games))}, and is trained there."
    baseline = schedule.question.plan.baseline.name
    if any(key.variant == baseline and not run.is_done for key, run in schedule.runs.items()):
        return f"{text}. More are trained if the study needs more seeds."
    verb = "is" if len(schedule.variants) == 1 else "are"
    return f"{text}, so only {', '.join(schedule.variants)} {verb} trained."


def _verdicts(schedule: Schedule) -> list[Verdict]:
    """Reads the experiment's folder as a report would, so that the two cannot disagree."""
    home = schedule.question.home
    with remember_verdicts(home) as judged:
        study = Study(read_sources([home]))
        judged += verdicts(study)
    found = {
        study.planned_name(verdict.variant): verdict
        for verdict in judged
        if study.is_planned(verdict.variant, verdict.baseline)
    }
    return [found[variant] for variant in schedule.variants]


class _Looks:
    def __init__(self, schedule: Schedule, driver: Driver) -> None:
        self._schedule = schedule
        self._driver = driver
        self._output = driver.output
        self._done = {key for key, run in schedule.runs.items() if run.is_done}
        self._tried: set[RunKey] = set()  # by this command

    def rounds(self) -> Rounds[None]:
        schedule = self._schedule
        # Old runs of a later round may never be reached, and must not stay behind as seeds of the new settings.
        runs = discard([*schedule.runs.values(), *schedule.unplanned], self._output)
        schedule.runs = dict(zip(schedule.runs, runs, strict=False))
        schedule.save()
        # Finished runs are not trained, but take over new settings of evaluation.
        yield Round([run for run in schedule.runs.values() if run.action == "skip"], needs_results=False)

        while keys := self._look():
            runs = [schedule.runs[key] for key in keys]
            failures = yield Round([run for run in runs if run.action != "skip"])
            raise_failures(failures, len(runs))
            if schedule.question.plan.score == "eval":
                self._driver.evaluate([run.folder for run in runs])
            self._done.update(keys)
            self._tried.update(keys)

    def _look(self) -> list[RunKey]:
        """Judges each variant as far as its runs go, and records that. Returns the runs of the next round."""
        schedule = self._schedule
        going_on = []
        wanted: dict[RunKey, None] = {}
        for variant in schedule.variants:
            evidence = schedule.evidence(variant, self._done)
            reached = schedule.history.entry(variant).reached
            if evidence.seeds_looked_at > reached.get(variant, 0):
                reached[variant] = evidence.seeds_looked_at
            if lacking := evidence.next_runs():
                if self._tried.intersection(lacking):
                    causes = " ".join(evidence.scored.omissions)
                    raise RunError(f"the round cannot be judged, since not every run has a score. {causes}")
                going_on.append(evidence)
                wanted |= dict.fromkeys(lacking)
        schedule.save()
        if going_on:
            self._tell_round(going_on, list(wanted))
        return list(wanted)

    def _tell_round(self, going_on: Sequence[Evidence], wanted: Sequence[RunKey]) -> None:
        if self._tried:
            self._output.note(f"Not decided yet: {', '.join(evidence.variant for evidence in going_on)}.")
        number = max(evidence.looks_taken for evidence in going_on) + 1
        most = max(len(evidence.plan.looks) for evidence in going_on)
        if due := [key for key in wanted if self._schedule.runs[key].needs_training and key not in self._done]:
            runs = counted(len(due), "more run" if number > 1 else "run")
            names = ", ".join(dict.fromkeys(key.variant for key in due))
            self._output.note(f"Round {number} of at most {most}: {runs} of {names}.")
