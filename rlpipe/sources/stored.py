"""Reads and writes a table of stored runs: many seeds of one recipe, with every episode's step and score.

The first line has the SHA-256 of all that follows. The second has, as JSON, the record that the runs share and the
checks that tell whether they can be repeated. Then comes CSV, with a row for each run.
"""

import csv
import hashlib
import io
import json
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from rlpipe.config.games import FRAME_SKIP
from rlpipe.errors import InputError
from rlpipe.rundir.files import write_atomically
from rlpipe.rundir.migrate import migrate_record
from rlpipe.rundir.record import RunRecord, require_known_format
from rlpipe.scores.final_score import LAST_HALF, final_score
from rlpipe.sources.run import TRAINING, Run

SIGNATURE = "# rlpipe's stored runs, sha256 "

_SCALES = ("obs_std", "reward_scale")
_COLUMNS = ("game", "seed", "last_half", "end", *_SCALES, "steps_between_episodes", "scores")


@dataclass(frozen=True)
class StoredRuns:
    """Holds a table that has been read and found whole.

    Attributes:
        record: That of one of its runs. `machines` lists those of all.
        checks: What `studies/stored_check.py` must reproduce.
    """

    text: str
    record: RunRecord
    checks: dict[str, Any]
    runs: list[Run]

    @property
    def name_of_copy(self) -> str:
        """Returns the name that it has in an experiment's folder."""
        return f"stored-{self.text.removeprefix(SIGNATURE)[:8]}.csv"

    def as_variant(self, variant: str, experiment: str, games: Sequence[str]) -> list[Run]:
        """Returns its runs on some games, as those of a variant in an experiment."""
        return [
            replace(
                run, variant=variant, experiment=experiment, record=run.record.model_copy(update={"variant": variant})
            )
            for run in self.runs
            if run.game in games and run.record
        ]


def read_stored_runs(path: Path) -> StoredRuns:
    try:
        text = path.read_text(encoding="utf-8-sig", errors="replace")
    except OSError as error:
        raise InputError(f"{path} cannot be read ({error.strerror}).") from None
    signature, _, body = text.partition("\n")
    if signature != _signature(body):
        raise InputError(f"{path} is damaged: it does not have the checksum in its first line.")
    header, _, table = body.partition("\n")
    facts = json.loads(header.removeprefix("# "))
    require_known_format(path, facts["record"]["format"])
    record = RunRecord.model_validate(migrate_record(facts["record"], path.parent))
    return StoredRuns(
        text, record, facts["checks"], [_run(row, record, path) for row in csv.DictReader(io.StringIO(table))]
    )


def write_stored_runs(path: Path, record: RunRecord, checks: dict[str, Any], runs: Sequence[Run]) -> None:
    body = io.StringIO()
    body.write(f"# {json.dumps({'record': record.model_dump(mode='json'), 'checks': checks})}\n")
    csv.writer(body, lineterminator="\n").writerows([_COLUMNS, *map(_row, runs)])
    write_atomically(path, f"{_signature(body.getvalue())}\n{body.getvalue()}")


def _signature(body: str) -> str:
    return SIGNATURE + hashlib.sha256(body.encode()).hexdigest()


def _row(run: Run) -> list[object]:
    steps, scores = run.episodes["step"], run.episodes["score"]
    score = final_score(steps, scores, run.end, share=LAST_HALF)
    scales = [f"{run.scales[name]:.3g}" if name in run.scales else "" for name in _SCALES]
    episodes = [" ".join(f"{number:.15g}" for number in column) for column in (np.diff(steps, prepend=0), scores)]
    return [run.game, run.seed, f"{score:.2f}", int(run.end), *scales, *episodes]


def _run(row: dict[str, str], shared: RunRecord, path: Path) -> Run:
    game = row["game"]
    seed = int(row["seed"])
    settings = shared.settings or {}
    settings = settings | {"seed": seed, "env": settings["env"] | {"game": game}}
    episodes = {
        "step": np.array(row["steps_between_episodes"].split(), float).cumsum(),
        "score": np.array(row["scores"].split(), float),
    }
    return Run(
        *(shared.variant, game, seed, episodes, float(row["end"]), path, shared.name, shared.steps, shared.protocol),
        frame_skip=shared.frame_skip or FRAME_SKIP,
        kind=TRAINING,
        record=shared.model_copy(update={"game": game, "seed": seed, "settings": settings}),
        is_stored=True,
        scales={name: float(row[name]) for name in _SCALES if row[name]},
    )
