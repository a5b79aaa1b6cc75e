"""Edits the inherited list of preprocessors, as the entries `remove`, `replace` and `insert` ask.

An edit always concerns what the `...` of its own list stands for. Until that is known, the edit stays in the list.
"""

from dataclasses import replace
from typing import Any

from rlpipe.config.defaults import DEFAULT_STAGES
from rlpipe.config.document import Node
from rlpipe.config.validation import INHERITED
from rlpipe.errors import InputError, suggest
from rlpipe.plugins import short_name

NEW_STAGES = ("with", "insert")  # the keys of an edit that name stages to add
_FORMS = ({"remove"}, {"replace", "with"}, {"insert", "before"}, {"insert", "after"})


class MissingStageError(InputError):
    """A list of stages lacks the one that a key or an edit names."""


def is_edit(item: Node) -> bool:
    return isinstance(item.value, dict) and "type" not in item.value and any(item.value.keys() & f for f in _FORMS)


def is_ellipsis(item: Node) -> bool:
    return item.plain() == {"type": INHERITED}


def check_edit(edit: Node) -> None:
    if edit.value.keys() not in _FORMS:
        raise edit.origin.error(
            "an edit of the list is {remove: NAME}, {replace: NAME, with: STAGE}, or {insert: STAGE, before: NAME}, "
            "where after can stand for before. A stage with options is a map: {type: clip_reward, limit: 5}."
        )


def apply_edits(inherited: list[Node], edits: list[Node]) -> list[Node]:
    """Returns the edited list. An edit whose stage may yet come from the list's own `...` is passed on to that."""
    stages = list(inherited)
    for edit in edits:
        for target in _targets(edit):
            position = find_stage(stages, target)
            if position is None:
                stages.append(replace(edit, value=edit.value | {_verb(edit): target}))
            else:
                stages[position : position + 1] = _edited(stages[position], edit)
    return stages


def edit_the_default(items: list[Node]) -> list[Node]:
    """Applies the edits that are left in a run's final list, whose `...` stands for the environment's default.

    That default is known only once the run is built. So `...` becomes a place for each stage that it can hold:
    `{type: ..., stage: NAME}`. A place that an edit names is `required`, and one that an edit removes is not `kept`.
    """
    edits, stages = [item for item in items if is_edit(item)], [item for item in items if not is_edit(item)]
    if not edits:
        return items
    start = next(position for position, item in enumerate(stages) if is_ellipsis(item))
    places = [Node.of({"type": INHERITED, "stage": name}, stages[start].origin) for name in DEFAULT_STAGES]
    return [*stages[:start], *apply_edits(places, edits), *stages[start + 1 :]]


def _verb(edit: Node) -> str:
    """Returns the key of an edit that names the stage to look for."""
    return next(key for key in edit.value if key not in NEW_STAGES)


def _targets(edit: Node) -> list[Node]:
    named = edit.value[_verb(edit)]
    if _verb(edit) == "remove" and isinstance(named.value, list):
        return named.value
    return [named]


def _edited(stage: Node, edit: Node) -> list[Node]:
    """Returns what stands in the place of `stage` after the edit."""
    verb = _verb(edit)
    stays = verb in ("before", "after")
    kept = [stage] if stays else []
    if stage.plain()["type"] == INHERITED:
        kept = [Node.of(stage.plain() | {"required": True, "kept": stays}, edit.origin)]
    added = [edit.value[key] for key in NEW_STAGES if key in edit.value]
    return [*added, *kept] if verb == "before" else [*kept, *added]


def find_stage(stages: list[Node], target: Node) -> int | None:
    """Returns the position of the stage that `target` names, or None if only the list's `...` can hold it."""
    if not isinstance(target.value, str | type):
        raise target.origin.error("an edit finds a stage by its name alone, such as clip_reward.")
    wanted = short_name(target.value) if isinstance(target.value, str) else target.value.__name__
    positions: dict[str, list[int]] = {}
    for position, stage in enumerate(stages):
        if name := _name(stage.plain()):
            positions.setdefault(name, []).append(position)
    if len(positions.get(wanted, ())) > 1:
        problem = f"the inherited list has {wanted} {len(positions[wanted])} times"
        raise target.origin.error(f"{problem}. Say which, as {wanted}_1 or {wanted}_2.")
    if wanted in positions:
        return positions[wanted][0]
    name, _, number = wanted.rpartition("_")
    if number.isdecimal() and 1 <= int(number) <= len(positions.get(name, ())):
        return positions[name][int(number) - 1]
    if any(map(is_ellipsis, stages)):
        return None
    raise MissingStageError(
        f'{target.origin.label}: the inherited list has no stage "{wanted}". {suggest(wanted, positions)}'
    )


def _name(stage: Any) -> str | None:
    if not isinstance(stage, dict) or "type" not in stage:
        return None
    if stage["type"] == INHERITED:
        return stage.get("stage") if stage.get("kept", True) else None
    return short_name(str(stage["type"]))
