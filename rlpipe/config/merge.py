"""Lays one layer of settings over another."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from rlpipe.config import document, edits
from rlpipe.config.classes import name_class
from rlpipe.config.defaults import DEFAULT_LEARNER
from rlpipe.config.document import Node, Origin
from rlpipe.config.environment import PROTOCOLS
from rlpipe.config.validation import INHERITED
from rlpipe.errors import InputError, Key, dotted
from rlpipe.plugins import kind_at, split_file_name


def merge(base: Node | None, over: Node, key: Key = ()) -> Node:
    """Maps merge and everything else replaces. What `over` makes meaningless is dropped from `base`."""
    if _is_component(key):
        # Somebody's own learner may have an option `optimizer` that is plain text, so there a bare name stays one.
        if kind_at(key) == "optimizer" and isinstance(over.value, str):
            merged = merge(base, _component(over), key)
            return merged if len(merged.value) > 1 else merged.value["type"]
        base, over = base and _component(base), _component(over)
    if isinstance(over.value, list):
        items = [_item(item, (*key, index)) for index, item in enumerate(over.value)]
        return replace(over, value=_spliced(base, items) if kind_at((*key, 0)) else items)
    if over.is_scalar:
        return _anchored(over) if key == ("env", "id") else over
    if key == ("preprocessors",) and names_stages(over):
        return _merge_items(base if base and isinstance(base.value, list) else Node([], over.origin), over, key)
    if base is not None and isinstance(base.value, list) and over.value and all(map(str.isdecimal, over.value)):
        return _merge_items(base, over, key)
    if base is None or not isinstance(base.value, dict):
        base = Node({}, over.origin)
    kept = _still_meant(base, over, key)
    changed = {name: merge(kept.value.get(name), item, (*key, name)) for name, item in over.value.items()}
    return Node(kept.value | changed, over.origin if key else base.origin, replaced=kept.replaced + over.replaced)


def override(root: Node, key: str, value: Node) -> Node:
    """Returns `root` with the dotted `key` set to `value`."""
    return merge(root, as_layer(key, value))


def as_layer(key: str, value: Node) -> Node:
    """Returns settings that hold nothing but `value` at the dotted `key`."""
    parts = key.split(".")
    if not all(parts) or len(parts) > document.MAX_DEPTH:
        raise value.origin.error(f'"{key}" is not a key. Write one such as learner.lr.')
    if parts[0] == "sweep" or parts[:2] == ["tune", "space"]:
        parts = key.split(".", 1 + (parts[0] == "tune"))  # their own keys are dotted
    return nested(parts, value)


def parse_assignment(assignment: str) -> tuple[str, Node]:
    """Returns the key and value of a `--set KEY=VALUE`."""
    key, equals, text = assignment.partition("=")
    if not equals or not text.strip():
        raise InputError(f"--set {assignment}: write KEY=VALUE, such as --set learner.lr=1e-3.")
    return key.strip(), document.parse(text, f"--set {assignment}", Path.cwd(), numbered=False)


def without(node: Node, *names: str) -> Node:
    return replace(node, value={name: item for name, item in node.value.items() if name not in names})


def names_stages(preprocessors: Node) -> bool:
    """Returns whether the value of `preprocessors` is a map from the names of stages to changes of their options."""
    if not isinstance(preprocessors.value, dict) or "type" in preprocessors.value or edits.is_edit(preprocessors):
        return False
    return not all(map(str.isdecimal, preprocessors.value))


def nested(parts: Sequence[str], value: Node) -> Node:
    for part in reversed(parts):
        value = Node({part: value}, value.origin)
    return value


def path_from(text: str, origin: Origin) -> Path:
    text = text.replace("\\", "/")
    return Path.home() / text[2:] if text.startswith("~/") else origin.folder / text


def _is_component(key: Key) -> bool:
    return kind_at(key) is not None or key == ("network", "memory")


def _item(node: Node, key: Key) -> Node:
    """Returns an item of a list, with each component in it as a map."""
    if key[0] != "preprocessors" or len(key) != 2 or not edits.is_edit(node):
        return merge(None, node, key)
    edits.check_edit(node)
    stages = {name: merge(None, node.value[name], key) for name in edits.NEW_STAGES if name in node.value}
    return replace(node, value=node.value | stages)


def _component(node: Node) -> Node:
    """Returns a component as a map."""
    if isinstance(node.value, type):
        node = Node({"type": node}, node.origin)
    if isinstance(node.value, str):
        name = INHERITED if node.value == "\N{HORIZONTAL ELLIPSIS}" else node.value  # as word processors write it
        node = Node({"type": replace(node, value=name)}, node.origin)
    named = node.get("type")
    return node if named is None else replace(node, value=node.value | {"type": _anchored(named)})


def _anchored(name: Node) -> Node:
    """Returns a plugin's name with any `file.py` made absolute, while we still know which file named it."""
    name = replace(name, value=name_class(name.value)) if isinstance(name.value, type) else name
    parts = split_file_name(name.value) if isinstance(name.value, str) else None
    return replace(name, value=f"{path_from(parts[0], name.origin)}:{parts[1]}") if parts else name


def _spliced(base: Node | None, items: list[Node]) -> list[Node]:
    """Returns `items`, with the inherited list in place of `...` and edited as they ask.

    Where no list is inherited, `...` and its edits stay for a later decision.
    """
    marks = [item for item in items if edits.is_ellipsis(item)]
    changes = [item for item in items if edits.is_edit(item)]
    if len(marks) > 1:
        raise marks[1].origin.error("... stands for the whole inherited list, so write it once.")
    if changes and not marks:
        raise changes[0].origin.error("this edits the inherited list, so write ... where that list is to stand.")
    if not marks or base is None or not isinstance(base.value, list):
        return items
    spliced = []
    for item in items:
        if item is marks[0]:
            spliced += edits.apply_edits(base.value, changes)
        elif not edits.is_edit(item):
            spliced.append(item)
    return spliced


def _merge_items(base: Node, over: Node, key: Key) -> Node:
    """Changes items of a list by position, as `preprocessors.0.clip` does, or stages by name."""
    items = list(base.value)
    for position, item in over.value.items():
        if not position.isdecimal():
            index = _position_of_stage(items, position, item)
        elif len(position) > 9 or (index := int(position)) >= len(items):
            raise item.origin.error(f"{dotted(key)} has no item {position}: it has {len(items)}, counted from 0.")
        if edits.is_ellipsis(items[index]):
            raise item.origin.error(f"{dotted((*key, index))} is ..., which has no options. Write the list out.")
        items[index] = merge(items[index], item, (*key, index))
    return replace(base, value=items)


def _position_of_stage(stages: list[Node], name: str, options: Node) -> int:
    if not isinstance(options.value, dict):
        advice = f"Write preprocessors.{name}.OPTION, or preprocessors: [..., {name}] to add the stage."
        raise options.origin.error(f"preprocessors.{name} must be a map of that stage's options. {advice}")
    position = edits.find_stage(stages, Node.of(name, options.origin)) if stages else None
    if position is None:
        problem = f'no stage "{name}" is written in preprocessors'
        raise edits.MissingStageError(f"{options.origin.label}: {problem}. To set its options, name it in that list.")
    return position


def _still_meant(base: Node, over: Node, key: Key) -> Node:
    def changes(name: str, default: str | None = None) -> bool:
        old, new = base.get(name), over.get(name)
        before = default if old is None else old.plain()
        return new is not None and before is not None and new.plain() != before

    if _is_component(key) or key[:1] == ("preprocessors",):
        # One component's options mean nothing to another.
        if changes("type", DEFAULT_LEARNER if key == ("learner",) else None):
            return replace(base, value={}, replaced=(*base.replaced, base))
    elif key == ("env",) or (key[:2], key[3:]) == (("evaluation", "conditions"), ("env",)):
        if changes("protocol"):
            base = without(base, *PROTOCOLS["classic"])
        if over.get("game"):
            base = without(base, "id", "kwargs")
        if over.get("id"):
            base = without(base, "game")
    return base
