"""Proves the GPU path: its tests, the CPU's numbers, then its speed. Without a GPU it takes the same steps on the CPU.

Each step is a process of its own, so that a failure, a crash or the deadline costs no other step's result.
"""

import argparse
import os
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

from common import ROOT, machine, print_table

from rlpipe.system.machine import usable_cores

ROUNDS = 3
RACES = ("sprint2", "standard", "gpu.yaml")
CHECKS_SHARE = 0.45  # of the time; the rest is kept for the races


class Outcome(NamedTuple):
    step: str
    passed: bool
    output: str

    @property
    def summary(self) -> str:
        return self.output.strip().rpartition("\n")[2].replace("|", "/")


def attempt(step: str, arguments: list[str], deadline: float) -> Outcome:
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True, "start_new_session": True}
    with subprocess.Popen([sys.executable, *arguments], cwd=ROOT, **options) as process:
        try:
            output, errors = process.communicate(timeout=max(0, deadline - time.monotonic()))
        except (subprocess.TimeoutExpired, KeyboardInterrupt) as error:
            os.killpg(process.pid, signal.SIGKILL)
            if isinstance(error, KeyboardInterrupt):
                raise
            return Outcome(step, False, "out of time")
    if process.returncode:
        print(f"{step} failed:\n{output[-3000:]}{errors[-3000:]}", file=sys.stderr, flush=True)
    return Outcome(step, not process.returncode, output + errors * bool(process.returncode))


def checks() -> dict[str, list[str]]:
    from agreement import BUILT_INS, CASES

    compiled = [name for name in CASES if CASES[name].get("compile")]
    groups = {f"The {len(BUILT_INS)} built-in preprocessors": list(BUILT_INS)}
    groups["Both learners, and sprint2"] = [name for name in CASES if name not in (*BUILT_INS, *compiled)]
    groups |= {name: [name] for name in compiled}
    tests = {"The tests marked gpu": ["-m", "pytest", "-q", "-m", "gpu", "tests/learners/test_device.py"]}
    return tests | {name: ["benchmarks/agreement.py", *cases] for name, cases in groups.items()}


def race(name: str) -> None:
    """Prints rows of speed.py's table."""
    from race import Contender, ours
    from speed import Line, has_bf16, run

    if name == "standard":
        peer, eager, fastest = Contender("peer", "ppo"), ours(), ours(compile=True, precision="tf32")
        lines = [
            Line("`standard`", eager, "Stable-Baselines3", peer, eager.bare()),
            Line("With `compile` and `tf32`", fastest, "Stable-Baselines3", peer),
        ]
    elif name == "sprint2":
        eager = ours(extends="sprint2")
        lines = [
            Line("`sprint2`", eager, "The emulator alone", eager.emulator()),
            Line("`sprint2` with `compile`", ours(extends="sprint2", compile=True), "`sprint2`", eager),
        ]
    else:
        large = ours(4096, extends=str(ROOT / "experiments/gpu.yaml"), precision="bf16" if has_bf16() else "float32")
        lines = [Line("gpu.yaml", large, "The emulator alone", large.emulator())]
    print("\n".join("\t".join(cells) for cells in run(lines, ROUNDS)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=float, default=9.5, help="after which whatever is left counts as failed")
    parser.add_argument("--race", choices=RACES, help="only this")
    options, began = parser.parse_args(), time.monotonic()
    if options.race:
        return race(options.race)
    import torch
    from speed import HEADER

    def due(share: float) -> float:
        return began + 60 * options.minutes * share

    with ThreadPoolExecutor(usable_cores()) as pool:
        outcomes = list(pool.map(lambda check: attempt(*check, due(CHECKS_SHARE)), checks().items()))
    shares = {name: CHECKS_SHARE + (1 - CHECKS_SHARE) * (place + 1) / len(RACES) for place, name in enumerate(RACES)}
    races = [attempt(f"The race of {name}", [__file__, "--race", name], due(share)) for name, share in shares.items()]

    device = torch.cuda.get_device_name() if torch.cuda.is_available() else "No GPU"
    print(f"{device}; {machine()}; torch {torch.__version__}; {(time.monotonic() - began) / 60:.1f} minutes\n")
    outcomes += [each for each in races if not each.passed]
    print_table(
        [
            ["Check", "Result", ""],
            *([each.step, "passed" if each.passed else "FAILED", each.summary] for each in outcomes),
        ]
    )
    print()
    print_table([HEADER, *(row.split("\t") for each in races if each.passed for row in each.output.splitlines())])
    sys.exit(not all(each.passed for each in outcomes))


if __name__ == "__main__":
    main()
