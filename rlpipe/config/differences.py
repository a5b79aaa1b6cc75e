"""Finds how two runs' settings differ."""

import difflib
from collections.abc import Iterator
from typing import Any, NamedTuple


class Difference(NamedTuple):
    key: str
    before: str
    after: str

    def describe(self) -> str:
        return f"{self.key}: {self.before} there, {self.after} here"


def differences(before: Any, after: Any, key: str = "") -> Iterator[Difference]:
    """Yields the differences between two trees of plain values.

    In lists of components, those that both have are compared with each other.
    """
    if isinstance(before, dict) and isinstance(after, dict) and before.get("type") == after.get("type"):
        for name in before | after:
            yield from differences(before.get(name), after.get(name), f"{key}.{name}".lstrip("."))
    elif _names_components(before) and _names_components(after):
        old_types, new_types = ([item["type"] for item in items] for items in (before, after))
        if old_types != new_types:
            yield Difference(key, _brief(before), _brief(after))
        for old, new, count in difflib.SequenceMatcher(None, old_types, new_types).get_matching_blocks():
            for offset in range(count):
                yield from differences(before[old + offset], after[new + offset], f"{key}.{new + offset}")
    elif before != after:
        yield Difference(key, _brief(before), _brief(after))
        if _names_components([before, after]):  # two learners, say: what they both take is worth comparing
            for name in before:
                if name in after and name != "type":
                    yield from differences(before[name], after[name], f"{key}.{name}")


def _names_components(value: Any) -> bool:
    return isinstance(value, list) and all(isinstance(item, dict) and "type" in item for item in value)


def _brief(value: Any) -> str:
    if isinstance(value, list):
        return f"[{', '.join(map(_brief, value))}]"
    if isinstance(value, dict):
        return str(value.get("type") or f"{{{', '.join(f'{name}: {_brief(item)}' for name, item in value.items())}}}")
    return str(value).lower().replace("none", "null") if isinstance(value, bool | None) else str(value)
