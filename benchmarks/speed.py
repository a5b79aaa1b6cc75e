"""Throughput beside Stable-Baselines3, on whatever device both pick. Run it on an idle machine: `make benchmark`.

Each contender is a process of its own. They take turns, an update at a time, so that a machine whose speed drifts
treats them alike. The first turn is a warm-up. A ratio is the median over rounds of that round's ratio.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import fmean, median, quantiles

from common import RLPIPE, ROOT, finish, machine, print_table


class Contender:
    """With several `copies` at once, times are for the steps of all of them. A turn is `updates` of `rows` steps."""

    def __init__(self, *arguments: str, rows: int = 1024, updates: int = 1, copies: int = 1) -> None:
        command = [sys.executable, ROOT / "benchmarks/contender.py", *arguments]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0}
        self.processes = [subprocess.Popen(command, **pipes) for _ in range(copies)]
        self.updates, self.steps = updates, rows * updates * copies
        self.total: list[float] = []  # milliseconds for each step, in each round
        self.collect: list[float] = []

    def turn(self) -> None:
        began, collect = time.perf_counter(), 0.0
        for _ in range(self.updates):
            for process in self.processes:
                process.stdin.write(b"\n")
            collect += self.wait()
        self.total.append(1e3 * (time.perf_counter() - began) / self.steps)
        self.collect.append(1e3 * collect / self.steps)

    def wait(self) -> float:
        return fmean(float(process.stdout.readline() or sys.exit("a contender died")) for process in self.processes)

    def close(self) -> int:
        """Returns the peak memory in bytes."""
        for process in self.processes:
            process.stdin.close()
        return sum(map(finish, self.processes))


def ours(rows: int = 1024, updates: int = 1, copies: int = 1, **settings: object) -> Contender:
    settings = {"env": {"game": "pong"}, "steps": "10M", "warmup_steps": 160} | settings
    return Contender("rlpipe", json.dumps(settings), rows=rows, updates=updates, copies=copies)


def race(contenders: dict[str, Contender], rounds: int, comparisons: list[tuple[str, str]]) -> None:
    for contender in contenders.values():
        contender.wait()
    for _ in range(1 + rounds):
        for contender in contenders.values():
            contender.turn()
    table = [["", "steps/s", "collect, ms/step", "learn, ms/step", "peak memory, MB"]]
    for name, each in contenders.items():
        total, collect, memory = median(each.total[1:]), median(each.collect[1:]), each.close() / 1e6
        table.append([name, f"{1e3 / total:.0f}", f"{collect:.2f}", f"{total - collect:.2f}", f"{memory:.0f}"])
    print_table(table)
    for name, other in comparisons:
        ratios = [b / a for a, b in zip(contenders[name].total[1:], contenders[other].total[1:], strict=True)]
        low, middle, high = quantiles(ratios, method="inclusive")
        print(f"{name}: {middle:.2f} x the rate of {other} (quartiles of {rounds} rounds: {low:.2f}, {high:.2f})")
    print(flush=True)


def limit() -> tuple[float, float, float]:
    """The best float32 matrix rate in GFLOP/s, the recipe's MFLOP for each step, and the emulator's ms for each."""
    import numpy as np
    import torch
    from torch.utils.flop_counter import FlopCounterMode

    from rlpipe.config.environment import EnvConfig
    from rlpipe.envs.make import make_envs
    from rlpipe.networks.encoders import NatureCNN
    from rlpipe.system.kernels import Dense
    from rlpipe.system.machine import usable_cores

    envs, rng = make_envs(EnvConfig(game="pong"), 8, usable_cores()), np.random.default_rng(0)
    envs.reset(np.arange(8))
    began = time.perf_counter()
    for _ in range(500):
        envs.step(rng.integers(6, size=(8, 1)))
    emulator = 1e3 * (time.perf_counter() - began) / 4000

    device, times = "cuda" if torch.cuda.is_available() else "cpu", []
    matrix = torch.rand(side := 8192 if device == "cuda" else 2048, side, device=device)
    for product in [matrix.matmul, Dense(side, side).requires_grad_(False).to(device)] * 10:  # MKL's and oneDNN's
        began = time.perf_counter()
        product(matrix)[0, 0].item()
        times.append(time.perf_counter() - began)
    network, frames = NatureCNN((4, 84, 84)), torch.zeros(1, 4, 84, 84)
    with FlopCounterMode(display=False) as counter:
        network(frames)  # acting
        for _ in range(4):
            network(frames).sum().backward()
    return 2 * side**3 / min(times) / 1e9, counter.get_total_flops() / 1e6, emulator


def start_up(*arguments: str) -> float:
    with tempfile.TemporaryDirectory() as scratch:
        Path(scratch, "typo.yaml").write_text("extends: fast\nenv: {game: pong}\nlearner: {epoks: 3}\n")
        times = []
        for _ in range(7):
            began = time.perf_counter()
            subprocess.run([*RLPIPE, *arguments], cwd=scratch, capture_output=True)
            times.append(time.perf_counter() - began)
    return median(times)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=9)
    rounds = max(2, parser.parse_args().rounds)
    print(f"{machine()}\n")

    standard = {
        "rlpipe, standardize_obs": ours(preprocessors=["standardize_obs", "clip_reward"]),
        "rlpipe": ours(),
        "Stable-Baselines3": Contender("peer", "none"),
        "rlpipe, two runs at once": ours(copies=2),
        "rlpipe, LSTM": ours(network={"memory": "lstm"}, learner={"sequence": 128}),
        "sb3-contrib, LSTM": Contender("peer", "lstm"),
        "fast": ours(extends="fast", updates=2),
    }
    peers = [("rlpipe", "Stable-Baselines3"), ("rlpipe, LSTM", "sb3-contrib, LSTM"), ("fast", "Stable-Baselines3")]
    race(standard, rounds, [*peers, ("rlpipe, standardize_obs", "rlpipe"), ("rlpipe, two runs at once", "rlpipe")])

    rate, work, emulator = limit()
    least = work / rate + emulator
    print(f"Limit: {work:.0f} MFLOP at {rate:.0f} GFLOP/s + {emulator:.2f} ms of emulation: {1e3 / least:.0f} steps/s.")
    print(f"rlpipe reaches {least / median(standard['rlpipe'].total[1:]):.0%} of it.\n")

    # These turns are ten times the work, so there are fewer, and on the smaller network.
    scaled = {
        "10 x the environments": ours(10_240, extends="fast", env={"game": "pong", "num_envs": 160}),
        "fast": ours(extends="fast", updates=10),
        "10 x the rollout": ours(10_240, extends="fast", learner={"rollout": 640}),
    }
    race(scaled, max(2, rounds // 3), [(name, "fast") for name in scaled if name != "fast"])
    print(f"--help takes {start_up('--help'):.2f} s, and a misspelt key {start_up('run', 'typo.yaml'):.2f} s.")


if __name__ == "__main__":
    main()
