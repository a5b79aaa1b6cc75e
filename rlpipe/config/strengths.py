"""Turns a condition that lists several strengths into one condition for each, and tells them by their names again."""

from dataclasses import replace
from typing import NamedTuple

from rlpipe.config.document import Node
from rlpipe.config.merge import merge, without
from rlpipe.config.numbers import parse_number

_CONDITIONS = ("evaluation", "conditions")


class Strength(NamedTuple):
    """Says that a condition is the `family` with its `option` at `value`. Its name is then `family,option=value`."""

    family: str
    option: str
    value: float


def strength_of(condition: str) -> Strength | None:
    family, _, assignment = condition.rpartition(",")
    option, _, text = assignment.partition("=")
    value = parse_number(text)
    return Strength(family, option, value) if family and value is not None else None


def expand_strengths(root: Node) -> Node:
    """Returns a run's settings with a condition of its own for each of the `strengths` that a condition lists."""
    conditions = root.get(*_CONDITIONS)
    if conditions is None or not isinstance(conditions.value, dict):
        return root
    expanded: dict[str, Node] = {}
    for name, condition in conditions.value.items():
        if strengths := condition.get("strengths"):
            expanded |= _family(name, without(condition, "strengths"), strengths)
        else:
            expanded[name] = condition
    evaluation = root.value["evaluation"]
    evaluation = replace(evaluation, value=evaluation.value | {"conditions": replace(conditions, value=expanded)})
    return replace(root, value=root.value | {"evaluation": evaluation})


def _family(name: str, condition: Node, strengths: Node) -> dict[str, Node]:
    advice = "strengths has one option and its numbers, such as {std: [2, 5, 10]} or {env.sticky_actions: [0.1, 0.5]}."
    if not isinstance(strengths.value, dict) or len(strengths.value) != 1:
        raise strengths.origin.error(advice)
    ((option, values),) = strengths.value.items()
    if not isinstance(values.value, list) or not values.value:
        raise values.origin.error(advice)
    family = {}
    for value in values.value:
        if (number := parse_number(value.text)) is None:
            raise value.origin.error(advice)
        change = replace(value, value=number)
        for part in reversed(_key_of(option, condition, strengths)):
            change = Node({part: change}, value.origin)
        family[f"{name},{option}={number}"] = merge(condition, change, (*_CONDITIONS, name))
    return family


def _key_of(option: str, condition: Node, strengths: Node) -> list[str]:
    """Returns the key of an option within its condition. A plain name is an option of the only perturbation."""
    if "." in option:
        return option.split(".")
    if condition.get("perturb", 0) is None or condition.get("perturb", 1) is not None:
        raise strengths.origin.error(f"say whose option {option} is, as in perturb.0.{option} or env.{option}.")
    return ["perturb", "0", option]
