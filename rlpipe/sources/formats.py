"""Decides which reader a file or a folder needs."""

from collections.abc import Callable, Sequence
from fnmatch import fnmatch
from pathlib import Path

from rlpipe.config.games import find_game
from rlpipe.config.text import read_text, without_gz
from rlpipe.errors import InputError, warn
from rlpipe.rundir import plans
from rlpipe.rundir.folder import RunFolder, walk
from rlpipe.rundir.table import MAX_BYTES, IsHeader, NoHeaderError, Table, has_columns
from rlpipe.sources import sb3_monitor, tensorboard
from rlpipe.sources.json_scores import read_json
from rlpipe.sources.log_table import is_log_header, read_log_table
from rlpipe.sources.paper_table import is_paper_header, read_paper_table
from rlpipe.sources.run import Run
from rlpipe.sources.run_folder import read_run, read_runs
from rlpipe.sources.sb3_evaluations import read_evaluations
from rlpipe.sources.score_table import COLUMNS, read_score_table
from rlpipe.sources.stored import SIGNATURE, STUDY_TABLE, is_stored_table, read_stored_runs
from rlpipe.sources.wandb_export import is_chart_header, read_chart

_TABLES: list[tuple[IsHeader, Callable[[Table], list[Run]]]] = [
    (has_columns(*COLUMNS), read_score_table),
    (is_chart_header, read_chart),
    (is_log_header, read_log_table),
    (is_paper_header, read_paper_table),
]


def read_path(path: Path) -> list[Run]:
    try:
        runs = _read_file(path) if path.is_file() else _read_folder(path)
    except InputError:
        raise
    except Exception as error:  # other programs' parsers raise whatever they like on a damaged file
        raise InputError(f"{path} is damaged, or is in no format that rlpipe reads ({error}).") from error
    if runs:
        return runs
    if path.is_file():
        raise InputError(f"{path}: the table has no rows.")
    kinds = "run.json, Monitor files, TensorBoard events, progress.csv, evaluations.npz or Dopamine's GAME.json"
    raise InputError(f"{path}: there are no runs here: no {kinds}. To read a table, name its file.")


def _read_folder(path: Path) -> list[Run]:
    """Returns our runs, and other programs' in the first format that has any, since one run often writes several."""
    folders = list(walk(path))
    files = [folder / name for folder, names in folders if "run.json" not in names for name in names]
    ours = read_runs(RunFolder.among(folders))
    for file in files:
        if file.name == STUDY_TABLE and is_stored_table(file):
            ours += read_stored_runs(file).runs
    for file in files:
        if file.name == plans.FILE:
            ours = _with_stored_baseline(file.parent, ours)
        if file.name == "config.yaml" and (folder := RunFolder(file.parent)).has_progress():
            warn(f"{folder.record} is missing, so that run is left out. Running it again restores the file.")

    def named(pattern: str) -> list[Path]:
        return [file for file in files if fnmatch(without_gz(file).name, pattern)]

    if (monitors := sb3_monitor.read_monitor_runs(named(sb3_monitor.PATTERN))) or ours:
        return [*ours, *monitors]
    if events := named(tensorboard.PATTERN):
        return tensorboard.read_events(events)
    games = [file for file in named("*.json") if find_game(without_gz(file).stem)]
    return _each(named("progress.csv") or named("evaluations.npz") or games)


def _with_stored_baseline(experiment: Path, runs: list[Run]) -> list[Run]:
    """Adds the stored runs that an experiment's plans take. They replace any of its own that have the same seeds."""
    history = plans.read_history(experiment)
    name = next((run.experiment for run in runs if run.path.is_relative_to(experiment)), experiment.name)
    stored: dict[str, Run] = {}
    for plan in {position: history.entries[position].plan for position in history.current.values()}.values():
        if plan.stored:
            try:
                table = read_stored_runs(experiment / plan.stored)
            except InputError as error:
                raise InputError(f"{error} Restore it, or compare the experiment's file again.") from None
            stored |= {run.name: run for run in table.as_variant(plan.baseline.name, name, plan.baseline.games)}
    return [
        *stored.values(),
        *(run for run in runs if not (run.name in stored and run.path.is_relative_to(experiment))),
    ]


def _each(files: Sequence[Path]) -> list[Run]:
    return [run for file in files for run in _read_file(file)]


def _read_file(path: Path) -> list[Run]:
    plain = without_gz(path)
    if (folder := RunFolder(path.parent)).record.exists():
        if path in (folder.config, folder.record, folder.metrics, folder.checkpoint, folder.curve):
            return [read_run(folder)]
        if path.stem.startswith((folder.episodes.stem, folder.evaluations.stem)) and plain.suffix == ".csv":
            return [read_run(folder, path)]
    if fnmatch(path.name, tensorboard.PATTERN):
        return tensorboard.read_events([path])
    if read := {".npz": read_evaluations, ".json": read_json}.get(plain.suffix.lower()):
        return read(path)
    text = read_text(path, MAX_BYTES)
    if text.startswith(SIGNATURE):
        return read_stored_runs(path).runs
    if plain.match(sb3_monitor.PATTERN) or sb3_monitor.HEADER.match(text):
        return sb3_monitor.read_monitor_runs([path])
    return _read_table(path, text)


def _read_table(path: Path, text: str) -> list[Run]:
    """Goes by the header. A paper's table comes last, since a title above any table can look like its header."""
    for is_header, read in _TABLES:
        try:
            table = Table(path, text, is_header)
        except NoHeaderError as error:
            nearest = max(error.candidates, key=lambda names: len(set(COLUMNS) & set(names)))
        else:
            return read(table)
    missing = ", ".join(name for name in COLUMNS if name not in nearest)
    raise InputError(
        f"{path}: a table of scores needs a header with {', '.join(COLUMNS)}. Missing: {missing}. "
        'A table with a row for each game and a column for each agent needs a column named "game".'
    )
