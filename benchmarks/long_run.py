"""Trains `standard` on Breakout for 10M steps, notes its memory, and publishes the run as far as it has come.

The same command goes on from the run's checkpoint, which stays under --out.
"""

import argparse
import shutil
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import psutil
from common import PUBLISHED, RLPIPE, ROOT, read_log, start
from publish_study import publish

from rlpipe.tables import as_csv

NAME = "breakout_standard"
MEMORY = f"{NAME}_memory.csv"
SECONDS_BETWEEN_SAMPLES = 120


def note_memory(process: subprocess.Popen, began: int, out: Path) -> None:
    """Adds a row with the step that the process began at, the step that it has reached, and its resident memory."""
    step = last_step(out)
    megabytes = round(psutil.Process(process.pid).memory_info().rss / 1e6)
    rows = [(began, step, megabytes)]
    if not (out / MEMORY).exists():
        rows.insert(0, ("began_at", "step", "megabytes"))
    with (out / MEMORY).open("a", encoding="utf-8", newline="") as file:
        file.write(as_csv(rows))


def last_step(out: Path) -> int:
    updates = read_log(out / NAME, "metrics.csv")
    return int(updates[-1]["step"]) if updates else 0


def train(out: Path, minutes: float) -> None:
    """Returns when the run has ended, or has saved itself after `minutes`."""
    began = last_step(out)
    deadline = time.monotonic() + 60 * minutes
    process = start(f"experiments/{NAME}.yaml", "--out", out)
    while (left := deadline - time.monotonic()) > 0:
        with suppress(subprocess.TimeoutExpired):
            if process.wait(min(left, SECONDS_BETWEEN_SAMPLES)):
                sys.exit(f"The run exited with {process.returncode}.")
            return
        note_memory(process, began, out)
    process.terminate()
    process.wait()


def time_report(out: Path) -> None:
    steps = last_step(out)
    began = time.perf_counter()
    subprocess.run([*RLPIPE, "report", out / NAME, f"--steps={steps}"], check=True, stdout=subprocess.DEVNULL)
    print(f"A report on {steps:,} steps took {time.perf_counter() - began:.1f} s.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=float, default=float("inf"), help="Interrupt the run after this long.")
    parser.add_argument("--out", type=Path, default=ROOT / "results", help="Where the run's folder goes.")
    arguments = parser.parse_args()
    out = arguments.out.resolve()
    train(out, arguments.minutes)
    publish(out / NAME, PUBLISHED / NAME, may_be_unfinished=True)
    if (out / MEMORY).exists():
        shutil.copy(out / MEMORY, PUBLISHED)
    time_report(out)


if __name__ == "__main__":
    main()
