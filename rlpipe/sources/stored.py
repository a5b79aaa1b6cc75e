"""Reads and writes a table of stored runs, which has every episode's step and score without the runs' folders.

The first line has the SHA-256 of all that follows. The second has, as JSON, the record that each variant's runs share.
A stored baseline also has there the checks that tell whether it can be repeated. Then comes CSV, with a row a run.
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
STUDY_TABLE = "runs.csv"  # stands in an experiment's folder for the folders of its runs

_SCALES = ("obs_std", "reward_scale")
_LONGEST_CELL = 10**8  # characters


@dataclass(frozen=True)
class StoredRuns:
    """Holds a table that has been read and found whole.

    Attributes:
        records: For each variant, that of one of its runs. `machines` lists those of all.
        checks: What `studies/stored_check.py` must reproduce. Only a stored baseline has them.
    """

    text: str
    records: list[RunRecord]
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


def is_stored_table(path: Path) -> bool:
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        return file.read(len(SIGNATURE)) == SIGNATURE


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
    records = {}
    for values in facts["records"]:
        require_known_format(path, values["format"])
        records[values["variant"]] = RunRecord.model_validate(migrate_record(values, path.parent))
    csv.field_size_limit(max(csv.field_size_limit(), _LONGEST_CELL))
    runs = [
        _run(row, records[row["variant"]], path, is_baseline=bool(facts["checks"]))
        for row in csv.DictReader(io.StringIO(table))
    ]
    return StoredRuns(text, list(records.values()), facts["checks"], runs)


def write_stored_runs(path: Path, records: Sequence[RunRecord], checks: dict[str, Any], runs: Sequence[Run]) -> None:
    """Writes all of each run's `eval_entries` and metrics, so thin those first."""
    facts = {"records": [record.model_dump(mode="json") for record in records], "checks": checks}
    rows = [_row(run) for run in runs]
    body = io.StringIO()
    body.write(f"# {json.dumps(facts)}\n")
    writer = csv.DictWriter(body, list(rows[0]), lineterminator="\n")
    writer.writeheader()
    writer.writerows(rows)
    write_atomically(path, f"{_signature(body.getvalue())}\n{body.getvalue()}")


def _signature(body: str) -> str:
    return SIGNATURE + hashlib.sha256(body.encode()).hexdigest()


def _row(run: Run) -> dict[str, object]:
    steps = run.episodes["step"]
    scores = run.episodes["score"]
    metrics = {name: column.tolist() for name, column in run.table("metrics").items()}
    return {
        "variant": run.variant,
        "game": run.game,
        "seed": run.seed,
        "final_score": f"{final_score(steps, scores, run.end):.2f}",
        "last_half": f"{final_score(steps, scores, run.end, share=LAST_HALF):.2f}",
        "end": int(run.end),
        **{name: f"{run.scales[name]:.3g}" if name in run.scales else "" for name in _SCALES},
        "steps_between_episodes": _spaced(np.diff(steps, prepend=0)),
        "scores": _spaced(scores),
        "evaluations": json.dumps(run.eval_entries) if run.eval_entries else "",
        "metrics": json.dumps(metrics) if metrics else "",
    }


def _spaced(numbers: np.ndarray) -> str:
    return " ".join(f"{number:.15g}" for number in numbers)


def _run(row: dict[str, str], shared: RunRecord, path: Path, is_baseline: bool) -> Run:
    game = row["game"]
    seed = int(row["seed"])
    end = int(row["end"])
    settings: dict[str, Any] = (shared.settings or {}) | {"seed": seed}
    if settings["env"]["game"]:
        settings["env"] = settings["env"] | {"game": game}
    episodes = {
        "step": np.array(row["steps_between_episodes"].split(), float).cumsum(),
        "score": np.array(row["scores"].split(), float),
    }
    metrics = {name: np.array(column, float) for name, column in json.loads(row["metrics"] or "{}").items()}
    return Run(
        *(shared.variant, game, seed, episodes, end, path, shared.name, shared.steps, shared.protocol),
        read_log=lambda name: metrics if name == "metrics" else {},
        frame_skip=shared.frame_skip or FRAME_SKIP,
        kind=TRAINING,
        record=shared.model_copy(update={"game": game, "seed": seed, "settings": settings, "checkpoint_step": end}),
        is_in_table=True,
        is_stored=is_baseline,
        scales={name: float(row[name]) for name in _SCALES if row[name]},
        eval_entries=json.loads(row["evaluations"] or "[]"),
    )
