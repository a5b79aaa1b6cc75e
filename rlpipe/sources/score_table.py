"""Reads a plain table of scores."""

import itertools
import re
import textwrap

import numpy as np

from rlpipe.config.games import find_game
from rlpipe.config.numbers import parse_number
from rlpipe.config.text import without_gz
from rlpipe.rundir.table import Table
from rlpipe.sources.extra_rows import drop_rows_without_data
from rlpipe.sources.names import Name
from rlpipe.sources.order import NO_COUNTER, is_no_counter
from rlpipe.sources.run import Run, find_misspelt_variant, foreign_run

COLUMNS = ("variant", "game", "seed", "step", "score")

_OF_AN_EPISODE = ("episode", "length", "truncated", "env", "seconds", "time", "human_normalized")


def read_score_table(table: Table) -> list[Run]:
    warnings = drop_rows_without_data(table, keys=COLUMNS[:4], numbers=COLUMNS[3:])
    scored = ~np.isnan(table.numbers("score", gaps=True))
    if not scored.all():
        lines = ", ".join(str(line) for line, has_score in zip(table.lines, scored, strict=True) if not has_score)
        warnings += (f"{table.path}: left out, as rows without a score: line {textwrap.shorten(lines, 80)}.",)
        table.keep_rows(scored.tolist())
    variants, games, seeds = (table.text(name) for name in COLUMNS[:3])
    step, score = table.numbers("step", whole=True), table.numbers("score")
    if slip := find_misspelt_variant(variants):
        raise table.error(variants.index(slip[0]), slip[1])
    spelling = {game: find_game(game) or game for game in set(games)}
    numbering = {seed: _seed(seed) for seed in set(seeds)}
    members: dict[tuple[str, str, int | str], list[int]] = {}
    for index, (variant, game, seed) in enumerate(zip(variants, games, seeds, strict=True)):
        members.setdefault((variant, spelling[game], numbering[seed]), []).append(index)
    runs = []
    for (variant, game, number), rows in members.items():
        _require_one_run(table, rows, step)
        if is_no_counter(step[rows], score[rows]):
            raise table.error(rows[0], f"the steps of {variant} on {game} {NO_COUNTER}")
        label = re.sub(r"^'(?=[-=+@])", "", variant)  # a spreadsheet's mark for "this is text"
        name, columns = (
            Name(label, game, number, without_gz(table.path).stem),
            {"step": step[rows], "score": score[rows]},
        )
        runs.append(foreign_run(table.path, name, columns, ("unit", "rows"), warnings=warnings))
    return runs


def _require_one_run(table: Table, rows: list[int], step: np.ndarray) -> None:
    """Refuses the rows of one variant, game and seed if a further column, such as `lr`, tells two runs apart."""
    for position, title in enumerate(table.titles):
        if table.names[position] in (*COLUMNS, *_OF_AN_EPISODE):
            continue
        groups: dict[str, list[int]] = {}
        for row in rows:
            if value := table.rows[row][position]:
                groups.setdefault(value, []).append(row)
        for (value, one), (other_value, other) in itertools.pairwise(groups.items()):
            same_steps = np.array_equal(step[one], step[other]) and (len(one) > 1 or np.ptp(step[rows]) == 0)
            starts_again = min(len(one), len(other)) > 1 and one[-1] < other[0] and step[other[0]] < step[one[-1]]
            if same_steps or starts_again:
                problem = f'the column "{title}" tells two runs of one seed apart ({value}, {other_value})'
                raise table.error(other[0], f"{problem}. Give them different variants or seeds, or remove that column.")


def _seed(text: str) -> int | str:
    number = parse_number(text.replace(",", "."))
    return number if isinstance(number, int) else text
