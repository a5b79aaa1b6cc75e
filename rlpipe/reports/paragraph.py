"""Writes the paragraph of methods for a paper, from the study's runs and its plans."""

from collections.abc import Iterable, Iterator, Sequence

from rlpipe.comparison.scoring import ScoredRuns
from rlpipe.comparison.study import Study
from rlpipe.comparison.verdicts import NOT_PLANNED
from rlpipe.formatting import counted, format_count
from rlpipe.plots.figures import game_title
from rlpipe.reports.methods import seeds_in_words
from rlpipe.sources.run import Run
from rlpipe.verdict import Plan, Verdict
from rlpipe.verdict.interval import ALPHA


def methods_paragraphs(study: Study, verdicts: Sequence[Verdict]) -> list[str]:
    """Returns one paragraph for all the variants that were judged on the same terms."""
    groups: dict[str, list[Verdict]] = {}
    for verdict in verdicts:
        if verdict.games:
            terms = verdict.baseline, _plan_of(study, verdict), [game.game for game in verdict.games], verdict.margin
            groups.setdefault(repr(terms), []).append(verdict)
    if not groups:
        return [" ".join([*_training(study, study.variants, study.games, study.runs), study.definition])]
    return [" ".join(_comparison(study, group)) for group in groups.values()]


def _plan_of(study: Study, verdict: Verdict) -> Plan | None:
    if not study.is_planned(verdict.variant, verdict.baseline):
        return None
    return study.history_of(verdict.variant).entry(study.planned_name(verdict.variant)).plan


def _comparison(study: Study, verdicts: Sequence[Verdict]) -> Iterator[str]:
    first = verdicts[0]
    plan = _plan_of(study, first)
    games = [game.game for game in first.games]
    names = [verdict.variant for verdict in verdicts]
    runs = _runs_behind(study, verdicts, plan, games)

    yield f"We compared {_listed(names)} with {first.baseline}."
    yield from _training(study, [*names, first.baseline], games, runs)
    question = plan or study.history_of(first.variant).question
    score = study.options.chosen_score or (question.score if question else study.score_name)
    yield ScoredRuns(runs, study.options, score).definition
    yield from _test(first, games)
    yield from _analyses(verdicts, plan)
    yield (
        "We call a method better or worse if its interval excludes zero, equivalent if the interval includes zero and "
        f"lies within a margin of {100 * first.margin:g}%, and undecided otherwise."
    )
    for verdict in verdicts:
        for note in verdict.notes:
            if note.startswith((NOT_PLANNED, "It has also been judged")):
                yield f"On {verdict.variant}: {note}"


def _runs_behind(study: Study, verdicts: Sequence[Verdict], plan: Plan | None, games: list[str]) -> list[Run]:
    """Returns the runs that the verdicts rest on, which under a plan may be fewer than the folder has."""
    names = {verdicts[0].baseline, *(verdict.variant for verdict in verdicts)}
    runs = [run for run in study.runs if run.variant in names and run.game in games]
    if not plan:
        return runs
    taken = set()
    for verdict in verdicts:
        if verdict.look:
            taken.update(plan.runs(study.planned_name(verdict.variant), plan.looks[verdict.look - 1].seeds))
    return [run for run in runs if (study.planned_name(run.variant), run.game, run.seed) in taken]


def _training(study: Study, variants: Sequence[str], games: Sequence[str], runs: Sequence[Run]) -> Iterator[str]:
    kind = "Atari game" if all(run.is_atari for run in runs) else "environment"
    yield f"Agents were trained on {counted(len(games), kind)}: {_listed(map(game_title, games))}."

    budgets: dict[str, list[str]] = {}
    protocols: dict[str, list[str]] = {}
    seeds: dict[str, list[str]] = {}
    for variant in variants:
        own = [run for run in runs if run.variant == variant]
        budgets.setdefault(_listed(_budget(study, run) for run in own), []).append(variant)
        if any(run.is_atari for run in own):
            protocols.setdefault(_listed(_protocol(run) for run in own if run.is_atari), []).append(variant)
        seeds.setdefault(_seeds(own), []).append(variant)
    for budget, names in budgets.items():
        yield f"Each run{_of(names, budgets)} lasted {budget}."
    for protocol, names in protocols.items():
        yield f"The runs{_of(names, protocols)} followed {protocol}."
    for text, names in seeds.items():
        yield f"For {_listed(names)} we used {text}."


def _of(names: list[str], groups: dict[str, list[str]]) -> str:
    return f" of {_listed(names)}" if len(groups) > 1 else ""


def _budget(study: Study, run: Run) -> str:
    steps = round(study.length(run))
    if not steps:
        return "an unknown number of steps"
    if not run.is_atari:
        return f"{steps:,} agent steps"
    return f"{steps:,} agent steps ({format_count(steps * run.frame_skip)} frames)"


def _protocol(run: Run) -> str:
    env = ((run.record and run.record.settings) or {}).get("env", {})
    if not env.get("game"):
        return f"the protocol {run.protocol}" if run.protocol else "a protocol that their source does not state"
    sticky = env["sticky_actions"]
    terms = [
        f"sticky actions with probability {sticky:g}" if sticky else "no sticky actions",
        f"up to {env['noop_max']} no-ops at the start of an episode" if env["noop_max"] else "no no-op starts",
        "the full action set" if env["full_action_space"] else "the minimal action set",
        f"at most {env['max_frames']:,} frames in an episode",
    ]
    if env["fire_reset"]:
        terms.insert(2, f"FIRE {'after' if env['noops_first'] else 'before'} those where a game needs it")
    terms.append(f"a lost life {'ending' if env['terminal_on_life_loss'] else 'not ending'} the return")
    return f"the {env['protocol']} protocol ({', '.join(terms)})"


def _seeds(runs: Sequence[Run]) -> str:
    if all(run.is_mean for run in runs):
        return "a table of mean scores"
    counts = [sum(run.game == game for run in runs) for game in {run.game for run in runs}]
    number = counted(max(counts), "seed") if min(counts) == max(counts) else f"{min(counts)} to {max(counts)} seeds"
    text = f"{number}{' on each game' if len(counts) > 1 else ''} ({seeds_in_words(runs)})"
    if stored := sum(run.is_stored for run in runs):
        text += (
            f", {'all' if stored == len(runs) else stored} of whose runs were trained beforehand and come with rlpipe"
        )
    return text


def _test(verdict: Verdict, games: Sequence[str]) -> Iterator[str]:
    score = "the score above random play" if verdict.normalized else "the score"
    averaged = ", averaged over the games on a log scale" if len(games) > 1 else ""
    yield f"The effect is the relative change in {score}{averaged}."
    if left_out := [game for game in games if verdict.changes and game not in {each.game for each in verdict.changes}]:
        yield f"It leaves out {_listed(map(game_title, left_out))}, where no run was better than random play."
    yield (
        "Its confidence interval is the wider of Welch's and Student's t intervals over the seeds, with a method's "
        "variance taken to be at least the baseline's."
    )


def _analyses(verdicts: Sequence[Verdict], plan: Plan | None) -> Iterator[str]:
    if plan is None or len(plan.looks) == 1:
        alpha = plan.looks[0].alpha if plan else ALPHA
        yield f"There was one analysis, at a two-sided alpha of {alpha:g} over all methods (Bonferroni)."
        return
    seeds = _listed(str(look.seeds) for look in plan.looks)
    alphas = ", ".join(f"{look.alpha:g}" for look in plan.looks[:-1]) + f" and {plan.looks[-1].alpha:g}"
    shared = f", each divided among {plan.comparisons} methods (Bonferroni)" if plan.comparisons > 1 else ""
    yield f"The plan had analyses after {seeds} seeds of a method, at two-sided alphas of {alphas}{shared}."
    ended: dict[int | None, list[str]] = {}
    for verdict in verdicts:
        ended.setdefault(verdict.look, []).append(verdict.variant)
    reached = "; ".join(f"{_listed(names)} reached analysis {look}" for look, names in ended.items())
    yield f"A method was trained no further once an analysis had decided it: {reached}."


def _listed(items: Iterable[str]) -> str:
    *others, last = list(dict.fromkeys(items)) or ["nothing"]
    return f"{', '.join(others)} and {last}" if others else last
