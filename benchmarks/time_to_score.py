"""Wall time, from the command's start, until experiments/pong.yaml first averages +18 over 20 games.

Run it on an idle machine. Stable-Baselines3's rate is measured before and after each seed.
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

TARGET, GAMES = 18, 20
ZOO_STEPS = 2.0e6  # at which the RL Zoo's published PPO run first meets the target


def measure(seed: int, out: Path) -> float:
    """Stops the run once it has scored. One that ends without that has taken for ever."""
    began, folder = time.monotonic(), out / f"pong/default/pong/seed-{seed}"
    shutil.rmtree(folder, ignore_errors=True)
    process, running = start(ROOT / "experiments/pong.yaml", "--out", out, seed=seed), True
    while running:
        time.sleep(1)
        running, games = process.poll() is None, read_log(folder, "episodes.csv")
        scores = [game["score"] for game in games]
        for end in range(GAMES, len(games) + 1):
            if fmean(scores[end - GAMES : end]) >= TARGET:
                seconds = time.monotonic() - began
                process.terminate()
                process.wait()
                print(
                    f"seed {seed}: +{TARGET} after {seconds:.0f} s and {games[end - 1]['step']:.0f} steps", flush=True
                )
                return seconds
    if process.returncode:
        sys.exit(f"seed {seed} exited with {process.returncode}")
    print(f"seed {seed}: ended at {fmean(scores[-GAMES:]):.2f} after {time.monotonic() - began:.0f} s", flush=True)
    return math.inf


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, nargs="+", default=[41, 42, 43, 44, 45])
    parser.add_argument("--out", type=Path, default=ROOT / "results/time_to_score")
    options = parser.parse_args()
    print(machine(), flush=True)
    peer, times = Contender("peer", "ppo", updates=2), []
    peer.start()
    peer.wait()
    peer.turn(counts=False)
    peer.turn(counts=True)
    for seed in options.seeds:
        times.append(measure(seed, options.out.absolute()))
        peer.turn(counts=True)
    peer.close()
    rate = peer.rate
    ours, theirs = median(times), ZOO_STEPS / rate
    print(f"At {rate:.0f} steps/s the peer needs {theirs:.0f} s.")
    print(f"Median: {ours:.0f} s, {theirs / ours:.1f} times sooner." if ours < math.inf else "The median never scored.")


if __name__ == "__main__":
    main()
