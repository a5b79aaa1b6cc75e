"""Trains seeds in rounds until every variant has a verdict, for `rlpipe compare FILE`."""

import copy
from collections.abc import Collection, Sequence

from rlpipe.config.commands import EvalOptions
from rlpipe.config.schema import DEFAULT_CONDITION
from rlpipe.errors import RunError
from rlpipe.formatting import counted
from rlpipe.launch.evaluate import plan_evaluations
from rlpipe.launch.forecast import spoiling_settings, tell_forecast
from rlpipe.launch.launcher import Launcher, advising
from rlpipe.launch.messages import advise, raise_failures, tell_warnings
from rlpipe.launch.prepare import discard
from rlpipe.launch.question import Question
from rlpipe.launch.schedule import Schedule
from rlpipe.results.evidence import Evidence
from rlpipe.results.sources.load import read_sources
from rlpipe.results.study import Study
from rlpipe.results.verdicts import verdicts
from rlpipe.rundir.folder import RunFolder
from rlpipe.system.ranks import ALONE
from rlpipe.verdict import RunKey, Verdict


def compare_in_rounds(question: Question, variants: Collection[str], launcher: Launcher) -> list[Verdict]:
    """Plans the runs of every round first, so that all are checked at once and have one version of the code."""
    output = launcher.output
    schedule = launcher.on_leader(lambda: _announced(Schedule.of(question, variants, launcher), launcher))
    if launcher.options.dry_run:
        launcher.on_leader(lambda: tell_forecast(schedule, launcher))
        return []
    with advising(launcher.options.overwrite is True):
        _Rounds(schedule, launcher).train()

    found = launcher.on_leader(lambda: _verdicts(schedule))
    output.note("".join(f"\n{verdict}\n" for verdict in found))
    if open_verdicts := [verdict for verdict in found if verdict.more_seeds_help]:
        seeds = max(verdict.seeds for verdict in open_verdicts)
        output.note(f"That is all of the {seeds} seeds that compare.max_seeds allows. Raise it to go on.")
    output.note(f"Results are in {question.home}")
    advise(output, report=question.home)
    return found


def _announced(schedule: Schedule, launcher: Launcher) -> Schedule:
    output = launcher.output
    tell_warnings(list(schedule.runs.values()), output)
    for warning in spoiling_settings(schedule, launcher):
        output.warn(warning)
    if schedule.announcement:
        output.note(schedule.announcement)
    if schedule.stored:
        untrained = {key.game for key in schedule.runs} - {key.game for key in schedule.stored}
        text = f"The baseline's {counted(len(schedule.stored), 'run')} come with rlpipe"
        if untrained:
            output.note(f"{text}. It has none on {', '.join(sorted(untrained))}, and is trained there.")
        else:
            output.note(
                f"{text}, so only {', '.join(schedule.variants)} {'are' if schedule.variants[1:] else 'is'} trained."
            )
    return schedule


def _verdicts(schedule: Schedule) -> list[Verdict]:
    """Reads the experiment's folder as a report would, so that the two cannot disagree."""
    study = Study(read_sources([schedule.question.home]))
    found = {
        study.planned_name(verdict.variant): verdict
        for verdict in verdicts(study)
        if study.is_planned(verdict.variant, verdict.baseline)
    }
    return [found[variant] for variant in schedule.variants]


class _Rounds:
    def __init__(self, schedule: Schedule, launcher: Launcher) -> None:
        self._schedule = schedule
        self._launcher = launcher
        self._output = launcher.output
        self._done = {key for key, run in schedule.runs.items() if run.is_done}
        self._tried: set[RunKey] = set()  # by this command

    def train(self) -> None:
        schedule, launcher = self._schedule, self._launcher
        # Old runs of a later round may never be reached, and must not stay behind as seeds of the new settings.
        runs = launcher.on_leader(lambda: discard([*schedule.runs.values(), *schedule.unplanned], self._output))
        schedule.runs = dict(zip(schedule.runs, runs, strict=False))
        launcher.on_leader(schedule.save)
        # Finished runs are not trained, but take over new settings of evaluation.
        launcher.train([run for run in schedule.runs.values() if run.action == "skip"])

        while wanted := launcher.on_leader(self._look):
            self._train_round(wanted)

    def _train_round(self, keys: list[RunKey]) -> None:
        launcher = self._launcher
        runs = [self._schedule.runs[key] for key in keys]
        raise_failures(launcher.train_to_the_end([run for run in runs if run.action != "skip"]), len(runs))
        if self._schedule.question.plan.score == "eval":
            launcher.on_leader(lambda: self._evaluate([run.folder for run in runs]))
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

    def _evaluate(self, folders: Sequence[RunFolder]) -> None:
        """Plays each finished run as it was trained, unless that has been done."""
        launcher = self._launcher
        folders = [folder for folder in folders if folder.state() == "finished"]
        options = EvalOptions(condition=[DEFAULT_CONDITION])
        jobs = plan_evaluations([folder.path for folder in folders], options, launcher.output)
        engine = copy.copy(launcher.engine)
        engine.ranks = ALONE  # under torchrun, only the leader is here
        for job, result, error in list(engine.run(jobs)):
            if cause := error or result.not_saved:
                raise RunError(f"{job.folder.path} could not be evaluated: {cause}")
        if not engine.waits:
            launcher.wait_for(folders)
