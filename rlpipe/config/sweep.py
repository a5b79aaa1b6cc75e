"""Goes from one experiment to the settings of each of its runs."""

import hashlib
import itertools
import math
import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from rlpipe import plugins
from rlpipe.config.document import Node, Origin
from rlpipe.config.edits import edit_the_default
from rlpipe.config.games import SUITES, find_game, find_suite
from rlpipe.config.merge import PRESET_FOLDER, extend, load, merge, override, swept_part, without
from rlpipe.config.schema import MAX_NAME_BYTES, Config
from rlpipe.config.sections import read_compare, read_tuning
from rlpipe.config.strengths import expand_strengths
from rlpipe.config.validation import Component
from rlpipe.errors import InputError, about, suggest
from rlpipe.system import secrets

MAX_RUNS = 10_000

_MAX_SPELLINGS = 5040  # of a variant's name: those of a sweep over seven keys
_OWN_FOLDER = ("seed", "env.game", "env.id")  # sweeps over these need no mention in the variant's name


@dataclass(frozen=True)
class RunSpec:
    """Holds one run's settings, validated as far as they can be without torch, and where each was written.

    `swept` has its value for each key of a sweep that goes into the variant's name, which begins with `stem`.
    """

    config: Config
    root: Node
    stem: str = ""
    swept: Mapping[str, Node] = field(default_factory=dict)


def read_experiment(
    experiment: Path | Mapping[str, Any] | Node,
    overrides: Iterable[tuple[str, Node]] = (),
    variant: str | Sequence[str] | None = None,
) -> list[RunSpec]:
    """Returns every run of an experiment.

    Later layers win: what it extends, the file, the variant, the sweep, `overrides`.

    `variant` picks one or more of the experiment's variants. If it has none, `variant` names its runs.
    """
    if isinstance(experiment, Path):
        name, root = experiment.stem, load(experiment)
    elif isinstance(experiment, Node):
        name, root = "experiment", experiment
    else:
        name, root = "experiment", extend(Node.of(experiment, Origin("settings", Path.cwd())))
    root = merge(Node.of({"name": name}, root.origin), without_secrets(root))
    overrides = [(key, without_secrets(value, key)) for key, value in overrides]
    for key, value in overrides:
        if key.split(".")[0] == "extends":
            raise value.origin.error("extends can only be written in the file, since all else is laid over it.")
        if key.split(".")[0] == "variants":
            root = override(root, key, value)
    bases = []
    names: Any = dict.fromkeys(variant) if isinstance(variant, list | tuple) else [variant]
    for chosen in names or [None]:
        for base in _variants(root, chosen):
            for key, value in overrides:
                base = override(base, key, value)
            bases.append(without(base, "variants"))
    total = sum(math.prod(map(len, _axes(base).values())) for base in bases)
    if total > MAX_RUNS:
        origin = bases[0].nearest(("sweep",)).origin
        raise origin.error(f"this sweep makes {total:,} runs, and the limit is {MAX_RUNS:,}. Split it up.")
    return [spec for base in bases for spec in _points(base)]


def without_secrets(node: Node, key: str = "") -> Node:
    """Returns settings with a mark in place of each password or token. `key` is the dotted key that they stand at."""
    if isinstance(node.value, dict):
        value: Any = {name: without_secrets(item, name) for name, item in node.value.items()}
    elif isinstance(node.value, list):
        value = [without_secrets(item, key) for item in node.value]
    elif isinstance(node.value, str) and (hidden := secrets.hide(node.value, key.rpartition(".")[2])) != node.value:
        return replace(node, value=hidden, text=hidden)
    else:
        return node
    return replace(
        node,
        value=value,
        later=tuple(map(without_secrets, node.later)),
        replaced=tuple(map(without_secrets, node.replaced)),
    )


def keep_stored_names(specs: Sequence[RunSpec], home: Callable[[RunSpec], Path]) -> None:
    """Renames each swept variant whose `home` has a folder for it already, with the sweep's keys in another order."""
    names: dict[tuple[Path, str], str] = {}
    for spec in specs:
        folder, name = place = home(spec), spec.config.variant
        if place not in names:
            stored = set(os.listdir(folder)) if spec.swept and folder.is_dir() else set()  # noqa: PTH208
            spellings = itertools.islice(_variant_names(spec.stem, spec.swept), _MAX_SPELLINGS if stored else 0)
            names[place] = next((each for each in spellings if each in stored), name)
        spec.config.variant = names[place]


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
            suites = f" Or name a suite: {', '.join(SUITES)}." if key == "env.game" else ""
            raise values.origin.error(f"sweep.{key} must be a list of values. Write {example}: [a, b].{suites}")
    return {key: values.value for key, values in axes.items()}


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


def _section(root: Node, name: str, shape: str) -> dict[str, Node]:
    section = root.get(name)
    if section is not None and section.value is not None and not isinstance(section.value, dict):
        raise section.origin.error(f"{name} must be a map of {shape}.")
    return (section.value or {}) if section else {}


def _points(base: Node) -> Iterator[RunSpec]:
    axes = _axes(base)
    # A whole component comes before its options, in whatever order the sweep has them.
    order = sorted(axes, key=lambda key: (len(swept_part(key)), key))
    for values in itertools.product(*axes.values()):
        point, chosen = without(base, "sweep"), dict(zip(axes, values, strict=True))
        for key in order:
            point = override(point, key, chosen[key])
            for layer in base.nearest(("sweep", key)).later:
                change = layer.get(*key.split("."))
                if chosen[key].value is None and change and isinstance(change.value, dict):
                    continue  # what is switched off has no options
                point, chosen[key] = merge(point, layer), _as_changed(chosen[key], change)
        swept = {key: value for key, value in chosen.items() if key not in _OWN_FOLDER}
        stem = point.get("variant") or Node.of("default", point.origin)
        if swept:
            point = override(point, "variant", Node.of(next(_variant_names(stem.text, swept)), stem.origin))
        yield replace(make_spec(point), stem=stem.text, swept=swept)


def _as_changed(value: Node, change: Node | None) -> Node:
    """Returns a swept value with what a later layer has made of its own options, so that its label stays true."""
    if change is None or isinstance(value.value, list):
        return value
    if not isinstance(value.value, dict):
        return change if change.is_scalar else value
    return replace(value, value={name: _as_changed(item, change.get(name)) for name, item in value.value.items()})


def _variant_names(stem: str, swept: Mapping[str, Node]) -> Iterator[str]:
    """Yields the name with the keys as they are written, and then with the keys in every other order."""
    return (_shorten(f"{stem},{labels}") for labels in _assignments(swept))


def _assignments(values: Mapping[str, Node]) -> Iterator[str]:
    for keys in itertools.permutations(values):
        for labels in itertools.product(*(_labels(values[key]) for key in keys)):
            yield ",".join(f"{key}={label}" for key, label in zip(keys, labels, strict=True))


def _labels(node: Node) -> list[str]:
    """Returns a value's label as it is written, and then a few with its options in other orders."""
    if isinstance(node.value, list):
        lists = itertools.islice(itertools.product(*map(_labels, node.value)), 24)
        return ["+".join(labels) or "none" for labels in lists]
    if isinstance(node.value, dict):
        name = _labels(node.value["type"])[0] if "type" in node.value else ""
        orders = itertools.islice(_assignments(without(node, "type").value), 24)
        return [f"{name}({options})" if options else name for options in orders]
    if isinstance(node.value, type):
        return [node.value.__name__]
    return [re.sub(r"[/\\:]", "_", node.value) if isinstance(node.value, str) else str(node.value).lower()]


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


def make_spec(written: Node) -> RunSpec:
    root = expand_strengths(written)
    if (stages := root.get("preprocessors")) and isinstance(stages.value, list):
        edited = replace(stages, value=edit_the_default(stages.value))
        root = replace(root, value=root.value | {"preprocessors": edited})
    values = without(root, "tune", "compare").plain()
    for name in ("name", "variant"):  # names stay as they were written: 007 is not 7
        if (node := root.get(name)) and node.is_scalar and node.value is not None:
            values[name] = node.text
    with located(root):
        config = Config.of(values)
        read_tuning(root)
        read_compare(root)
        config.learner.replaced.extend(_earlier_learners(root))
        for position, stage in enumerate(config.preprocessors or ()):
            options = root.nearest(("preprocessors", position)).value
            stage.written.update(name for name in options if options[name].origin.folder != PRESET_FOLDER)
        with about("env", "id"):
            plugins.check_file(config.env.id or "")
        for kind, key, component in config.components():
            with about(*key, "type"):
                plugins.check_name(kind, component.type)
    return RunSpec(config, root)
