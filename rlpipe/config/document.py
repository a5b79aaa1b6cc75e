"""Reads YAML as a tree that remembers where each value was written."""

import io
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML, nodes
from ruamel.yaml.composer import MaxDepthExceededError
from ruamel.yaml.error import MarkedYAMLError, YAMLError
from ruamel.yaml.reader import ReaderError

from rlpipe.errors import InputError, Key

MAX_BYTES = 100_000
MAX_DEPTH = 20
MAX_VALUES = 20_000  # after aliases are expanded

COMMA_ADVICE = "Write decimals with a point (0.001), and thousands as 10_000 or 10k"
_TAG = "tag:yaml.org,2002:"
_LOOKALIKES = dict.fromkeys(map(ord, "\u00a0\u2007\u202f\u3000"), " ") | dict.fromkeys(map(ord, "\u200b\ufeff"))


@dataclass(frozen=True)
class Origin:
    """Says where a value was written: a label such as `pong.yaml:7`, and the folder that its paths are relative to."""

    label: str
    folder: Path

    def error(self, message: str) -> InputError:
        return InputError(f"{self.label}: {message}")


@dataclass(frozen=True)
class Node:
    """Holds a dict or list of nodes, or a scalar with the `text` that it was written as.

    A component remembers the ones of other types that it has `replaced`, oldest first.
    """

    value: Any
    origin: Origin
    text: str = ""
    replaced: tuple["Node", ...] = ()

    @classmethod
    def of(cls, value: Any, origin: Origin) -> "Node":
        if isinstance(value, Mapping):
            return cls({str(key): cls.of(item, origin) for key, item in value.items()}, origin)
        if isinstance(value, list | tuple):
            return cls([cls.of(item, origin) for item in value], origin)
        return cls("...", origin, "...") if value is ... else cls(value, origin, str(value))

    @property
    def is_scalar(self) -> bool:
        return not isinstance(self.value, dict | list)

    def plain(self) -> Any:
        if isinstance(self.value, dict):
            return {key: item.plain() for key, item in self.value.items()}
        return [item.plain() for item in self.value] if isinstance(self.value, list) else self.value

    def get(self, *key: str | int) -> "Node | None":
        node: Node | None = self
        for part in key:
            if node is None or node.is_scalar:
                return None
            node = (node.value if isinstance(node.value, dict) else dict(enumerate(node.value))).get(part)
        return node

    def nearest(self, key: Key) -> "Node":
        """Returns the node at `key`, or else its closest ancestor."""
        return self.get(*key) or self.nearest(key[:-1])


def parse(text: str, source: str, folder: Path, *, numbered: bool = True) -> Node:
    """Parses one YAML 1.2 document. A key with nothing after it counts as not written."""
    return _Parser(text.translate(_LOOKALIKES), source, folder, numbered).parse()


class _Parser:
    def __init__(self, text: str, source: str, folder: Path, numbered: bool) -> None:
        self.text, self.source, self.folder, self.numbered = text, source, folder, numbered
        self.yaml = YAML(typ="safe", pure=True)
        self.yaml.max_depth = MAX_DEPTH
        self.yaml.composer.warn_double_anchors = False
        self.values = 0

    def origin(self, line: int) -> Origin:
        return Origin(f"{self.source}:{line + 1}" if self.numbered else self.source, self.folder)

    def parse(self) -> Node:
        for number, line in enumerate(self.text.split("\n")):
            if re.match(r" *\t\s*[^\s#]", line):
                raise self.origin(number).error("this line is indented with a tab. YAML needs spaces.")
        # Any tab that is left only separates or trails, where the scanner accepts spaces alone.
        self.text = self.text.replace("\t", " ")
        try:
            root = self.yaml.compose(self.text)
        except MaxDepthExceededError as error:
            raise self.too_deep(self.origin(error.problem_mark.line)) from None
        except MarkedYAMLError as error:
            raise self.syntax_error(error) from None
        except ReaderError as error:
            origin = self.origin(self.text.count("\n", 0, error.position))
            raise origin.error(f"remove the control character U+{error.character:04X}.") from None
        except (YAMLError, AssertionError, ValueError, OverflowError) as error:  # a bad directive or escape
            raise self.origin(0).error(f"this is not valid YAML: {error}") from None
        return Node(None, self.origin(0)) if root is None else self.convert(root, root.start_mark.line, depth=0)

    def convert(self, node: nodes.Node, line: int, depth: int) -> Node:
        origin = self.origin(line)
        self.values += 1
        if self.values > MAX_VALUES:
            raise origin.error(f"the file holds more than {MAX_VALUES:,} values once its aliases are expanded.")
        if depth > MAX_DEPTH:
            raise self.too_deep(origin)
        kind = str(node.tag).removeprefix(_TAG)
        if kind == "map" and isinstance(node, nodes.MappingNode):
            return Node(self.convert_map(node, depth), origin)
        if kind == "seq" and isinstance(node, nodes.SequenceNode):
            for before, item in zip(node.value, node.value[1:], strict=False):
                if re.fullmatch(r"0\d+", str(item.value)):  # [1,2] is a list, but nobody writes one as [0,001]
                    self.refuse_comma(before, item)
            return Node([self.convert(item, item.start_mark.line, depth + 1) for item in node.value], origin)
        if kind in ("str", "timestamp", "value", "merge") and isinstance(node, nodes.ScalarNode):
            return Node(node.value, origin, node.value)
        if kind in ("int", "float", "bool", "null") and isinstance(node, nodes.ScalarNode):
            try:
                return Node(self.yaml.constructor.construct_object(node), origin, node.value)
            except (ValueError, KeyError, IndexError):
                return Node(node.value, origin, node.value)
        raise origin.error(f"the YAML tag {kind} is not supported. Write a plain value.")

    def convert_map(self, node: nodes.MappingNode, depth: int) -> dict[str, Node]:
        own: dict[str, Node] = {}
        inherited: dict[str, Node] = {}
        lines: dict[str, int] = {}
        before = None
        for key, value in node.value:
            line = key.start_mark.line
            if not isinstance(key, nodes.ScalarNode):
                raise self.origin(line).error("a key must be a plain name.")
            if before is not None and value.value == "":
                self.refuse_comma(before, key)
            before, item = value, self.convert(value, line, depth + 1)
            if str(key.tag) == _TAG + "merge":
                parents = item.value if isinstance(item.value, list) else [item]
                for parent in parents:
                    if not isinstance(parent.value, dict):
                        raise item.origin.error("<< needs a map, or a list of maps.")
                    inherited = parent.value | inherited
            elif key.value in lines:
                raise item.origin.error(f'duplicate key "{key.value}": it is also on line {lines[key.value] + 1}.')
            elif item.value is not None or item.text:
                own[key.value] = item
            elif node.flow_style and self.text[key.end_mark.index :].lstrip(" ")[:1] != ":":
                raise item.origin.error(f'"{key.value}" has no value. Write key: value, with a space after the colon.')
            lines[key.value] = line
        return inherited | own

    def refuse_comma(self, before: nodes.Node, after: nodes.Node) -> None:
        """Refuses a number that was written with a comma. In brackets, YAML reads `0,001` as two entries."""
        written = self.text[before.start_mark.index : after.end_mark.index]
        if re.fullmatch(r"[-+]?\d+,\d[\d.eEkKM+-]*", written):
            raise self.origin(after.start_mark.line).error(f"the number {written} has a comma. {COMMA_ADVICE}.")

    def too_deep(self, origin: Origin) -> InputError:
        return origin.error(f"values are nested more than {MAX_DEPTH} levels deep, or an alias contains itself.")

    def syntax_error(self, error: MarkedYAMLError) -> InputError:
        mark = error.problem_mark or error.context_mark
        began = f" ({error.context}, from line {error.context_mark.line + 1})" if error.context_mark else ""
        advice = "Check the indentation, the brackets and quotes, and the space after each colon."
        return self.origin(mark.line if mark else 0).error(f"this is not valid YAML: {error.problem}{began}. {advice}")


def as_yaml(values: Mapping[str, Any]) -> str:
    yaml, text = YAML(typ="safe", pure=True), io.StringIO()
    yaml.default_flow_style, yaml.width = False, 10_000
    yaml.representer.sort_base_mapping_type_on_output = False
    yaml.dump(values, text)
    return text.getvalue()
