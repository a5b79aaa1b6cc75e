"""Expands a variant's layers into the points of its sweep, and names those.

A point's settings are the layers, then the swept values, and then whatever a later layer changes within those values.
So `--set learner.gamma=0.9` applies to every run of a sweep over `learner`, and `--set learner=ppo` ends that sweep.
"""

import hashlib
import itertools
import math
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from rlpipe.config.document import Node
from rlpipe.config.edits import MissingStageError
from rlpipe.config.environment import PROTOCOLS
from rlpipe.config.games import SUITES, find_game, find_suite
from rlpipe.config.layers import section_of
from rlpipe.config.merge import as_layer, merge, names_stages, nested, override, without
from rlpipe.config.numbers import parse_number
from rlpipe.config.schema import MAX_NAME_BYTES
from rlpipe.config.validation import INHERITED

_OWN_FOLDER = ("seed", "env.game", "env.id")  # sweeps over these need no mention in the variant's name
_ELLIPSES = (INHERITED, "\N{HORIZONTAL ELLIPSIS}", {"type": INHERITED})


class Point(NamedTuple):
    """Holds one run's settings. `stem` is its variant's name without the swept values."""

    root: Node
    stem: str


@dataclass
class _Axis:
    """Holds a key's swept values, and the later layers that change something within each of them."""

    values: Node
    changes: list[Node] = field(default_factory=list)


class Sweep:
    """Holds one variant's settings, apart into what all its runs share and what is swept.

    A key that names a stage, such as `preprocessors.Events.threshold`, is passed over if this variant lacks the stage.

    Attributes:
        stage_keys: For each value of such a key, by its identity: None if it was set, or else why it was not.
    """

    def __init__(self, layers: Sequence[Node]) -> None:
        self._shared = Node({}, layers[0].origin)
        self._axes: dict[str, _Axis] = {}
        self.origin = self._shared.origin
        self.stage_keys: dict[int, MissingStageError | None] = {}
        for layer in layers:
            self._add(layer)
        self._values = {key: _listed(key, axis.values) for key, axis in self._axes.items()}

    @property
    def size(self) -> int:
        return math.prod(map(len, self._values.values()))

    def points(self) -> Iterator[Point]:
        # A whole component comes before its options, in whatever order the sweep has them.
        order = sorted(self._axes, key=lambda key: (len(_swept_part(key)), key))
        seen = set()
        for values in itertools.product(*self._values.values()):
            root = self._shared
            chosen = dict(zip(self._axes, values, strict=True))
            for key in order:
                merged = self._merged(root, as_layer(key, chosen[key]))
                if merged is None:
                    del chosen[key]
                    continue
                root = merged
                for layer in self._axes[key].changes:
                    change = layer.get(*key.split("."))
                    if chosen[key].value is None and change and isinstance(change.value, dict):
                        continue  # what is switched off has no options
                    root = self._merged(root, layer) or root
                    chosen[key] = _as_changed(chosen[key], change)
            taken = tuple((key, id(value)) for key, value in zip(self._axes, values, strict=True) if key in chosen)
            if len(chosen) == len(values) or taken not in seen:
                seen.add(taken)
                yield _named(root, {key: value for key, value in chosen.items() if key not in _OWN_FOLDER})

    def _merged(self, root: Node, layer: Node) -> Node | None:
        """Returns None if the layer does nothing but set the options of a stage that `root` lacks."""
        stages = layer.get("preprocessors")
        if not (stages and names_stages(stages) and len(layer.value) == len(stages.value) == 1):
            return merge(root, layer)
        value = layer
        while isinstance(value.value, dict) and value.value:
            value = next(iter(value.value.values()))
        try:
            merged = merge(root, layer)
        except MissingStageError as error:
            self.stage_keys.setdefault(id(value), error)
            return None
        self.stage_keys[id(value)] = None
        return merged

    def _add(self, layer: Node) -> None:
        sweep = layer.get("sweep")
        new_axes = section_of(layer, "sweep", "dotted keys to lists, such as {seed: [1, 2, 3]}")
        layer = without(layer, "sweep", "variants")
        for key in sorted(self._axes, key=lambda key: -len(_swept_part(key))):
            if _sets_outright(layer, key) or (sweep and sweep.value is None):
                for change in self._axes.pop(key).changes:
                    self._shared = self._merged(self._shared, change) or self._shared
        for key in sorted(self._axes, key=lambda key: len(_swept_part(key))):
            for parts in _refining_keys(key):
                if change_within := layer.get(*parts):
                    self._axes[key].changes.append(nested(parts, change_within))
                    layer = _without_key(layer, parts)
        self._shared = self._merged(self._shared, layer) or self._shared
        for key, values in new_axes.items():
            self._axes.setdefault(key, _Axis(values)).values = values
        if sweep:
            self.origin = sweep.origin


def in_any_order(variant: str) -> list[str]:
    """Returns the same for two names of a point that differ only in the order of the sweep's keys and options."""
    while options := re.search(r"\(([^()]*)\)", variant):
        variant = variant.replace(options[0], f"[{';'.join(sorted(options[1].split(',')))}]")
    return sorted(variant.split(","))


def swept_number(variant: str) -> Iterator[tuple[str, float, str]]:
    """Yields each key that a point's name sets to a number, with that number and with the rest of the name."""
    parts = variant.split(",")
    for part in parts:
        key, _, text = part.partition("=")
        if re.fullmatch(r"[\w.]+", key) and (number := parse_number(text)) is not None:
            yield key, number, ",".join(other for other in parts if other != part)


def _named(root: Node, swept: Mapping[str, Node]) -> Point:
    """Adds the swept values to the variant's name. A named stage's option goes by its own name, if that is clear."""
    stem = root.get("variant") or Node.of("default", root.origin)
    if not swept:
        return Point(root, stem.text)
    options = [key.rpartition(".")[2] for key in swept]
    labels = {}
    for (key, value), option in zip(swept.items(), options, strict=True):
        if re.fullmatch(r"preprocessors\.\D[^.]*\..+", key):
            key = option if options.count(option) == 1 else key.removeprefix("preprocessors.")
        labels[key] = value
    name = _assignments(labels)
    if root.get("variant") or labels.keys() & swept.keys():
        name = f"{stem.text},{name}"
    return Point(override(root, "variant", Node.of(_shorten(name), stem.origin)), stem.text)


def _listed(key: str, values: Node) -> list[Node]:
    if key == "extends":
        raise values.origin.error("extends cannot be swept. Write a file for each, and report on them together.")
    if key == "env.game":
        values = _with_suites(values)
    if not isinstance(values.value, list) or not values.value:
        example = f"{key}.{next(iter(values.value))}" if isinstance(values.value, dict) and values.value else key
        suites = f" Or name a suite: {', '.join(SUITES)}." if key == "env.game" else ""
        raise values.origin.error(f"sweep.{key} must be a list of values. Write {example}: [a, b].{suites}")
    return values.value


def _with_suites(games: Node) -> Node:
    """Replaces each suite by those of its games that are not there yet."""
    if not isinstance(games.value, list) and not find_suite(games.value):
        return games
    items = games.value if isinstance(games.value, list) else [games]
    seen, expanded = {find_game(item.text) for item in items}, list[Node]()
    for item in items:
        suite = find_suite(item.value)
        expanded += [Node.of(game, item.origin) for game in suite if game not in seen] if suite else [item]
        seen |= set(suite or ())
    return replace(games, value=expanded)


def _swept_part(key: str) -> list[str]:
    """Returns the key of all that a sweep over `key` replaces. Another type replaces a whole component."""
    return key.removesuffix(".type").split(".")


def _refining_keys(key: str) -> list[list[str]]:
    """Returns the keys whose values a sweep over `key` would drop."""
    if key == "env.protocol":
        return [["env", name] for name in PROTOCOLS["classic"]]
    return [_swept_part(key)]


def _sets_outright(layer: Node, key: str) -> bool:
    if key in ("env.game", "env.id"):  # these replace each other
        return bool(layer.get("env", "game") or layer.get("env", "id"))
    value = layer.get(*_swept_part(key))
    if value is None:
        return False
    if isinstance(value.value, list):
        return not any(item.plain() in _ELLIPSES for item in value.value)
    return value.is_scalar or "type" in value.value


def _without_key(node: Node, parts: Sequence[str]) -> Node:
    if len(parts) > 1 and (inner := _without_key(node.value[parts[0]], parts[1:])).value:
        return replace(node, value=node.value | {parts[0]: inner})
    return without(node, parts[0])


def _as_changed(value: Node, change: Node | None) -> Node:
    """Returns a swept value with what a later layer has made of its own options, so that its label stays true."""
    if change is None or isinstance(value.value, list):
        return value
    if not isinstance(value.value, dict):
        return change if change.is_scalar else value
    return replace(value, value={name: _as_changed(item, change.get(name)) for name, item in value.value.items()})


def _assignments(values: Mapping[str, Node]) -> str:
    return ",".join(f"{key}={_label(value)}" for key, value in values.items())


def _label(node: Node) -> str:
    if isinstance(node.value, list):
        return "+".join(map(_label, node.value)) or "none"
    if isinstance(node.value, dict):
        name = _label(node.value["type"]) if "type" in node.value else ""
        options = _assignments(without(node, "type").value)
        return f"{name}({options})" if options else name
    if isinstance(node.value, type):
        return node.value.__name__
    if isinstance(node.value, str):
        return re.sub(r"[/\\:]", "_", node.value)
    return str(node.value).lower()


def _shorten(name: str) -> str:
    data = name.encode(errors="replace")
    if len(data) <= MAX_NAME_BYTES:
        return name
    return f"{data[: MAX_NAME_BYTES - 9].decode(errors='ignore')}~{hashlib.sha256(data).hexdigest()[:8]}"
