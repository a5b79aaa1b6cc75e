"""Reads our own run folders."""

import functools
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np

from rlpipe.config.games import FRAME_SKIP, find_game, game_of_id
from rlpipe.errors import InputError, warn
from rlpipe.formatting import folder_name
from rlpipe.rundir.experiment_folder import ExperimentFolder
from rlpipe.rundir.folder import RunFolder
from rlpipe.rundir.log import Columns, read_log
from rlpipe.rundir.record import RunRecord
from rlpipe.rundir.snapshot import read_settings
from rlpipe.sources.run import EVALUATION, TRAINING, Run
from rlpipe.system.aside import done_aside

_NO_EPISODES = {"step": np.empty(0), "score": np.empty(0)}
_WORTH_A_SECOND_PROCESS = 200  # runs


def read_runs(folders: Sequence[RunFolder]) -> list[Run]:
    if len(folders) < _WORTH_A_SECOND_PROCESS:
        return [read_run(folder) for folder in folders]
    middle = len(folders) // 2
    with done_aside(lambda: [read_run(folder) for folder in folders[middle:]]) as second_half:
        return [read_run(folder) for folder in folders[:middle]] + second_half()


def read_run(folder: RunFolder, log: Path | None = None) -> Run:
    """Reads a run's folder. Its episodes are those of `log`, which by default is episodes.csv."""
    record, log = folder.read_record(), log or folder.episodes
    variant, game, seed = identify(folder, record)
    episodes, budget = _NO_EPISODES | read_log(log), record.steps
    if record.state == "finished":
        end = max(budget or 0, record.checkpoint_step, *episodes["step"][-1:])
    else:
        end = max([0, *read_log(folder.metrics).get("step", ())[-1:], *episodes["step"][-1:]])
    losses = tuple(lost_rows(log, episodes, record))
    run = Run(
        *(variant, game, seed, episodes, end, folder.path, experiment_of(folder, record), budget, record.protocol),
        read_log=functools.partial(_read_checked, folder, record),
        frame_skip=record.frame_skip or FRAME_SKIP,
        warnings=losses,
        complete=not losses,
        kind=EVALUATION if log.stem.startswith(folder.evaluations.stem) else TRAINING,
        record=record,
    )
    return _as_game(run, folder) if game_of_id(game) else run


def lost_rows(log: Path, columns: Columns, record: RunRecord) -> Iterator[str]:
    """Compares a log with what the run's last checkpoint counted."""
    step, written = record.checkpoint_step, (record.rows or {}).get(log.name)
    found = int((np.asarray(columns.get("step", ())) <= step).sum())
    if step and not log.exists() and (written or log.stem != "evaluations"):
        yield f"{log} is missing."
    elif written is not None and found != written:
        yield f"{log} has {found:,} rows up to step {step:,}, but the run wrote {written:,}. Restore it from a backup."


def experiment_of(folder: RunFolder, record: RunRecord) -> str:
    """Returns the name of a run's experiment. If that one's folder has been renamed, its new name counts."""
    parents = folder.path.absolute().parents
    is_in_experiment = len(parents) > 2 and ExperimentFolder(parents[2]).record.exists()
    return parents[2].name if is_in_experiment else record.name


def identify(folder: RunFolder, record: RunRecord) -> tuple[str, str, int]:
    """Returns a run's variant, game and seed.

    Its place in a results tree wins, so that renaming a folder renames a curve.
    """
    path, game = folder.path.absolute(), record.game
    seed, recorded = RunFolder(path).seed, path.parent.name == folder_name(game)
    if seed is not None and (recorded or find_game(path.parent.name) == path.parent.name):
        return path.parent.parent.name, game if recorded else path.parent.name, seed
    return record.variant, game, record.seed


def _read_checked(folder: RunFolder, record: RunRecord, name: str) -> Columns:
    columns = read_log(log := getattr(folder, name))
    for loss in lost_rows(log, columns, record):
        warn(loss)
    return columns


def _as_game(run: Run, folder: RunFolder) -> Run:
    """Returns a run whose game was named under `env.id` as a run of that game."""
    run = replace(run, game=game_of_id(run.game) or run.game)
    with suppress(InputError):
        env = read_settings(folder).env
        return replace(run, frame_skip=env.frames_per_step or FRAME_SKIP, protocol=env.protocol_label)
    return run
