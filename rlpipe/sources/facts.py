"""Takes the user's word for what a source does not say, and tells what was assumed without that."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from statistics import fmean

from rlpipe.config.games import FRAME_SKIP
from rlpipe.config.numbers import parse_number
from rlpipe.errors import InputError
from rlpipe.formatting import format_count
from rlpipe.scores.human import reference_scores
from rlpipe.sources.names import UNKNOWN
from rlpipe.sources.run import Run, in_unit, on_game

_HUMAN = {"normalized": 1, "percent": 100}
_NO_GAME = "all is of one environment, since none is named (--game NAME)"
_MIN_RANDOM_SCORE = 50  # from which a raw score and a normalised one no longer look alike
_HIGHEST = {"boxing": 100, "freeway": 34, "pong": 21, "tennis": 24}  # the scores that cannot be passed
_UNITS = {"steps": 1, "frames": 1 / FRAME_SKIP}


def restate(run: Run, fact: str, value: str) -> Run:
    return replace(_RESTATE[fact](run, value), unknown=tuple(each for each in run.unknown if each != fact))


def assumptions(runs: Sequence[Run]) -> list[str]:
    """Returns a sentence for each assumption, with the variants that it concerns and the flag that changes it."""
    variants: dict[str, dict[str, None]] = {}
    games: dict[str, dict[str, None]] = {}
    for run in runs:
        for sentence in run.assumed:
            variants.setdefault(sentence, {})[run.variant] = None
        for fact in run.unknown:
            if fact == "game" and run.game == UNKNOWN:
                variants.setdefault(_NO_GAME, {})[run.variant] = None
            elif fact == "game":
                games.setdefault(run.variant, {})[run.game] = None
            elif fact != "rows" or not run.is_summary:
                variants.setdefault(_assumed(run, fact), {})[run.variant] = None
    for variant, names in games.items():
        variants.setdefault(f"the game is {', '.join(names)}, by the name alone (--game NAME)", {})[variant] = None
    return [f"Assumed for {_some(list(names))}: {what}." for what, names in variants.items()]


def require_plain_scale(runs: Sequence[Run]) -> None:
    """Refuses final scores that may be human-normalised already."""
    for variant in dict.fromkeys(run.variant for run in runs if "scale" in run.unknown):
        scores: dict[str, list[float]] = {}
        for run in runs:
            if run.variant == variant and run.game in reference_scores():
                scores.setdefault(run.game, []).append(run.episodes["score"][-1])
        means = {game: fmean(own) for game, own in scores.items()}
        game = _far_below_random(means) or _impossible(means)
        if not game and any(score % 1 for own in scores.values() for score in own):
            game = _near_one(means)
        if game:
            raise InputError(
                f"{runs[0].path}: {variant} has {means[game]:g} on {game}, where random play has "
                f"{reference_scores()[game].random:g}, so it is ambiguous whether these scores are normalised already. "
                "Pass --scale normalized if a human has 1, --scale percent if a human has 100, or else --scale raw."
            )


def with_doubts(run: Run) -> Run:
    """Warns of another program's log that ends far below random play, which hardly any agent does."""
    random = reference_scores().get(run.game, (0, 0))[0]
    if run.record or run.is_summary or random < _MIN_RANDOM_SCORE or run.episodes["score"].max() >= random / 2:
        return run
    warning = (
        f"On {run.game}, every score of {run.variant} is far below the {random:g} of random play. The log may have "
        "clipped rewards, or single lives, and not the scores of whole episodes. Log beneath those wrappers."
    )
    return replace(run, warnings=(*run.warnings, warning))


def _far_below_random(means: Mapping[str, float]) -> str | None:
    """Names such a game, if most are so of those in which random play scores enough to tell."""
    telling = [game for game in means if reference_scores()[game].random >= _MIN_RANDOM_SCORE]
    low = [game for game in telling if means[game] < 0.75 * reference_scores()[game].random]
    if 2 * len(low) > len(telling) and (len(low) > 1 or means[low[0]] % 1):
        return low[0]
    return None


def _impossible(means: Mapping[str, float]) -> str | None:
    return next((game for game, mean in means.items() if mean > _HIGHEST.get(game, math.inf)), None)


def _near_one(means: Mapping[str, float]) -> str | None:
    """Names a game, if all scores are where normalised ones lie. On Boxing and Breakout, agents reach many times 1."""
    for game, mean in means.items():
        highest = 15 if game in ("boxing", "breakout") and len(means) > 1 else 2
        if not -0.5 <= mean <= highest:
            return None
    return next(iter(means))


def _some(names: list[str]) -> str:
    return ", ".join(names) if len(names) <= 6 else f"{names[0]} and {len(names) - 1} more variants"


def _assumed(run: Run, fact: str) -> str:
    if fact == "rows":
        now, other = ("an average of episodes", "episodes") if run.averages else ("one episode", "averages")
        return f"each row is {now} (if not, pass --rows {other})"
    if fact == "scale":
        return "the scores are the games' own (if not, pass --scale normalized or --scale percent)"
    if fact == "budget":
        return "the scores hold at any budget, since none is given (--budget STEPS)"
    usual = {1: "agent steps", 1 / FRAME_SKIP: f"frames, {FRAME_SKIP} to an agent step"}
    unit = usual.get(run.unit, f"units of {format_count(run.unit)} agent steps")
    return f"the log counts {unit} (--unit steps, frames, or a number of agent steps)"


def _positive(fact: str, value: str, wanted: str) -> float:
    number = parse_number(value)
    if number is None or not 0 < number < math.inf:
        raise InputError(f'the {fact} must be {wanted}, not "{value}".')
    return number


def _with_unit(run: Run, value: str) -> Run:
    return in_unit(run, _UNITS.get(value) or _positive("unit", value, "steps, frames, or a number of agent steps"))


def _with_rows(run: Run, value: str) -> Run:
    if value not in ("episodes", "averages"):
        raise InputError(f'the rows must be episodes or averages, not "{value}".')
    return replace(run, averages=value == "averages")


def _with_budget(run: Run, value: str) -> Run:
    steps = _positive("budget", value, "a number of agent steps")
    return replace(run, episodes=run.episodes | {"step": run.episodes["step"] + steps}, end=steps)


def _with_scale(run: Run, value: str) -> Run:
    """Turns a normalised score back into the game's own, so that it is normalised once like any other."""
    value = value.replace("normalised", "normalized")
    if value not in ("raw", *_HUMAN):
        raise InputError(f'the scale must be raw, normalized or percent, not "{value}".')
    if value == "raw":
        return run
    if run.game not in reference_scores():
        raise InputError(f"{run.path}: {run.game} has no human score, so its score cannot be a normalised one.")
    random, human = reference_scores()[run.game]
    score = random + (human - random) * run.episodes["score"] / _HUMAN[value]
    return replace(run, episodes=run.episodes | {"score": score})


_RESTATE: dict[str, Callable[[Run, str], Run]] = {
    "game": on_game,
    "unit": _with_unit,
    "rows": _with_rows,
    "budget": _with_budget,
    "scale": _with_scale,
}
