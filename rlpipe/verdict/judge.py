"""Takes a variant through the interim analyses of its plan. The first analysis that decides gives the verdict."""

from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from rlpipe.verdict.change import Reference
from rlpipe.verdict.decide import ByGame, Decision, decide
from rlpipe.verdict.interval import ALPHA, Level, mean_difference
from rlpipe.verdict.looks import Look, further_look
from rlpipe.verdict.plan import Plan, RunKey, Scores
from rlpipe.verdict.power import runs_with, seeds_to_decide
from rlpipe.verdict.result import GameChange, GameDifference, Verdict

References = Mapping[str, Reference]  # by game


class Analysis(NamedTuple):
    """Holds the scores that one analysis of a variant took, and what it decided. `look` is None if none is planned."""

    look: Look | None
    level: Level
    ours: ByGame
    theirs: ByGame
    decision: Decision


def judge(plan: Plan, variant: str, scores: Scores, references: References) -> Verdict:
    """Returns the verdict of the analysis that decides, or else of the latest analysis that has all its scores."""
    games = comparable_games(plan, variant, references)
    verdict = Verdict(variant, plan.baseline.name, "undecided", margin=plan.margin, steps=plan.arm(variant).steps)
    if not games:
        return replace(verdict, notes=("The two have no game in common.",))
    if len(games) > 1 and games[0] not in references:
        note = "Environments without human scores cannot be averaged. Compare on one at a time."
        return replace(verdict, normalized=False, notes=(note,))

    latest, _ = take_looks(plan, variant, scores, references)
    if latest is None:
        return replace(verdict, notes=("The first round lacks some of its runs.",))
    look, level, ours, theirs, decision = latest

    verdict = replace(
        verdict,
        verdict=decision.outcome,
        seeds=min(len(runs) for runs in (*ours.values(), *theirs.values())),
        runs=sum(map(len, ours.values())),
        baseline_runs=sum(map(len, theirs.values())),
        look=plan.looks.index(look) + 1 if look else None,
        notes=(*decision.notes, *_left_out(plan, variant, games)),
    )
    verdict = _with_differences(verdict, ours, theirs, references, level)
    verdict = _with_changes(verdict, decision, level)
    if plan.looks:
        following = further_look(plan.looks, 0) if look == plan.looks[-1] else plan.looks[-1]
        level = level._replace(alpha=following.alpha)
    return _with_outlook(verdict, decision, level)


def next_runs(plan: Plan, variant: str, scores: Scores, references: References) -> list[RunKey]:
    """Returns the runs that the variant's next analysis lacks: none, once it is decided or the plan is done."""
    return take_looks(plan, variant, scores, references)[1]


def take_looks(
    plan: Plan, variant: str, scores: Scores, references: References
) -> tuple[Analysis | None, list[RunKey]]:
    """Returns the analysis that the variant has come to, and the runs that the analysis after it lacks."""
    games = comparable_games(plan, variant, references)

    def analyse(look: Look | None) -> Analysis:
        level = Level(look.alpha if look else ALPHA, plan.comparisons)
        ours, theirs = _scores_of(plan, variant, scores, games, look)
        return Analysis(look, level, ours, theirs, decide(ours, theirs, references, plan.margin, level))

    if not plan.looks:
        return analyse(None), []
    latest = None
    for look in plan.looks:
        wanted = plan.runs(variant, look.seeds)
        if lacking := [run for run in wanted if run.seed not in scores.get(run.variant, {}).get(run.game, {})]:
            return latest, lacking
        latest = analyse(look)
        if latest.decision.outcome != "undecided":
            break
    return latest, []


def comparable_games(plan: Plan, variant: str, references: References) -> list[str]:
    """Returns the games that both sides play. Those without a reference count only where no game has one."""
    shared = plan.shared_games(variant)
    return [game for game in shared if game in references] or shared


def _scores_of(plan: Plan, variant: str, scores: Scores, games: list[str], look: Look | None) -> tuple[ByGame, ByGame]:
    """Returns the variant's and the baseline's scores that `look` takes. Without one, that is all of them."""
    ours = {}
    theirs = {}
    for game in games:
        own = scores[variant][game]
        other = scores[plan.baseline.name][game]
        if look:
            own = {seed: own[seed] for seed in plan.seeds[: look.seeds]}
            other = {seed: other[seed] for seed in plan.baseline_seeds(game, look.seeds)}
        ours[game] = np.fromiter(own.values(), float)
        theirs[game] = np.fromiter(other.values(), float)
    return ours, theirs


def _left_out(plan: Plan, variant: str, games: list[str]) -> list[str]:
    shared = set(plan.shared_games(variant))
    reasons = {
        "only one of the two has played": {*plan.arm(variant).games, *plan.baseline.games} - shared,
        "have no human score": shared - set(games),
    }
    return [
        f"It leaves out the games that {why}: {', '.join(sorted(names))}." for why, names in reasons.items() if names
    ]


def _with_differences(verdict: Verdict, ours: ByGame, theirs: ByGame, references: References, level: Level) -> Verdict:
    """Adds the differences in human-normalised scores, which papers print. They decide nothing."""

    def normalized(scores: ByGame, game: str) -> np.ndarray:
        random, human = references.get(game, (0, 1))
        return (scores[game] - random) / (human - random)

    def difference(*games: str) -> tuple[float, float | None, float | None]:
        one = [normalized(ours, game) for game in games]
        other = [normalized(theirs, game) for game in games]
        value, low, high = mean_difference(one, other, level)
        if np.isnan(low):
            return float(value), None, None
        return float(value), float(low), float(high)

    value, low, high = difference(*ours)
    by_game = tuple(GameDifference(game, *difference(game)) for game in ours)
    is_rated = by_game[0].game in references
    return replace(verdict, difference=value, low=low, high=high, games=by_game, normalized=is_rated)


def _with_changes(verdict: Verdict, decision: Decision, level: Level) -> Verdict:
    effects = decision.effects
    if effects is None:
        return verdict
    by_game = []
    for position, game in enumerate(decision.games):
        alone = effects.on([position])
        low, high = map(alone.as_change, alone.interval(level)) if alone.has_interval else (None, None)
        by_game.append(GameChange(game, alone.as_change(alone.mean), low, high))
    low, high = map(effects.as_change, decision.interval) if decision.interval else (None, None)
    change = effects.as_change(effects.mean)
    return replace(verdict, change=change, change_low=low, change_high=high, changes=tuple(by_game))


def _with_outlook(verdict: Verdict, decision: Decision, next_level: Level) -> Verdict:
    """Adds where the noise of an undecided verdict comes from, and what it would take to go on."""
    effects = decision.effects
    if verdict.verdict != "undecided" or not decision.more_seeds_help or effects is None:
        return verdict
    verdict = replace(verdict, more_seeds_help=True)
    variances = effects.game_variances()
    if len(variances) > 1:
        noisiest = int(variances.argmax())
        verdict = replace(verdict, noisiest=(decision.games[noisiest], float(variances[noisiest] / variances.sum())))
    needed = seeds_to_decide(effects, verdict.margin, next_level)
    if needed is None:
        return verdict
    return replace(verdict, seeds_needed=needed, runs_needed=int((runs_with(effects, needed) - effects.runs).sum()))
