"""Wall time, from the command's start, until experiments/pong.yaml first averages +18 over 20 games.

Run it on an idle machine. Speeds drift, so each seed is compared with the peer just before and after it.
"""

import argparse
import math
import shutil
import sys
import time
from pathlib import Path
from statistics import fmean, median

from common import ROOT, machine, read_log, start
from race import Contender

from rlpipe.progress.status import read_status
from rlpipe.rundir.folder import RunFolder

TARGET, GAMES = 18, 20
ZOO_STEPS = 2.0e6  # at which the RL Zoo's published PPO run first meets the target


def measure(seed: int, out: Path) -> float:
    """Lets the run finish, so that its log is a whole one. One that never scores has taken for ever."""
    began, folder = time.monotonic(), out / f"pong/default/pong/seed-{seed}"
    shutil.rmtree(folder, ignore_errors=True)
    process, running = start(ROOT / "experiments/pong.yaml", "--out", out, seed=seed), True
    seconds = steps = math.inf
    while running and steps == math.inf:
        time.sleep(1)
        running, steps = process.poll() is None, steps_to_score(read_log(folder, "episodes.csv"))
    if steps < math.inf:
        seconds = time.monotonic() - began
    if process.wait():
        sys.exit(f"seed {seed} exited with {process.returncode}")
    whole, last = time.monotonic() - began, read_status(RunFolder(folder)).score
    scored = f"after {steps:.0f} steps and {seconds:.0f} s" if steps < math.inf else "never"
    print(f"seed {seed}: +{TARGET} {scored}; ended at {last:.2f} after {whole:.0f} s", flush=True)
    return seconds


def steps_to_score(games: list[dict[str, float]]) -> float:
    windows = (games[end - GAMES : end] for end in range(GAMES, len(games) + 1))
    return next((last[-1]["step"] for last in windows if fmean(game["score"] for game in last) >= TARGET), math.inf)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, nargs="+", default=range(71, 81))
    parser.add_argument("--out", type=Path, default=ROOT / "results/time_to_score")
    options = parser.parse_args()
    print(machine(), flush=True)
    peer, times, gains = Contender("peer", "ppo", updates=2), [], []
    peer.start()
    peer.wait()
    peer.turn(counts=False)
    peer.turn(counts=True)
    for seed in options.seeds:
        times.append(measure(seed, options.out.absolute()))
        peer.turn(counts=True)
        before, after = (1e3 / milliseconds for milliseconds in peer.total[-2:])
        print(f"  the peer made {before:.0f} steps/s before it and {after:.0f} after", flush=True)
        gains.append(ZOO_STEPS / fmean([before, after]) / times[-1])
    peer.close()
    medians = f"Medians: {median(times):.0f} s, and {median(gains):.1f} times sooner than the peer."
    print(medians if median(times) < math.inf else "The median never scored.")


if __name__ == "__main__":
    main()
