"""Reads a table as papers print it: a row for each game, and a column for each agent."""

import itertools
import re

import numpy as np

from rlpipe.config.games import find_game
from rlpipe.config.text import without_gz
from rlpipe.errors import InputError
from rlpipe.rundir.table import Table
from rlpipe.sources.facts import restate
from rlpipe.sources.names import Name
from rlpipe.sources.run import Run, final_run
from rlpipe.sources.score_table import COLUMNS

_GAME_TITLES = ("game", "games", "game name", "atari game", "environment", "environments", "env", "task", "title")
_SPREAD = re.compile(r"(?<=[\d%])\s*(±|\+/?-|\(|\[).*")
_AGGREGATE = re.compile(r"mean|median|iqm|average|gap|superhuman|total|^#|^[-: ]*$", re.IGNORECASE)


def is_paper_header(names: list[str]) -> bool:
    plain = [name.strip("*") for name in names]
    has_games = any(name in _GAME_TITLES for name in plain) or (not plain[0] and len(plain) > 1)
    return has_games and len(plain) > 1 and set(COLUMNS) & set(plain) <= {"game"}


def read_paper_table(table: Table) -> list[Run]:
    """Drops emphasis and a spread, as in `**12.3** ± 4.5`, rows of aggregates such as Median, and columns of text."""
    titles, column = [title.strip("*") for title in table.titles], _column_of_games(table)
    table.keep_rows([not _AGGREGATE.search(row[column]) or bool(find_game(row[column])) for row in table.rows])
    names = [name.strip("*") for name in table.text(column)]
    games = [find_game(name) or name for name in names]
    if twice := [row for row, game in enumerate(games) if game in games[:row]]:
        raise table.error(twice[0], f"{games[twice[0]]} has a row already. Remove one of them.")
    for row in table.rows:
        row[:] = [_SPREAD.sub("", cell.replace("*", "")).strip("_†‡ ") for cell in row]
    others = [position for position, title in enumerate(titles) if position != column and title]
    notes = [position for position in others if table.holds_text(position)]
    assumed = tuple(f'the column "{titles[position]}" holds notes, and no scores' for position in notes)
    runs = []
    for position in others:
        if position in notes:
            continue
        table.position(table.titles[position])  # refuses two agents of one name
        in_percent = _drop_percent_signs(table, position)
        for env_id, score in zip(names, table.numbers(position, gaps=True), strict=True):
            if np.isfinite(score):
                name = Name(titles[position], env_id, 0, without_gz(table.path).stem, assumed)
                run = final_run(table.path, name, score, is_mean=True)
                runs.append(restate(run, "scale", "percent") if in_percent else run)
    if not runs:
        raise InputError(f"{table.path}: the table has no scores.")
    return runs


def _column_of_games(table: Table) -> int:
    """Returns the column that is titled so, or else the first of text among those before the first title."""
    titles = [name.strip("*") for name in table.names]
    for position, title in enumerate(titles):
        if title in _GAME_TITLES:
            return position
    for position, _ in itertools.takewhile(lambda each: not each[1], enumerate(titles)):
        if table.holds_text(position):
            return position
    raise InputError(f'{table.path}: no column holds the games. Name that one "game", or for a log, one "global_step".')


def _drop_percent_signs(table: Table, position: int) -> bool:
    """Returns whether all of a column's scores were in percent, and if so takes the signs away."""
    rows = [row for row in table.rows if re.search(r"\d", row[position])]
    if not rows or not all(row[position].endswith("%") for row in rows):
        return False
    for row in rows:
        row[position] = row[position].removesuffix("%").strip()
    return True
