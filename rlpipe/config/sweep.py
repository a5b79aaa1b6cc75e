"""From one experiment to the settings of each of its runs."""

import hashlib
import itertools
import math
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from rlpipe import plugins
from rlpipe.config.document import Node, Origin
from rlpipe.config.games import find_game
from rlpipe.config.merge import extend, load, merge, override, without
from rlpipe.config.schema import MAX_NAME_BYTES, Config
from rlpipe.config.suites import SUITES, find_suite
from rlpipe.config.tuning import read_tuning
from rlpipe.config.validation import Component
from rlpipe.errors import InputError, about, suggest

MAX_RUNS = 10_000

_OWN_FOLDER = ("seed", "env.game", "env.id")  # sweeps over these need no mention in the variant's name


@dataclass(frozen=True)
class Draft:
    """One run's settings, validated as far as they can be without torch, and where each was written."""

    config: Config
    root: Node


def read_experiment(
    experiment: Path | Mapping[str, Any],
    overrides: Iterable[tuple[str, Node]] = (),
    variant: str | Sequence[str] | None = None,
) -> list[Draft]:
    """Every run of an experiment. Later layers win: what it extends, the file, the variant, the sweep, `overrides`.

    `variant` picks one or more of the experiment's variants. If it has none, `variant` names its runs.
    """
    if isinstance(experiment, Path):
        name, root = experiment.stem, load(experiment)
    else:
        name, root = "experiment", extend(Node.of(experiment, Origin("settings", Path.cwd())))
    root = merge(Node.of({"name": name}, root.origin), root)
    overrides = list(overrides)
    for key, value in overrides:
        if key.split(".")[0] == "extends":
            raise value.origin.error("extends can only be written in the file, since all else is laid over it.")
        if key.split(".")[0] == "variants":
            root = override(root, key, value)
    bases = []
    names: Any = dict.fromkeys(variant) if isinstance(variant, list | tuple) else [variant]
    for base in (base for name in names or [None] for base in _variants(root, name)):
        for key, value in overrides:
            base = override(base, key, value)
        bases.append(without(base, "variants"))
    total = sum(math.prod(map(len, _axes(base).values())) for base in bases)
    if total > MAX_RUNS:
        origin = bases[0].nearest(("sweep",)).origin
        raise origin.error(f"this sweep makes {total:,} runs, and the limit is {MAX_RUNS:,}. Split it up.")
    return [make_draft(point) for base in bases for point in _points(base)]


@contextmanager
def located(root: Node) -> Iterator[None]:
    """Puts the file and line in front of an InputError that blames a key."""
    try:
        yield
    except InputError as error:
        if error.key is None:
            raise
        raise root.nearest(error.key).origin.error(str(error)) from None


def _variants(root: Node, chosen: str | None) -> Iterator[Node]:
    variants = _section(root, "variants", "names to settings, such as {scaled: {preprocessors: [scale_obs]}}")
    if not variants:
        yield root if chosen is None else override(root, "variant", Node.of(chosen, Origin("--variant", Path())))
    elif chosen is not None and chosen not in variants:
        raise root.nearest(("variants",)).origin.error(f'there is no variant "{chosen}". {suggest(chosen, variants)}')
    for name, settings in variants.items():
        if settings.value is not None and not isinstance(settings.value, dict):
            raise settings.origin.error(f"variants.{name} must be a map of the settings that it changes, or {{}}.")
        if nested := settings.get("variants") or settings.get("extends"):
            raise nested.origin.error("a variant cannot hold variants or extends. Move this to the top level.")
        if chosen in (None, name):
            named = {**(settings.value or {}), "variant": Node.of(name, settings.origin)}
            yield merge(root, replace(settings, value=named))


def _axes(root: Node) -> dict[str, list[Node]]:
    axes = _section(root, "sweep", "dotted keys to lists, such as {seed: [1, 2, 3]}")
    axes = {key: _with_suites(values) if key == "env.game" else values for key, values in axes.items()}
    for key, values in axes.items():
        if key == "extends":
            raise values.origin.error("extends cannot be swept. Write a file for each, and report on them together.")
        if not isinstance(values.value, list) or not values.value:
            example = f"{key}.{next(iter(values.value))}" if isinstance(values.value, dict) and values.value else key
            suites = f" Or name a suite: {', '.join(SUITES)}." * (key == "env.game")
            raise values.origin.error(f"sweep.{key} must be a list of values. Write {example}: [a, b].{suites}")
    return {key: values.value for key, values in axes.items()}


def _with_suites(games: Node) -> Node:
    """Each suite becomes those of its games that are not there yet."""
    items = games.value if isinstance(games.value, list) else [games] if find_suite(games.value) else []
    seen, expanded = {find_game(item.text) for item in items}, list[Node]()
    for item in items:
        suite = find_suite(item.value)
        expanded += [Node.of(game, item.origin) for game in suite if game not in seen] if suite else [item]
        seen |= set(suite or ())
    return replace(games, value=expanded) if items else games


def _section(root: Node, name: str, shape: str) -> dict[str, Node]:
    section = root.get(name)
    if section is not None and section.value is not None and not isinstance(section.value, dict):
        raise section.origin.error(f"{name} must be a map of {shape}.")
    return (section.value or {}) if section else {}


def _points(base: Node) -> Iterator[Node]:
    axes = _axes(base)
    for values in itertools.product(*axes.values()):
        point, labels = without(base, "sweep"), []
        for key, value in zip(axes, values, strict=True):
            point = override(point, key, value)
            labels += [] if key in _OWN_FOLDER else [f"{key}={_label(value)}"]
        if labels:
            variant = point.get("variant") or Node.of("default", point.origin)
            name = _shorten(",".join([variant.text, *labels]))
            point = override(point, "variant", Node.of(name, variant.origin))
        yield point


def _label(node: Node) -> str:
    if isinstance(node.value, list):
        return "+".join(map(_label, node.value)) or "none"
    if isinstance(node.value, dict):
        options = ",".join(f"{key}={_label(item)}" for key, item in node.value.items() if key != "type")
        return (_label(node.value["type"]) if "type" in node.value else "") + (f"({options})" if options else "")
    if isinstance(node.value, type):
        return node.value.__name__
    return re.sub(r"[/\\:]", "_", node.value) if isinstance(node.value, str) else str(node.value).lower()


def _shorten(name: str) -> str:
    data = name.encode(errors="replace")
    if len(data) <= MAX_NAME_BYTES:
        return name
    return f"{data[: MAX_NAME_BYTES - 9].decode(errors='ignore')}~{hashlib.sha256(data).hexdigest()[:8]}"


def _earlier_learners(root: Node) -> Iterator[Component]:
    name = "ppo"
    for node in (root.get("learner") or root).replaced:
        options = node.plain()
        name = str(options.pop("type", name))
        yield Component(type=name, **options)


def make_draft(root: Node) -> Draft:
    values = without(root, "tune").plain()
    for name in ("name", "variant"):  # names stay as they were written: 007 is not 7
        if (node := root.get(name)) and node.is_scalar and node.value is not None:
            values[name] = node.text
    with located(root):
        config = Config.of(values)
        read_tuning(root)
        config.learner.replaced.extend(_earlier_learners(root))
        with about("env", "id"):
            plugins.check_file(config.env.id or "")
        for kind, key, component in config.components():
            with about(*key, "type"):
                plugins.check_name(kind, component.type)
    return Draft(config, root)
