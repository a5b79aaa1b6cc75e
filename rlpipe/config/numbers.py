"""Reads numbers as people write them."""

import re
from decimal import Decimal

_NUMBER = re.compile(r"([-+]?(?:\d[\d_]*\.?[\d_]*|\.\d[\d_]*)(?:[eE][-+]?\d{1,3})?) ?([kKMGB]?)", re.ASCII)
_SUFFIXES = {"": 1, "k": 10**3, "K": 10**3, "M": 10**6, "G": 10**9, "B": 10**9}


def parse_number(text: str) -> int | float | None:
    """Returns the value of `12`, `1e-4`, `10_000` or `400k`: an int if it is whole. None if `text` is no number."""
    match = _NUMBER.fullmatch(text.strip().replace("\N{MINUS SIGN}", "-"))
    if not match or len(text) > 100:
        return None
    value = Decimal(match[1].replace("_", "")) * _SUFFIXES[match[2]]
    return int(value) if value == value.to_integral_value() and abs(value) < 2**63 else float(value)
