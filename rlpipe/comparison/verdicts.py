"""Gives each variant of a study its verdict: by its experiment's plan where it has one, and else in one analysis."""

import statistics
from collections.abc import Iterator, Sequence
from dataclasses import replace

from rlpipe.comparison.evidence import Evidence
from rlpipe.comparison.scoring import ScoredRuns
from rlpipe.comparison.study import Study, planned_key
from rlpipe.config.commands import as_fraction
from rlpipe.formatting import counted
from rlpipe.sources.copies import is_copy
from rlpipe.sources.run import Run
from rlpipe.verdict import Arm, Plan, RunKey, Verdict
from rlpipe.verdict.history import Entry, History
from rlpipe.verdict.plan import MARGIN

NOT_PLANNED = "This is not the planned verdict"


def verdicts(study: Study) -> list[Verdict]:
    """Returns a verdict for each variant that is not a baseline."""
    baselines = _baselines(study)
    found = []
    for variant, baseline in baselines.items():
        if study.is_planned(variant, baseline):
            verdict = _planned(study, variant, baseline)
        else:
            rivals = [other for other in baselines if baselines[other] == baseline and _can_be_decided(study, other)]
            verdict = _in_one_look(study, variant, baseline, rivals)
        found.append(replace(verdict, variant=variant, baseline=baseline))
    return found


def _baselines(study: Study) -> dict[str, str]:
    """Returns the baseline of each variant that gets a verdict.

    A variant is set against its own experiment's baseline. One that has none at hand gets the study's, unless there
    are several to choose from, or it is a reused copy of that.
    """
    if study.baseline is None:
        return {}
    if study.options.baseline is not None:
        return {variant: study.baseline for variant in study.in_planned_order() if variant != study.baseline}
    own = {variant: study.baseline_beside(variant) for variant in study.in_planned_order()}
    homes = set(filter(None, own.values()))
    baselines = {}
    for variant, baseline in own.items():
        if baseline is None and len(homes) < 2 and not (homes and _is_reused(study, variant, study.baseline)):
            baseline = study.baseline
        if baseline not in (None, variant):
            baselines[variant] = str(baseline)
    return baselines


def _is_reused(study: Study, variant: str, baseline: str) -> bool:
    runs = (run for run in study.runs if run.variant == variant)
    return all(any(is_copy(run, other) for other in study.cells.get((baseline, run.game), ())) for run in runs)


def _can_be_decided(study: Study, variant: str) -> bool:
    """A single run, or a paper's table of means, gets no interval and so takes none of the 5%."""
    return variant not in study.means and sum(run.variant == variant for run in study.runs) > 1


def _planned(study: Study, variant: str, baseline: str) -> Verdict:
    history = study.history_of(variant)
    runs = {planned_key(run): run for run in study.candidates if run.variant in (variant, baseline)}
    name = study.planned_name(variant)
    entry = history.entry(name)
    absent = set(entry.plan.arm(name).games) - {key.game for key in runs if key.variant == name}
    plan = _as_asked(entry.plan, study, absent if name in entry.reached else set())

    wanted = set(plan.runs(name, len(plan.seeds)))
    chosen = {key: run for key, run in runs.items() if key in wanted and run.budget == plan.arm(key.variant).steps}
    scored = ScoredRuns(list(chosen.values()), study.options, plan.score)
    evidence = Evidence(plan, name, chosen, scored)
    verdict = evidence.verdict()

    notes = [*_departures(entry.plan, plan, study), *_gaps(entry, evidence, runs), *_earlier_plans(history, name)]
    return replace(verdict, steps=study.steps or verdict.steps, notes=(*verdict.notes, *notes))


def _as_asked(plan: Plan, study: Study, absent: set[str]) -> Plan:
    """Returns the plan with the command's own score and margin, and without the games that the sources lack."""

    def present(arm: Arm) -> Arm:
        return replace(arm, games=tuple(game for game in arm.games if game not in absent))

    options = study.options
    return replace(
        plan,
        baseline=present(plan.baseline),
        variants=tuple(map(present, plan.variants)),
        score=options.chosen_score or plan.score,
        margin=as_fraction(options.margin) if options.margin else plan.margin,
    )


def _departures(planned: Plan, asked: Plan, study: Study) -> Iterator[str]:
    options = study.options
    terms = planned.differences(asked)
    if options.last or options.condition:
        terms.append("the score")
    if options.steps not in (None, planned.baseline.steps):
        terms.append("the steps")
    if terms:
        yield f"{NOT_PLANNED}: it departs from the plan in {' and '.join(dict.fromkeys(terms))}."


def _gaps(entry: Entry, evidence: Evidence, at_hand: dict[RunKey, Run]) -> Iterator[str]:
    """Names the runs that an earlier analysis had and that are gone, and counts those that this one leaves out."""
    name = evidence.variant
    if evidence.seeds_looked_at < entry.reached.get(name, 0) and (lacking := evidence.next_runs()):
        names = ", ".join(f"{key.variant}/{key.game}/seed-{key.seed}" for key in lacking)
        yield f"{NOT_PLANNED}: that needs a score of {names}. Compare the experiment's file to train what is missing."
    taken = set(evidence.plan.runs(name, evidence.seeds_looked_at))
    later = [key for key, run in at_hand.items() if key.variant == name and key not in taken and run.is_finished]
    if later and evidence.seeds_looked_at:
        yield f"The plan's last analysis did not take {counted(len(later), 'other run')} of it."


def _earlier_plans(history: History, name: str) -> Iterator[str]:
    others = [entry for entry in history.entries if name in entry.reached and entry is not history.entry(name)]
    if others:
        yield f"It has also been judged under {counted(len(others), 'other plan')}, each with a 5% chance of its own."


def _in_one_look(study: Study, variant: str, baseline: str, rivals: Sequence[str]) -> Verdict:
    history = study.history_of(variant)
    question = history.question
    scored: ScoredRuns = study
    if question and not study.options.chosen_score and question.score != study.score_name:
        pair = [run for run in study.candidates if run.variant in (variant, baseline)]
        scored = ScoredRuns(pair, study.options, question.score)
    runs = {RunKey(run.variant, run.game, run.seed): run for run in scored.runs if run.variant in (variant, baseline)}
    margin = question.margin if question else MARGIN
    if study.options.margin:
        margin = as_fraction(study.options.margin)
    # The experiment's other variants count against the 5%, whether or not they are among the sources.
    at_hand = {study.planned_name(other) for other in (variant, baseline, *rivals)}
    absent = [f"{name} (absent)" for name in history.current if name not in at_hand]
    plan = Plan(_arm(scored, baseline), (_arm(scored, variant),), margin=margin, rivals=(*rivals, *absent))
    verdict = Evidence(plan, variant, runs, scored).verdict()
    if variant in study.means:
        verdict = verdict.withheld("A table of means has no seeds, so it gives no interval.")
        verdict = replace(verdict, change_low=None, change_high=None)
    return replace(verdict, notes=(*verdict.notes, *_unplanned(study, variant, baseline, plan)))


def _arm(scored: ScoredRuns, variant: str) -> Arm:
    runs = [run for run in scored.runs if run.variant == variant]
    steps = statistics.mode(round(scored.length(run)) for run in runs) if runs else None
    return Arm(variant, tuple(dict.fromkeys(run.game for run in runs)), steps or None)


def _unplanned(study: Study, variant: str, baseline: str, asked: Plan) -> Iterator[str]:
    """Says so if a verdict on rlpipe's own runs is not the one that their experiment asks for."""
    if not any(run.record for run in study.runs if run.variant == variant):
        return
    history = study.history_of(variant)
    question = history.question
    if question is None:
        yield f"{NOT_PLANNED}: no compare.json comes with these runs, so it does not allow for interim analyses."
    elif history.has_looked or study.baseline_beside(variant) != baseline:
        yield f"{NOT_PLANNED}: the experiment's plan does not set these runs against each other."
    else:
        asked = replace(question, margin=asked.margin, score=study.options.chosen_score or question.score)
        if study.options.without:
            asked = replace(asked, baseline=replace(asked.baseline, games=()))
        yield from _departures(question, asked, study)
