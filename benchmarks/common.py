"""What the benchmarks share."""

import csv
import os
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

from rlpipe.system.machine import processor_name, usable_cores

ROOT = Path(__file__).resolve().parents[1]
PUBLISHED = ROOT / "results/published"
RLPIPE = [sys.executable, "-m", "rlpipe"]


def machine() -> str:
    return f"{processor_name()}, {usable_cores()} cores"


def start(*arguments: object, **settings: object) -> subprocess.Popen:
    """`rlpipe run`, with `env__size=42` standing for `--set env.size=42`."""
    flags = [f"--set={key.replace('__', '.')}={value}" for key, value in settings.items()]
    return subprocess.Popen([*RLPIPE, "run", *map(str, arguments), *flags], stdout=subprocess.DEVNULL, cwd=ROOT)


def finish(process: subprocess.Popen) -> int:
    """Waits for a process that must succeed, and returns its peak memory in bytes."""
    _, status, usage = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode:
        sys.exit(f"{process.args} exited with {process.returncode}")
    return usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)


def read_log(folder: Path, name: str) -> list[dict[str, float]]:
    """The whole rows of the one log of this name below `folder`, or none if there is none yet."""
    lines = [line for path in folder.rglob(name) for line in path.read_text().split("\n")[:-1]]
    return [{key: float(value or "nan") for key, value in row.items()} for row in csv.DictReader(lines)]


def markdown_table(rows: Sequence[Sequence[object]]) -> str:
    header, *body = (f"| {' | '.join(map(str, row))} |" for row in rows)
    columns = len(rows[0])
    rule = "|" + "---|" * columns
    return "\n".join([header, rule, *body])


def print_table(rows: Sequence[Sequence[object]]) -> None:
    print(markdown_table(rows), flush=True)
