"""The time to a verdict, beside an earlier commit of rlpipe. It needs git and an idle machine."""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

from common import ROOT, machine, print_table, read_log

SPRINT = {"extends": "sprint", "env": {"game": "pong"}}

# Runs the command, and notes how long torch took to load, and the start and the length of each step of the emulator.
WATCHED = """
import atexit, json, runpy, time
began = time.perf_counter()
from rlpipe.system.machine import prepare_process
prepare_process()
before_torch = time.perf_counter()
import torch._dynamo
facts = {"torch": time.perf_counter() - before_torch, "steps": []}
from ale_py.vector_env import AtariVectorEnv

def recv(self, recv=AtariVectorEnv.recv):
    start = time.perf_counter()
    result = recv(self)
    facts["steps"].append([start - began, time.perf_counter() - start])
    return result

AtariVectorEnv.recv = recv
atexit.register(lambda: json.dump(facts, open("facts.json", "w")))
runpy.run_module("rlpipe", run_name="__main__")
"""
WARMUP_ROWS, LANES = 128, 16


def install(commit: str, folder: Path) -> Path:
    subprocess.run(["git", "clone", "--quiet", ROOT, folder / "source"], check=True)
    subprocess.run(["git", "checkout", "--quiet", commit], cwd=folder / "source", check=True)
    pip = [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", "--no-build-isolation"]
    subprocess.run([*pip, "--target", folder / "site", folder / "source"], check=True)
    return folder / "site"


def run(site: Path, folder: Path, settings: dict, watched: bool = False) -> float:
    """Returns the seconds that `rlpipe run` takes, with no flag."""
    (folder / "study.yaml").write_text(json.dumps(SPRINT | settings))
    command = [sys.executable, *(["-c", WATCHED] if watched else ["-m", "rlpipe"]), "run", "study.yaml"]
    began = time.perf_counter()
    subprocess.run(
        command, cwd=folder, env=os.environ | {"PYTHONPATH": str(site)}, stdout=subprocess.DEVNULL, check=True
    )
    return time.perf_counter() - began


def studies(site: Path, steps: int) -> dict[str, float]:
    with tempfile.TemporaryDirectory() as scratch:
        study = {"steps": steps, "sweep": {"seed": [1, 2, 3, 4]}}
        return {"A study of four runs, in seconds": run(site, Path(scratch), study)}


def one_run(site: Path) -> dict[str, float]:
    with tempfile.TemporaryDirectory() as scratch:
        run(site, folder := Path(scratch), {"steps": 1024}, watched=True)
        facts = json.loads((folder / "facts.json").read_text())
        first_step = facts["steps"][WARMUP_ROWS][0] - facts["torch"]
    with tempfile.TemporaryDirectory() as scratch:
        run(site, folder := Path(scratch), {"steps": 10_240, "threads": 1}, watched=True)
        steps = json.loads((folder / "facts.json").read_text())["steps"][WARMUP_ROWS:]
        collecting = sum(row["collect_seconds"] for row in read_log(folder, "metrics.csv"))
        acting = (collecting - sum(seconds for _, seconds in steps)) / (len(steps) * LANES)
    return {
        "To the first step, less importing torch, in seconds": first_step,
        "Collecting on one thread, less the emulator, in ms a step": 1e3 * acting,
    }


def second_idea(site: Path) -> dict[str, float]:
    """Returns how many steps the emulator takes for a baseline that another experiment has trained."""
    with tempfile.TemporaryDirectory() as scratch:
        for name in ("first", "second"):
            run(site, folder := Path(scratch), {"name": name, "steps": 2048}, watched=True)
        steps = json.loads((folder / "facts.json").read_text())["steps"]
    return {"Steps played for a baseline that another experiment has": len(steps) * LANES}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--against", default="9a85bf6", metavar="COMMIT")
    parser.add_argument("--steps", type=int, default=100_000)
    parser.add_argument("--rounds", type=int, default=1, help="of the study; the short measurements get five")
    options = parser.parse_args()
    work = [lambda site: studies(site, options.steps)] * options.rounds + [one_run] * 5 + [second_idea]
    found: dict[str, tuple[list[float], list[float]]] = {}
    with tempfile.TemporaryDirectory() as scratch:
        sites = [install(commit, Path(scratch, commit)) for commit in (options.against, "HEAD")]
        for turn, measure in enumerate(work):
            for side in (turn % 2, 1 - turn % 2):  # they take turns at going first
                for name, value in measure(sites[side]).items():
                    found.setdefault(name, ([], []))[side].append(value)
    print(f"{machine()}\n")
    table = [["Work", options.against, "HEAD"]]
    print_table(table + [[name, *(f"{median(each):.4g}" for each in sides)] for name, sides in found.items()])


if __name__ == "__main__":
    main()
