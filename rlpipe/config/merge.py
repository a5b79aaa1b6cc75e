"""Lays settings over one another: presets, `extends`, variants, sweeps and `--set` all end up in `merge`."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from rlpipe.config import document, edits
from rlpipe.config.classes import name_class
from rlpipe.config.document import Node, Origin
from rlpipe.config.environment import PROTOCOLS
from rlpipe.config.text import read_text
from rlpipe.config.validation import INHERITED
from rlpipe.errors import InputError, Key, dotted, suggest
from rlpipe.plugins import kind_at, split_file_name

PRESET_FOLDER = Path(__file__).absolute().with_name("presets")
PRESETS = {path.stem: path for path in PRESET_FOLDER.glob("*.yaml")}
MAX_EXTENDS = 20

_ELLIPSES = (INHERITED, "\N{HORIZONTAL ELLIPSIS}", {"type": INHERITED})


def load(path: Path, children: tuple[Path, ...] = ()) -> Node:
    """Reads a file, laid over whatever it extends."""
    root = document.parse(read_text(path, document.MAX_BYTES), str(path), path.absolute().parent)
    if root.value is None:
        root = replace(root, value={})
    if not isinstance(root.value, dict):
        raise root.origin.error("an experiment file holds lines of key: value, such as env: {game: pong}.")
    return extend(root, (*children, path))


def extend(root: Node, children: tuple[Path, ...] = ()) -> Node:
    parent = root.get("extends")
    base = Node({}, root.origin)
    if parent is not None and parent.value is not None:
        path = _find_parent(parent)
        if path.resolve() in [child.resolve() for child in children]:
            cycle = " -> ".join(step.name for step in (*children, path))
            raise parent.origin.error(f"extends goes round in a cycle: {cycle}. Remove one of these links.")
        if len(children) > MAX_EXTENDS:
            raise parent.origin.error(f"extends goes more than {MAX_EXTENDS} files deep.")
        base = load(path, children)
    return replace(merge(base, without(root, "extends")), origin=root.origin)


def merge(base: Node | None, over: Node, key: Key = ()) -> Node:
    """Maps merge and everything else replaces. What `over` makes meaningless is dropped from `base`."""
    if key[:1] == ("variants",) and len(key) == 2:
        key = ()  # a variant holds the same keys as a file
    if _is_component(key):
        # Somebody's own learner may have an option `optimizer` that is plain text, so there a bare name stays one.
        if kind_at(key) == "optimizer" and isinstance(over.value, str):
            merged = merge(base, _component(over), key)
            return merged if len(merged.value) > 1 else merged.value["type"]
        base, over = base and _component(base), _component(over)
    if isinstance(over.value, list):
        items = [_item(item, (*key, index)) for index, item in enumerate(over.value)]
        later = (*base.later, *over.later) if base else over.later
        return replace(over, value=_spliced(base, items) if kind_at((*key, 0)) else items, later=later)
    if over.is_scalar:
        return _anchored(over) if key == ("env", "id") else over
    if base is not None and isinstance(base.value, list) and over.value and all(map(str.isdecimal, over.value)):
        return _merge_items(base, over, key)
    if base is None or not isinstance(base.value, dict):
        base = Node({}, over.origin)
    if key == ():
        base, over = _around_sweep(base, over)
    kept = _still_meant(base, over, key)
    changed = {name: merge(kept.value.get(name), item, (*key, name)) for name, item in over.value.items()}
    return Node(kept.value | changed, over.origin if key else base.origin, replaced=kept.replaced + over.replaced)


def override(root: Node, key: str, value: Node) -> Node:
    """Returns `root` with the dotted `key` set to `value`."""
    parts = key.split(".")
    if not all(parts) or len(parts) > document.MAX_DEPTH:
        raise value.origin.error(f'"{key}" is not a key. Write one such as learner.lr.')
    if parts[0] == "sweep" or parts[:2] == ["tune", "space"]:
        parts = key.split(".", 1 + (parts[0] == "tune"))  # their own keys are dotted
    return merge(root, _nested(parts, value))


def parse_assignment(assignment: str) -> tuple[str, Node]:
    """Returns the key and value of a `--set KEY=VALUE`."""
    key, equals, text = assignment.partition("=")
    if not equals or not text.strip():
        raise InputError(f"--set {assignment}: write KEY=VALUE, such as --set learner.lr=1e-3.")
    return key.strip(), document.parse(text, f"--set {assignment}", Path.cwd(), numbered=False)


def without(node: Node, *names: str) -> Node:
    return replace(node, value={name: item for name, item in node.value.items() if name not in names})


def swept_part(axis: str) -> list[str]:
    """Returns the key of all that a sweep over `axis` replaces. Another type replaces a whole component."""
    return axis.removesuffix(".type").split(".")


def _nested(parts: Sequence[str], value: Node) -> Node:
    for part in reversed(parts):
        value = Node({part: value}, value.origin)
    return value


def _find_parent(parent: Node) -> Path:
    if not isinstance(parent.value, str):
        raise parent.origin.error(f"extends takes one preset ({', '.join(sorted(PRESETS))}) or one file.")
    if parent.value.lower() in PRESETS:
        return PRESETS[parent.value.lower()]
    path = _path(parent.value, parent.origin)
    if len(parent.value) > 255 or not path.is_file():
        choices = [*PRESETS, *(file.name for file in parent.origin.folder.glob("*.y*ml"))]
        advice = suggest(parent.value, choices)
        raise parent.origin.error(f'extends: there is no preset or file "{parent.value}". {advice}')
    return path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path


def _path(text: str, origin: Origin) -> Path:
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
    return replace(name, value=f"{_path(parts[0], name.origin)}:{parts[1]}") if parts else name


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
    """Changes items of a list by position, as `preprocessors.0.clip` does."""
    items = list(base.value)
    for position, item in over.value.items():
        if len(position) > 9 or (index := int(position)) >= len(items):
            raise item.origin.error(f"{dotted(key)} has no item {position}: it has {len(items)}, counted from 0.")
        if edits.is_ellipsis(items[index]):
            raise item.origin.error(f"{dotted((*key, index))} is ..., which has no options. Write the list out.")
        items[index] = merge(items[index], item, (*key, index))
    return replace(base, value=items)


def _still_meant(base: Node, over: Node, key: Key) -> Node:
    def changes(name: str, default: str | None = None) -> bool:
        old, new = base.get(name), over.get(name)
        before = default if old is None else old.plain()
        return new is not None and before is not None and new.plain() != before

    if _is_component(key) or key[:1] == ("preprocessors",):
        # One component's options mean nothing to another.
        if changes("type", "ppo" if key == ("learner",) else None):
            return replace(base, value={}, replaced=(*base.replaced, base))
    elif key == ("env",) or (key[:2], key[3:]) == (("evaluation", "conditions"), ("env",)):
        if changes("protocol"):
            base = without(base, *PROTOCOLS["classic"])
        if over.get("game"):
            base = without(base, "id", "kwargs")
        if over.get("id"):
            base = without(base, "game")
    return base


def _around_sweep(base: Node, over: Node) -> tuple[Node, Node]:
    """Ends each sweep over a key that `over` sets outright. What changes only a part of a swept value waits for it."""
    sweep = base.get("sweep")
    if sweep is None or not isinstance(sweep.value, dict):
        return base, over
    axes, released = dict(sweep.value), list[Node]()
    for axis in sorted(axes, key=lambda axis: -len(swept_part(axis))):
        if _sets_outright(over, axis):
            released += axes.pop(axis).later
    for axis in sorted(axes, key=lambda axis: len(swept_part(axis))):
        for parts in _refining_keys(axis):
            if change := over.get(*parts):
                axes[axis] = replace(axes[axis], later=(*axes[axis].later, _nested(parts, change)))
                over = _without_key(over, parts)
    base = replace(base, value=base.value | {"sweep": replace(sweep, value=axes)})
    for layer in released:
        base = merge(base, layer)
    return base, over


def _refining_keys(axis: str) -> list[list[str]]:
    """Returns the keys whose values a sweep over `axis` would drop."""
    if axis == "env.protocol":
        return [["env", name] for name in PROTOCOLS["classic"]]
    return [swept_part(axis)]


def _sets_outright(over: Node, axis: str) -> bool:
    if axis in ("env.game", "env.id"):  # these replace each other
        return bool(over.get("env", "game") or over.get("env", "id"))
    value = over.get(*swept_part(axis))
    if value is None:
        return False
    if isinstance(value.value, list):
        return not any(item.plain() in _ELLIPSES for item in value.value)
    return value.is_scalar or "type" in value.value


def _without_key(node: Node, parts: Sequence[str]) -> Node:
    if len(parts) > 1 and (inner := _without_key(node.value[parts[0]], parts[1:])).value:
        return replace(node, value=node.value | {parts[0]: inner})
    return without(node, parts[0])
