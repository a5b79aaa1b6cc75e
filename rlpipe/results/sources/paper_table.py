"""Reads a table as papers print it: a row for each game, and a column for each agent."""

import re

import numpy as np

from rlpipe.config.games import find_game
from rlpipe.results.sources.run import Name, Run, foreign_run
from rlpipe.results.sources.score_table import COLUMNS
from rlpipe.rundir.table import Table

_GAME_TITLES = ("game", "games", "game name", "atari game", "environment", "environments", "env", "task", "title")
_SPREAD = re.compile(r"(?<=\d)\s*(±|\+/?-|\(|\[).*")
_AGGREGATE = re.compile(r"mean|median|iqm|average|gap|superhuman|total|^#|^[-: ]*$", re.IGNORECASE)


def is_paper_header(names: list[str]) -> bool:
    plain = [name.strip("*") for name in names]
    has_games = any(name in _GAME_TITLES for name in plain) or (not plain[0] and len(plain) > 2)
    return has_games and len(plain) > 1 and set(COLUMNS) & set(plain) <= {"game"}


def read_paper_table(table: Table) -> list[Run]:
    """Emphasis and a spread, as in `**12.3** ± 4.5`, are dropped. So are rows of aggregates, such as Median."""
    titles = [title.strip("*") for title in table.titles]
    column = next((position for position, title in enumerate(titles) if title.lower() in _GAME_TITLES), 0)
    table.keep_rows([not _AGGREGATE.search(row[column]) or bool(find_game(row[column])) for row in table.rows])
    games = [find_game(name) or name for name in table.text(column)]
    if twice := [row for row, game in enumerate(games) if game in games[:row]]:
        raise table.error(twice[0], f"{games[twice[0]]} has a row already. Remove one of them.")
    for row in table.rows:
        row[:] = [_SPREAD.sub("", cell.replace("*", "")).strip("_†‡ ") for cell in row]
    runs = []
    for position, title in enumerate(titles):
        if position != column and title:
            table.position(table.titles[position])  # refuses two agents of one name
            for game, score in zip(games, table.numbers(position, gaps=True), strict=True):
                if np.isfinite(score):
                    name, columns = Name(title, game, 0, table.path.stem), {"step": np.zeros(1), "score": score[None]}
                    runs.append(foreign_run(table.path, name, columns, ("budget",), averages=True, is_mean=True))
    return runs
