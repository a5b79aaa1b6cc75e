"""Goes from one experiment to the validated settings of each of its runs."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from rlpipe import plugins
from rlpipe.config.defaults import DEFAULT_LEARNER
from rlpipe.config.document import Node, Origin
from rlpipe.config.edits import edit_the_default
from rlpipe.config.layers import read_layers, variant_layers, with_parents
from rlpipe.config.merge import as_layer, without
from rlpipe.config.schema import Config
from rlpipe.config.sections import read_compare, read_description, read_tuning
from rlpipe.config.strengths import expand_strengths
from rlpipe.config.sweep import Sweep, in_any_order
from rlpipe.config.validation import Component
from rlpipe.errors import InputError, about
from rlpipe.system import secrets

MAX_RUNS = 10_000


@dataclass(frozen=True)
class RunSpec:
    """Holds one run's settings, validated as far as they can be without torch, and where each was written.

    `stem` is its variant's name without the swept values.
    """

    config: Config
    root: Node
    stem: str = ""


def read_experiment(
    experiment: Path | Mapping[str, Any] | Node,
    overrides: Iterable[tuple[str, Node]] = (),
    variant: str | Sequence[str] | None = None,
) -> list[RunSpec]:
    """Returns every run of an experiment.

    Later layers win: what it extends, the file, the variant, the sweep, `overrides`.

    `variant` picks one or more of the experiment's variants. If it has none, `variant` names its runs.
    """
    name = "experiment"
    if isinstance(experiment, Path):
        name = experiment.stem
        layers = read_layers(experiment)
    elif isinstance(experiment, Node):
        layers = [experiment]
    else:
        layers = with_parents(Node.of(experiment, Origin("settings", Path.cwd())))
    layers = [Node.of({"name": name}, layers[-1].origin), *map(without_secrets, layers)]

    assignments = []
    for key, value in overrides:
        if key.split(".")[0] == "extends":
            raise value.origin.error("extends can only be written in the file, since all else is laid over it.")
        assignments.append(as_layer(key, without_secrets(value, key)))

    names: Any = dict.fromkeys(variant) if isinstance(variant, list | tuple) else [variant]
    sweeps = []
    for chosen in names or [None]:
        for own_layers in variant_layers([*layers, *assignments], chosen):
            sweeps.append(Sweep([*layers, *own_layers, *assignments]))
    total = sum(sweep.size for sweep in sweeps)
    if total > MAX_RUNS:
        raise sweeps[0].origin.error(f"this sweep makes {total:,} runs, and the limit is {MAX_RUNS:,}. Split it up.")
    points = [point for sweep in sweeps for point in sweep.points()]
    if any(error for sweep in sweeps for error in sweep.stage_keys.values()):
        variants = variant_layers([*layers, *assignments], None)
        _require_named_stages([Sweep([*layers, *own_layers, *assignments]) for own_layers in variants])
    return [replace(make_spec(point.root), stem=point.stem) for point in points]


def _require_named_stages(sweeps: Sequence[Sweep]) -> None:
    """Refuses a key that names a stage which none of the variants that it concerns has."""
    for sweep in sweeps:
        list(sweep.points())
    taken = {value for sweep in sweeps for value, error in sweep.stage_keys.items() if error is None}
    for sweep in reversed(sweeps):  # the baseline comes first, and has the fewest stages to suggest
        for value, error in sweep.stage_keys.items():
            if error and value not in taken:
                raise error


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
    return replace(node, value=value)


def keep_stored_names(specs: Sequence[RunSpec], home: Path) -> None:
    """Renames each swept variant for which `home` has a folder already, with the sweep's keys in another order."""
    stored = set(os.listdir(home)) if home.is_dir() else set()  # noqa: PTH208
    unclaimed = stored - {spec.config.variant for spec in specs}
    by_meaning = {tuple(in_any_order(name)): name for name in sorted(unclaimed)}
    for spec in specs:
        name = spec.config.variant
        if name != spec.stem and name not in stored:
            spec.config.variant = by_meaning.get(tuple(in_any_order(name)), name)


@contextmanager
def located(root: Node) -> Iterator[None]:
    """Puts the file and line in front of an InputError that blames a key."""
    try:
        yield
    except InputError as error:
        if error.key is None:
            raise
        raise root.nearest(error.key).origin.error(str(error)) from None


def make_spec(written: Node) -> RunSpec:
    root = expand_strengths(written)
    if (stages := root.get("preprocessors")) and isinstance(stages.value, list):
        edited = replace(stages, value=edit_the_default(stages.value))
        root = replace(root, value=root.value | {"preprocessors": edited})
    values = without(root, "tune", "compare", "description").plain()
    for name in ("name", "variant"):  # names stay as they were written: 007 is not 7
        if (node := root.get(name)) and node.is_scalar and node.value is not None:
            values[name] = node.text
    with located(root):
        config = Config.of(values)
        read_tuning(root)
        read_compare(root)
        read_description(root)
        config.learner.replaced.extend(_earlier_learners(root))
        with about("env", "id"):
            plugins.check_file(config.env.id or "")
        for kind, key, component in config.components():
            with about(*key, "type"):
                plugins.check_name(kind, component.type)
    return RunSpec(config, root)


def _earlier_learners(root: Node) -> Iterator[Component]:
    name = DEFAULT_LEARNER
    for node in (root.get("learner") or root).replaced:
        options = node.plain()
        name = str(options.pop("type", name))
        yield Component(type=name, **options)
