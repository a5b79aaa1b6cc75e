"""Finds all that a report's reader must be warned of: what was left out, and what is not like for like."""

import json
from collections.abc import Callable, Iterator

import numpy as np

from rlpipe.comparison.confounds import run_warnings
from rlpipe.comparison.lengths import TOLERANCE
from rlpipe.comparison.scoring import sentence
from rlpipe.comparison.study import Study
from rlpipe.config.schema import DEFAULT_CONDITION
from rlpipe.formatting import format_count
from rlpipe.scores.human import reference_scores
from rlpipe.sources.run import Run

_OF_MEANS = (
    "Only a mean for each game is known of {}, so there is no interval. The IQM of such means is not the IQM over runs "
    "that papers print, and is usually higher: compare the column IQM of means"
)


def caveats(study: Study) -> list[str]:
    found = [*study.omissions, *run_warnings(study.runs), *_gaps(study), *_unlike(study)]
    return [*found, *_of_logs(study), *_of_evaluations(study)]


def _gaps(study: Study) -> Iterator[str]:
    wanted = ((variant, game) for game in study.games for variant in study.variants)
    absent = (" on ".join(cell) for cell in wanted if cell not in study.cells)
    yield from sentence("Games are left out of the aggregates, for want of runs of", absent)
    unrated = sorted(set(study.games) - reference_scores().keys())
    yield from sentence("No human score, so left out of the aggregates", unrated)

    # A plan gives each variant the seeds that it needs, so there only a variant's own games are set against each other.
    planned = {variant for variant in study.variants if study.history_of(variant).has_looked}
    seeds = {variant: {run.seed for run in study.runs if run.variant == variant} for variant in study.variants}
    everyone = {run.seed for run in study.runs if not run.is_mean}
    repeated = {variant for (variant, _), runs in study.cells.items() if len(runs) > 1}
    short_games: dict[tuple[str, str], list[str]] = {}  # by variant and by what they lack
    for (variant, game), runs in study.cells.items():
        most = max(
            len(cell) for (name, _), cell in study.cells.items() if name == variant or not {name, variant} & planned
        )
        if variant in repeated and len(runs) < most:
            # Variants may well use seeds of their own, so another's are named only if they are the one set in use.
            expected = everyone if len(everyone) == most else seeds[variant]
            lacking = ", ".join(sorted(map(str, expected - {run.seed for run in runs})))
            which = f" (no seed {lacking})" if lacking else ""
            short_games.setdefault((variant, f"{len(runs)} of {most}{which}"), []).append(game)
    missing = (f"{variant} on {', '.join(games)} has {count}" for (variant, count), games in short_games.items())
    yield from sentence("Missing seeds", missing)
    single = (variant for variant in study.variants if variant not in (*repeated, *study.means))
    yield from sentence("One seed for each game, so the aggregates have no intervals for", single)


def _unlike(study: Study) -> Iterator[str]:
    protocol, kind = study.protocol, study.kind
    lengths = [study.length(run) for run in study.runs]
    if max(lengths) > min(lengths) * (1 + TOLERANCE):
        budgets = _groups(study, lambda run: f"{format_count(study.length(run))} steps" if run.end else "unknown")
        yield from sentence("Unequal budgets (pass --steps to compare at one)", budgets)
    if len({protocol(run) for run in study.runs if run.is_atari}) > 1:
        yield from sentence("Mixed protocols", _groups(study, lambda run: protocol(run) or "unknown"))
    kinds = {kind(run) for run in study.runs if kind(run) or run.is_mean or study.condition}
    if len(kinds) > 1:
        yield from sentence("Mixed kinds of score (see --score)", _groups(study, lambda run: kind(run) or "not stated"))
    if study.means:
        yield f"{_OF_MEANS.format(', '.join(study.means))}. P(improvement) sets single runs against those means."


def _of_logs(study: Study) -> Iterator[str]:
    given = dict.fromkeys(run.variant for run in study.runs if run.is_summary and not run.is_mean)
    yield from sentence("Given as one score for each run, which is taken as it is", given)
    logs = [
        run
        for run in study.runs
        if not run.is_summary and not run.averages and not study.played(run) and not study.has_diverged(run)
    ]
    even = dict.fromkeys(run.variant for run in logs if "rows" in run.unknown and _evenly_spaced(run.episodes["step"]))
    heading = "Rows are read as single episodes, yet come at even steps. If they are means, pass --rows averages"
    yield from sentence(heading, even)
    few = (f"{run.name} ({count})" for run in logs if (count := study.episodes_logged(run)) < (study.last or 0))
    yield from sentence(f"Fewer than {study.last} episodes, so the final score covers the whole run (see --last)", few)


def _of_evaluations(study: Study) -> Iterator[str]:
    played = [(run, name, each) for run in study.runs for name, each in study.conditions(run).items()]
    for name in dict.fromkeys(name for _, name, _ in played):
        alike = [(run, each) for run, own, each in played if own == name]
        if len({json.dumps(each.changes, sort_keys=True) for _, each in alike}) > 1:
            yield f'The condition "{name}" had other settings in some runs than in others. Run rlpipe eval again.'
        cut = (
            f"{run.name} ({each.truncated} of {each.episodes})"
            for run, each in alike
            if each.truncated and run.is_atari
        )
        yield from sentence(f'Under "{name}", episodes were stopped at the time limit in', cut)
    if len({each.how for _, _, each in played}) > 1:
        hows = _groups(
            study, lambda run: " or ".join(dict.fromkeys(e.how for e in study.conditions(run).values())) or "-"
        )
        yield from sentence("Evaluated in different ways", hows)
    if study.condition not in (None, DEFAULT_CONDITION):
        others = dict.fromkeys(run.variant for run in study.runs if not run.record)
        yield from sentence(f'Not played under "{study.condition}", and shown as they are', others)


def _groups(study: Study, describe: Callable[[Run], str]) -> list[str]:
    """Returns each variant's value, or each of its runs' where they differ."""
    parts = []
    for variant in study.variants:
        values = {run.name: describe(run) for run in study.runs if run.variant == variant}
        usual = max(set(values.values()), key=lambda value: (list(values.values()).count(value), value))
        parts += [f"{variant}: {usual}", *(f"{name}: {value}" for name, value in values.items() if value != usual)]
    return parts


def _evenly_spaced(steps: np.ndarray) -> bool:
    gaps = np.diff(steps)
    return len(gaps) > 1 and bool(np.ptp(gaps) < TOLERANCE * gaps.mean())
