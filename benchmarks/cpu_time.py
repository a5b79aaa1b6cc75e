"""The CPU time of a run of `sprint2`, beside `sprint` in an earlier commit. It needs git and an idle machine."""

import argparse
import resource
import tempfile
from pathlib import Path
from statistics import median

from common import machine, print_table
from study import install, run

THREADS = {"auto": "Default threads", 1: "One thread"}


def cpu_seconds_of_children() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def measure(site: Path, settings: dict) -> tuple[float, float]:
    """Returns the CPU seconds, over all threads, and the wall seconds of one run with its start-up."""
    with tempfile.TemporaryDirectory() as scratch:
        before = cpu_seconds_of_children()
        wall_seconds = run(site, Path(scratch), settings)
        return cpu_seconds_of_children() - before, wall_seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--against", default="9a85bf6", metavar="COMMIT")
    parser.add_argument("--steps", type=int, default=100_000)
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    presets = {options.against: "sprint", "HEAD": "sprint2"}
    timings: dict[tuple[str, str | int], list[tuple[float, float]]] = {
        (commit, threads): [] for threads in THREADS for commit in presets
    }
    with tempfile.TemporaryDirectory() as scratch:
        sites = {commit: install(commit, Path(scratch, commit)) for commit in presets}
        order = list(timings)
        for _ in range(options.rounds):
            for commit, threads in order:
                settings = {"extends": presets[commit], "steps": options.steps, "threads": threads}
                timings[commit, threads].append(measure(sites[commit], settings))
            order.reverse()  # so that a drift in the machine's speed favours neither
    print(f"{machine()}\n")
    table = [["Threads", "Preset", "CPU seconds of each run", "Their median", "Median wall seconds"]]
    for (commit, threads), runs in timings.items():
        cpu, wall = zip(*runs, strict=True)
        each = ", ".join(f"{seconds:.0f}" for seconds in cpu)
        table.append(
            [THREADS[threads], f"`{presets[commit]}` in {commit}", each, f"{median(cpu):.0f}", f"{median(wall):.0f}"]
        )
    print_table(table)


if __name__ == "__main__":
    main()
