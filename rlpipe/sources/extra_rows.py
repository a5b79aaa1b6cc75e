"""Leaves out the rows that people add to a table and that are no data: units below the header, and totals."""

import re
from collections.abc import Sequence

from rlpipe.rundir.table import Table

_TOTAL = re.compile(r"\W*((grand|sub)\W?)?(totals?|sum|mean|average|avg|median|overall)\W*", re.IGNORECASE)


def drop_rows_without_data(table: Table, keys: Sequence[str | int], numbers: Sequence[str | int]) -> tuple[str, ...]:
    """Returns a sentence for each row that it drops.

    Args:
        keys: The columns that every row of data fills. A row of totals has a word such as Total, and lacks one of them.
        numbers: The columns that hold numbers. A row of units comes first, and has words there.
    """
    key_positions, number_positions = ([_position(table, column) for column in each] for each in (keys, numbers))
    kinds = {}
    for index, row in enumerate(table.rows):
        has_number = {position: bool(re.search(r"\d", row[position])) for position in number_positions}
        is_whole = all(has_number.get(position, row[position]) for position in key_positions)
        if not is_whole and any(map(_TOTAL.fullmatch, row)):
            kinds[index] = "totals"
        elif index == 0 and len(table) > 1 and _names_units([row[position] for position in number_positions]):
            kinds[index] = "units"
    notes = tuple(f"{table.path}:{table.lines[index]}: left out, as a row of {kind}." for index, kind in kinds.items())
    table.keep_rows([index not in kinds for index in range(len(table))])
    return notes


def _names_units(cells: Sequence[str]) -> bool:
    """A unit with a number in it, such as `1000 steps`, changes the values, and so is not passed over."""
    return any(re.search(r"[^\W\d]", cell) for cell in cells) and not any(re.search(r"\d", cell) for cell in cells)


def _position(table: Table, column: str | int) -> int:
    return column if isinstance(column, int) else table.position(column)
