"""Which observations a stage applies to, and where in a chain it can stand."""

from collections.abc import Mapping, Sequence

from rlpipe.errors import InputError, suggest
from rlpipe.preprocess.kinds import Augmentation, Bonus, FrameFilter, Preprocessor, Representation
from rlpipe.preprocess.stage import Stage, overrides

PREFIX = "obs/"  # of the observations' keys in a batch

_KINDS = Augmentation, Bonus, Representation, FrameFilter


def keys_for(
    name: str, plugin: Preprocessor, key: str | None, kinds: Mapping[str, str], visible: Sequence[str]
) -> list[str]:
    """`kinds` has each observation's kind, such as image, by its key in a batch."""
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
    """Refuses what cannot work."""
    if len(kinds := [kind.__name__ for kind in _KINDS if isinstance(stage.plugin, kind)]) > 1:
        raise InputError(f"{stage.name} is both {' and '.join(kinds)}. Write a class for each.")
    if stage.filters and (others := [other.name for other in before if not other.filters]):
        problem = f"{stage.name} is a FrameFilter, which runs before frames are stored, so it cannot follow {others[0]}"
        raise InputError(f"{problem}. Put it first, as in [{stage.name}, ...].")
    if stage.filters and (stage.updates_obs or stage.changes_obs or stage.updates_rew):
        problem = f"{stage.name} is a FrameFilter, whose results are stored for good"
        raise InputError(f"{problem}. Move its update_* and preprocess_obs into a Preprocessor after it.")
    if stage.augments and hidden:
        raise InputError(f"{stage.name} would augment a hidden observation, which learning never sees.")
