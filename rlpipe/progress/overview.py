"""Sums up each experiment under a folder in one line. It reads no log, unless a verdict has to be computed."""

import hashlib
import json
import os
import warnings
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from rich.table import Table
from rich.text import Text

import rlpipe
from rlpipe.errors import InputError, RunError
from rlpipe.formatting import format_bytes
from rlpipe.rundir.experiment_folder import ExperimentFolder
from rlpipe.rundir.folder import TRASH, RunFolder

if TYPE_CHECKING:
    from rlpipe.verdict import Verdict

_MOST_JUDGED = 300  # runs whose logs one command reads for verdicts that their folders do not keep


class _RunFacts(NamedTuple):
    """Holds what a run's record and the sizes of its files tell. `place` is its path within its experiment."""

    place: str
    state: str
    started: str
    mark: tuple[object, ...]  # changes whenever its score may have


@dataclass
class Overview:
    """Holds one experiment's line. `size` is in bytes."""

    path: Path
    description: str = ""
    date: str = ""
    states: Counter[str] = field(default_factory=Counter)
    size: int = 0
    verdict: str = ""
    error: str | None = None

    @contextmanager
    def noting_damage(self) -> Iterator[None]:
        try:
            yield
        except InputError as error:
            self.error = str(error)

    def progress(self, in_detail: bool) -> str:
        others = [f"{count} {state}" for state, count in self.states.items() if state != "finished" and in_detail]
        return ", ".join([f"{self.states['finished']}/{self.states.total()} runs", *others])


def find_experiments(path: Path) -> list[Path]:
    """Returns the experiments' folders below `path`. A run that lies in none stands for itself."""
    homes: dict[Path, None] = {}
    seen = set()
    for folder, subfolders, files in os.walk(path, followlinks=True):
        here = Path(folder)
        real = os.path.realpath(folder)
        is_experiment = "experiment.json" in files or "run.json" in files or any(here.glob("*/*/seed-*/run.json"))
        if is_experiment and real not in seen:
            homes[here] = None
        subfolders[:] = [] if is_experiment or real in seen else sorted(set(subfolders) - {TRASH})
        seen.add(real)
    return list(homes)


def summarise(homes: Sequence[Path]) -> list[Overview]:
    """An experiment that is damaged gets its error, and hides no other."""
    overviews = []
    unjudged = []
    for home in homes:
        runs, size = _scan(home)
        overview = Overview(home, states=Counter(run.state for run in runs), size=size)
        overview.date = min((run.started[:10] for run in runs if run.started), default="")
        overviews.append(overview)
        with overview.noting_damage():
            record = ExperimentFolder(home).read_record()
            if record:
                overview.description = record.description
                overview.date = overview.date or record.began
            if record and record.judged_at == _digest(home, runs):
                overview.verdict = _in_one_line(record.verdicts)
            elif unreadable := overview.states["unreadable"]:
                overview.error = f"{unreadable} of its runs cannot be read. See: rlpipe status {home}"
            elif _has_something_to_judge(home, runs):
                unjudged.append(overview)

    is_quick = sum(overview.states.total() for overview in unjudged) <= _MOST_JUDGED
    for overview in unjudged:
        with overview.noting_damage():
            overview.verdict = _judge(overview.path) if is_quick else f"see rlpipe compare {overview.path}"
    return overviews


def overview_table(overviews: Sequence[Overview], root: Path) -> Table:
    table = Table(box=None, pad_edge=False)
    for heading in ("experiment", "date", "progress", "size", "verdict", "description"):
        table.add_column(heading, justify="right" if heading == "size" else "left", overflow="fold")
    for overview in overviews:
        name = str(overview.path.relative_to(root))
        verdict = Text("damaged", "red") if overview.error else Text(overview.verdict or "-")
        description = Text(" ".join(overview.description.split()))
        progress = overview.progress(in_detail=len(overviews) > 1)  # a lone experiment's runs are listed below
        table.add_row(Text(name), overview.date, progress, format_bytes(overview.size), verdict, description)
    return table


@contextmanager
def remember_verdicts(home: Path) -> Iterator[list["Verdict"]]:
    """Yields a list for the verdicts on an experiment's whole folder, and keeps them there for `rlpipe status`."""
    digest = _digest(home, _scan(home)[0])  # before the runs are read, since another command may be changing them
    verdicts: list[Verdict] = []
    yield verdicts
    folder = ExperimentFolder(home)
    if not folder.record.exists():
        return
    with suppress(InputError, RunError), RunFolder(home).locked():  # `status` can do without
        if record := folder.read_record():
            folder.write_record(record.model_copy(update={"verdicts": _in_words(verdicts), "judged_at": digest}))


def _scan(home: Path) -> tuple[list[_RunFacts], int]:
    """Returns an experiment's runs, and the bytes of all its files."""
    runs = []
    total = 0
    seen = set()
    pending = [(os.fspath(home), "")]
    while pending:
        folder, place = pending.pop()
        sizes = {}
        with suppress(OSError), os.scandir(folder) as entries:  # a study may be replacing its files
            for entry in entries:
                with suppress(OSError):
                    if not entry.is_dir():
                        sizes[entry.name] = entry.stat(follow_symlinks=False).st_size
                    elif not entry.is_symlink() or os.path.realpath(entry) not in seen:
                        seen.add(os.path.realpath(entry) if entry.is_symlink() else None)
                        pending.append((entry.path, f"{place}/{entry.name}"))
        total += sum(sizes.values())
        if "run.json" in sizes and ".replaced" not in sizes and "/." not in place:
            runs.append(_facts(folder, place, sizes))
    return sorted(runs), total


def _facts(folder: str, place: str, sizes: dict[str, int]) -> _RunFacts:
    """Reads only those fields of a record that every format has, which is many times faster than validating it."""
    try:
        with open(f"{folder}/run.json", "rb") as file:  # noqa: PTH123 - making a Path takes as long as reading
            record = json.loads(file.read())
        state = "finished" if record["state"] == "finished" else RunFolder(Path(folder)).state()
        mark = record.get("id"), record.get("steps"), sizes.get("episodes.csv"), sizes.get("eval.json")
        return _RunFacts(place, state, str(record.get("started") or ""), mark)
    except (OSError, ValueError, KeyError, TypeError):
        return _RunFacts(place, "unreadable", "", ())


def _digest(home: Path, runs: Sequence[_RunFacts]) -> str:
    plans = home / "compare.json"
    digest = hashlib.sha256(repr([rlpipe.__version__, runs]).encode())
    digest.update(plans.read_bytes() if plans.is_file() else b"")
    return digest.hexdigest()[:16]


def _has_something_to_judge(home: Path, runs: Sequence[_RunFacts]) -> bool:
    variants = {run.place.split("/")[1] for run in runs if run.place and run.state == "finished"}
    return len(variants) > 1 or (bool(variants) and (home / "compare.json").exists())


def _judge(home: Path) -> str:
    from rlpipe.comparison.study import Study  # these load SciPy, which takes longer than all the rest
    from rlpipe.comparison.verdicts import verdicts
    from rlpipe.sources.load import read_sources

    with warnings.catch_warnings(action="ignore"):
        return _in_one_line(_in_words(verdicts(Study(read_sources([home])))))


def _in_words(verdicts: Sequence["Verdict"]) -> dict[str, str]:
    return {verdict.variant: verdict.summary for verdict in verdicts}


def _in_one_line(verdicts: dict[str, str]) -> str:
    if len(verdicts) <= 3:
        return "; ".join(f"{variant}: {summary}" for variant, summary in verdicts.items())
    outcomes = Counter(summary.split()[0] for summary in verdicts.values())
    return ", ".join(f"{count} {outcome}" for outcome, count in outcomes.most_common())
