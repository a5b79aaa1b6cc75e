"""Reads a plain table of scores."""

import re

from rlpipe.config.games import find_game
from rlpipe.config.numbers import parse_number
from rlpipe.config.text import without_gz
from rlpipe.results.sources.names import Name
from rlpipe.results.sources.run import Run, foreign_run, near_twin
from rlpipe.rundir.table import Table

COLUMNS = ("variant", "game", "seed", "step", "score")


def read_score_table(table: Table) -> list[Run]:
    variants, games, seeds = (table.text(name) for name in COLUMNS[:3])
    step, score = table.numbers("step", whole=True), table.numbers("score")
    if slip := near_twin(variants):
        raise table.error(variants.index(slip[0]), slip[1])
    spelling = {game: find_game(game) or game for game in set(games)}
    numbering = {seed: _seed(seed) for seed in set(seeds)}
    members: dict[tuple[str, str, int | str], list[int]] = {}
    for index, (variant, game, seed) in enumerate(zip(variants, games, seeds, strict=True)):
        members.setdefault((variant, spelling[game], numbering[seed]), []).append(index)
    runs = []
    for (variant, game, number), rows in members.items():
        label = re.sub(r"^'(?=[-=+@])", "", variant)  # a spreadsheet's mark for "this is text"
        name, columns = (
            Name(label, game, number, without_gz(table.path).stem),
            {"step": step[rows], "score": score[rows]},
        )
        runs.append(foreign_run(table.path, name, columns, ("unit", "rows")))
    return runs


def _seed(text: str) -> int | str:
    number = parse_number(text.replace(",", "."))
    return number if isinstance(number, int) else text
