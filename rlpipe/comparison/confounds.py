"""Finds what else may explain a difference between two variants than the idea under test."""

import re
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from rlpipe.comparison.lengths import TOLERANCE
from rlpipe.comparison.scoring import ScoredRuns
from rlpipe.config.environment import EnvConfig
from rlpipe.formatting import counted, format_count
from rlpipe.rundir.folder import RunFolder
from rlpipe.sources.run import Run

_SCALE_FACTOR = 3
_GAMES_READ = 5  # for the scales, since reading every run's metrics would take seconds


def confounds(study: ScoredRuns, ours: Sequence[Run], theirs: Sequence[Run]) -> Iterator[str]:
    """Yields a sentence for each run that diverged, and for each way in which the two sides are not like for like."""
    for run in filter(study.has_diverged, (*ours, *theirs)):
        yield f"{run.name} diverged, and counts with the worst score of its game."
    names = ours[0].variant, theirs[0].variant

    def unlike(what: str, describe: Callable[[Run], str | None]) -> Iterator[str]:
        for game in dict.fromkeys(run.game for run in ours):
            one, other = ({describe(run) for run in side if run.game == game} - {None} for side in (ours, theirs))
            if one and other and one != other:
                shown = (" or ".join(sorted(map(str, each))) for each in (one, other))
                yield f"They differ in {what}: {names[0]} has {next(shown)}, and {names[1]} has {next(shown)}."
                return

    for game in dict.fromkeys(run.game for run in ours):
        own, base = (max(study.length(run) for run in side if run.game == game) for side in (ours, theirs))
        if own and base and max(own, base) > min(own, base) * (1 + TOLERANCE):
            sides = f"{names[0]} has {format_count(own)} steps, and {names[1]} has {format_count(base)} steps"
            yield f"They differ in budget: {sides}."
            break
    yield from unlike("protocol", study.protocol)
    yield from unlike("the kind of score", study.kind)
    yield from unlike("emulator, and so in how episodes start", _emulator)
    yield from _unlike_scales(ours, theirs)


def run_warnings(runs: Sequence[Run]) -> Iterator[str]:
    """Repeats what the runs' checks found. Warnings that differ only in their numbers are given once."""
    found: dict[tuple[str, str], dict[str, str]] = {}
    for run in runs:
        if run.record is None:
            continue
        for warning in run.record.warnings:
            kind = re.sub(r"-?\d[\d.e+-]*", "", warning)
            found.setdefault((run.variant, kind), {}).setdefault(run.name, warning)
    for (variant, _), warnings in found.items():
        yield f"A warning from {counted(len(warnings), 'run')} of {variant}: {next(iter(warnings.values()))}"


def emulator_of(env: EnvConfig) -> str | None:
    if not env.game:
        return None
    return "single emulators" if env.needs_single_emulators else "the vector emulator"


def _emulator(run: Run) -> str | None:
    env = run.record.settings["env"] if run.record and run.record.settings else {}
    return emulator_of(EnvConfig.model_construct(**env))


def _unlike_scales(ours: Sequence[Run], theirs: Sequence[Run]) -> Iterator[str]:
    """Compares one seed of each on a few games. A scale that differs acts as another learning rate would."""
    one, other = ({run.game: run for run in reversed(side)} for side in (ours, theirs))
    by_game = {game: (scales_of(one[game]), scales_of(other[game])) for game in sorted(one)[:_GAMES_READ]}
    for metric, what in (("obs_std", "observations"), ("reward_scale", "rewards")):
        known = {
            game: (own[metric], base[metric])
            for game, (own, base) in by_game.items()
            if metric in own and metric in base
        }
        unlike = [game for game in known if _factor(known[game]) > _SCALE_FACTOR]
        if unlike:
            game = max(unlike, key=lambda game: _factor(known[game]))
            own, base = known[game]
            yield (
                f"The scale of the network's {what} differs, most on {game}: {metric} is {own:.2g} for "
                f"{ours[0].variant} and {base:.2g} for {theirs[0].variant}. That alone may change a score."
            )


def _factor(scales: tuple[float, float]) -> float:
    return max(*scales, 1e-12) / max(min(scales), 1e-12)


def scales_of(run: Run) -> dict[str, float]:
    """Returns the scales of a run's observations and rewards.

    Rewards are taken from the first tenth of the run, since later a better agent earns more of them.
    """
    if not run.record or not RunFolder(run.path).metrics.exists():
        return run.scales
    scales, metrics = {}, run.table("metrics")
    if len(spread := metrics.get("obs_std", ())):
        scales["obs_std"] = float(np.median(spread))
    if len(rewards := metrics.get("reward_scale", ())):
        early = rewards[: max(1, len(rewards) // 10)]
        if np.any(early):  # rewards that are rare may not have come yet
            scales["reward_scale"] = float(np.sqrt(np.mean(np.square(early))))
    return {name: value for name, value in scales.items() if np.isfinite(value)}
