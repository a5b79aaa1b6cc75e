"""Reads an experiment as layers of settings, oldest first: what it extends, the file, a variant, and `--set`."""

import functools
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from rlpipe.config import document
from rlpipe.config.document import Node, Origin
from rlpipe.config.merge import as_layer, merge, path_from, without
from rlpipe.config.text import read_text
from rlpipe.errors import suggest

PRESET_FOLDER = Path(__file__).absolute().with_name("presets")
PRESETS = {path.stem: path for path in PRESET_FOLDER.glob("*.yaml")}
MAX_EXTENDS = 20


def load(path: Path) -> Node:
    """Reads a file, laid over whatever it extends."""
    layers = read_layers(path)
    return functools.reduce(merge, layers, Node({}, layers[-1].origin))


def read_layers(path: Path, children: tuple[Path, ...] = ()) -> list[Node]:
    root = document.parse(read_text(path, document.MAX_BYTES), str(path), path.absolute().parent)
    if root.value is None:
        root = replace(root, value={})
    if not isinstance(root.value, dict):
        raise root.origin.error("an experiment file holds lines of key: value, such as env: {game: pong}.")
    return with_parents(root, (*children, path))


def with_parents(root: Node, children: tuple[Path, ...] = ()) -> list[Node]:
    """Returns the files that `root` extends, and then `root`. `children` are the files that have led to it."""
    parent = root.get("extends")
    own = without(root, "extends")
    if parent is None or parent.value is None:
        return [own]
    path = _find_parent(parent)
    if path.resolve() in [child.resolve() for child in children]:
        cycle = " -> ".join(step.name for step in (*children, path))
        raise parent.origin.error(f"extends goes round in a cycle: {cycle}. Remove one of these links.")
    if len(children) > MAX_EXTENDS:
        raise parent.origin.error(f"extends goes more than {MAX_EXTENDS} files deep.")
    return [*read_layers(path, children), own]


def variant_layers(layers: Sequence[Node], chosen: str | None) -> Iterator[list[Node]]:
    """Yields what each variant lays over the experiment, or only the `chosen` one.

    If the experiment has no variants, `chosen` names its runs.
    """
    variants = _variants(layers)
    if not variants:
        yield [] if chosen is None else [as_layer("variant", Node.of(chosen, Origin("--variant", Path())))]
        return
    if chosen is not None and chosen not in variants:
        origin = next(section.origin for layer in reversed(layers) if (section := layer.get("variants")))
        raise origin.error(f'there is no variant "{chosen}". {suggest(chosen, variants)}')
    for name, own_layers in variants.items():
        if chosen in (None, name):
            yield [*own_layers, as_layer("variant", Node.of(name, own_layers[-1].origin))]


def section_of(layer: Node, name: str, shape: str) -> dict[str, Node]:
    """Returns the entries of a section that must be a map of `shape`."""
    section = layer.get(name)
    if section is None or section.value is None:
        return {}
    if not isinstance(section.value, dict):
        raise section.origin.error(f"{name} must be a map of {shape}.")
    return section.value


def _variants(layers: Sequence[Node]) -> dict[str, list[Node]]:
    """Returns each variant's own layers. `null` drops what has been inherited."""
    variants: dict[str, list[Node]] = {}
    shape = "names to settings, such as {scaled: {preprocessors: [scale_obs]}}"
    for layer in layers:
        if "variants" in layer.value and layer.value["variants"].value is None:
            variants = {}
        for name, settings in section_of(layer, "variants", shape).items():
            if settings.value is None:
                variants[name] = [replace(settings, value={})]
                continue
            if not isinstance(settings.value, dict):
                raise settings.origin.error(f"variants.{name} must be a map of the settings that it changes, or {{}}.")
            if nested := settings.get("variants") or settings.get("extends"):
                raise nested.origin.error("a variant cannot hold variants or extends. Move this to the top level.")
            if description := settings.get("description"):
                raise description.origin.error("description is for the whole experiment. Move it to the top level.")
            variants.setdefault(name, []).append(settings)
    return variants


def _find_parent(parent: Node) -> Path:
    if not isinstance(parent.value, str):
        raise parent.origin.error(f"extends takes one preset ({', '.join(sorted(PRESETS))}) or one file.")
    if parent.value.lower() in PRESETS:
        return PRESETS[parent.value.lower()]
    path = path_from(parent.value, parent.origin)
    if len(parent.value) > 255 or not path.is_file():
        choices = [*PRESETS, *(file.name for file in parent.origin.folder.glob("*.y*ml"))]
        advice = suggest(parent.value, choices)
        raise parent.origin.error(f'extends: there is no preset or file "{parent.value}". {advice}')
    return path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path
