"""Decides which observations a preprocessor applies to, and refuses one that cannot work where it stands."""

import inspect
from collections.abc import Collection, Mapping, Sequence

from rlpipe.errors import InputError, suggest
from rlpipe.preprocess.base import Augmentation, Bonus, FrameFilter, Preprocessor, Representation
from rlpipe.preprocess.stage import PREFIX, Stage, overrides

READ_IN_A_FILTER = (
    "To use another observation of the same step, such as RAM, subclass rlpipe.FrameFilter, set "
    'reads = ("ram",), and define filter(self, frames, ram).'
)
REMEMBER_IN_A_FILTER = (
    "To remember earlier frames, subclass rlpipe.RecurrentFilter, and define initial_state(self) and "
    "filter(self, frames, state), which returns (frames, state)."
)
DELAY_IN_A_BONUS = "For a reward that depends on earlier steps, subclass rlpipe.Bonus, and return the new less the old."
TIME_FROM_THE_CLOCK = "To change as training goes on, keep context.clock in setup, and read its step or fraction."
_KINDS = Augmentation, Bonus, Representation, FrameFilter


def keys_for(
    name: str, plugin: Preprocessor, key: str | None, kinds: Mapping[str, str], visible: Sequence[str]
) -> list[str]:
    """Returns the observations that a plugin applies to. `kinds` has each one's kind, such as image, by its key."""
    if key is not None:
        wanted, names = key.removeprefix(PREFIX), [each.removeprefix(PREFIX) for each in kinds]
        if wanted not in names:
            raise InputError(f'{name}: there is no observation "{wanted}". {suggest(wanted, names)}')
        return [PREFIX + wanted]
    images = [each for each in visible if kinds[each] == "image"]
    sees_obs = any(overrides(plugin, method) for method in ("update_obs", "preprocess_obs", "augment", "filter"))
    if len(visible) == 1 or not sees_obs or isinstance(plugin, Bonus):  # a copy for each would pay it twice
        return list(images or visible)[:1]
    if not images:
        choices = ", ".join(each.removeprefix(PREFIX) for each in visible)
        raise InputError(f"{name}: say which observation it applies to. Add key: and one of {choices}.")
    return images


def check_place(stage: Stage, before: Sequence[Stage], hidden: bool) -> None:
    """Refuses a stage that cannot work after those `before` it."""
    if len(kinds := [kind.__name__ for kind in _KINDS if isinstance(stage.plugin, kind)]) > 1:
        raise InputError(f"{stage.name} is both {' and '.join(kinds)}. Write a class for each.")
    if stage.filters and (others := [other.name for other in before if not other.filters]):
        problem = f"{stage.name} is a FrameFilter, which runs before frames are stored, so it cannot follow {others[0]}"
        raise InputError(f"{problem}. Put it first, as in [{stage.name}, ...].")
    if stage.filters and (stage.updates_obs or stage.changes_obs or stage.updates_rew or stage.fits_after_warmup):
        problem = f"{stage.name} is a FrameFilter, whose results are stored for good"
        raise InputError(f"{problem}. Move its update_*, after_warmup and preprocess_obs into a Preprocessor after it.")
    if stage.augments and hidden:
        raise InputError(f"{stage.name} would augment a hidden observation, which learning never sees.")


def check_arguments(stage: Stage, keys: Collection[str]) -> None:
    """Refuses a stage whose methods ask for more than its kind is given. `keys` are those of all observations."""
    names = [key.removeprefix(PREFIX) for key in keys]
    for name in (key.removeprefix(PREFIX) for key in stage.reads if key not in keys):
        advice = suggest(name, names)
        if name in ("ram", "lives"):
            advice = f"For a game, write env: {{observe: [pixels, {name}], hide: [{name}]}}, for the baseline too."
        raise InputError(f'{stage.name} reads "{name}", but there is no such observation. {advice}')
    if stage.remembers and not overrides(stage.plugin, "initial_state"):
        raise InputError(f"{stage.name} is a RecurrentFilter. Define initial_state(self), which returns a tensor.")
    if stage.filters and overrides(stage.plugin, "filter"):
        _check_filter(stage)
    for method in ("preprocess_obs", "augment", "preprocess_rew"):
        if overrides(stage.plugin, method) and (extra := _wanted(stage.plugin, method)[1:]):
            advice = DELAY_IN_A_BONUS if method == "preprocess_rew" else _advice_for(extra[0], stage.plugin)
            raise InputError(f"{method} of {stage.name} gets one tensor, and so nothing for {extra[0]}. {advice}")


def _check_filter(stage: Stage) -> None:
    given = ["frames", *(key.removeprefix(PREFIX) for key in stage.reads)]
    if stage.remembers:
        given.append("state")
    if extra := _wanted(stage.plugin, "filter")[len(given) :]:
        advice = READ_IN_A_FILTER if stage.remembers else _advice_for(extra[0], stage.plugin)
        raise InputError(f"filter of {stage.name} gets {', '.join(given)}, and so nothing for {extra[0]}. {advice}")
    try:
        inspect.signature(stage.plugin.filter).bind(*given)  # type: ignore[arg-type]
    except TypeError:
        raise InputError(f"{stage.name} must define filter(self, {', '.join(given)}).") from None


def _wanted(plugin: Preprocessor, method: str) -> list[str]:
    """Returns the arguments of a method that have no default, or that the plugin plainly expects to be given."""
    reads = getattr(plugin, "reads", ())
    expected = list(reads) if isinstance(reads, tuple | list) else [reads]
    if hasattr(plugin, "initial_state"):
        expected.append("state")
    return [
        name
        for name, each in inspect.signature(getattr(plugin, method)).parameters.items()
        if each.kind is each.POSITIONAL_OR_KEYWORD and (each.default is each.empty or name in expected)
    ]


def _advice_for(argument: str, plugin: Preprocessor) -> str:
    if argument in ("step", "steps", "clock", "time", "fraction", "progress"):
        return TIME_FROM_THE_CLOCK
    if argument in ("state", "memory", "first") or hasattr(plugin, "initial_state"):
        return REMEMBER_IN_A_FILTER
    return READ_IN_A_FILTER
