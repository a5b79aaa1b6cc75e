"""The CPU time of a run of `sprint2`, beside `sprint` in an earlier commit. It needs git and an idle machine."""

import argparse
import resource
import tempfile
from pathlib import Path
from statistics import median

from common import machine, print_table
from study import install, run

# The threads and the seeds of each case.
CASES = {
    "One run, with the default threads": ("auto", [1]),
    "One run, on one thread": (1, [1]),
    "A study of two runs, with no flag": ("auto", [1, 2]),
}


def cpu_seconds_of_children() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def measure(site: Path, settings: dict, seeds: list[int]) -> tuple[float, float]:
    """Returns the CPU seconds, over all threads and processes, and the wall seconds. Both are for each seed."""
    with tempfile.TemporaryDirectory() as scratch:
        before = cpu_seconds_of_children()
        wall_seconds = run(site, Path(scratch), settings | {"sweep": {"seed": seeds}})
        cpu_seconds = cpu_seconds_of_children() - before
    return cpu_seconds / len(seeds), wall_seconds / len(seeds)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--against", default="9a85bf6", metavar="COMMIT")
    parser.add_argument("--steps", type=int, default=100_000)
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    presets = {options.against: "sprint", "HEAD": "sprint2"}
    timings: dict[tuple[str, str], list[tuple[float, float]]] = {
        (commit, case): [] for case in CASES for commit in presets
    }
    with tempfile.TemporaryDirectory() as scratch:
        sites = {commit: install(commit, Path(scratch, commit)) for commit in presets}
        order = list(timings)
        for _ in range(options.rounds):
            for commit, case in order:
                threads, seeds = CASES[case]
                settings = {"extends": presets[commit], "steps": options.steps, "threads": threads}
                timings[commit, case].append(measure(sites[commit], settings, seeds))
            order.reverse()  # so that a drift in the machine's speed favours neither
    print(f"{machine()}\n")
    table = [["Case", "Preset", "CPU seconds a run, in each round", "Their median", "Median wall seconds a run"]]
    for (commit, case), runs in timings.items():
        cpu, wall = zip(*runs, strict=True)
        each = ", ".join(f"{seconds:.0f}" for seconds in cpu)
        table.append([case, f"`{presets[commit]}` in {commit}", each, f"{median(cpu):.0f}", f"{median(wall):.0f}"])
    print_table(table)


if __name__ == "__main__":
    main()
