"""Throughput beside Stable-Baselines3 and the bare parts, on whatever device both pick. It needs an idle machine."""

import argparse
import subprocess
import time
from statistics import median
from typing import NamedTuple

from common import RLPIPE, ROOT, machine, print_table
from race import Contender, ours, race, ratio

DQN = {"type": "recurrent_q", "gradient_steps": 32, "minibatch": 32, "target_period": 250, "capacity": 20_000}
DQN |= {"n_step": 1, "double": False, "dueling": False, "lr": 1e-4, "min_fill": 0}
DQN |= {"epsilon_start": 0.01, "epsilon_end": 0.01}
VECTORS = {"env": {"id": "CartPole-v1"}, "network": {"memory": {"type": "lstm", "size": 64}}}
HEADER = ["Run", "Steps/s", "Floor", "Share of the floor", "Collecting", "Peak MB", "Against", "Its steps/s", "Ratio"]


class Line(NamedTuple):
    name: str
    own: Contender
    rival_name: str
    rival: Contender
    floor: Contender | None = None

    def cells(self) -> list[str]:
        own, floor = self.own, ["", ""]
        if self.floor:
            floor = [
                f"{self.floor.rate:,.0f}",
                f"{median(b / a for a, b in zip(own.total, self.floor.total, strict=True)):.0%}",
            ]
        costs = [f"{median(own.collect) / median(own.total):.0%}", f"{own.memory / 1e6:,.0f}"]
        against = [self.rival_name, f"{self.rival.rate:,.0f}", ratio(own.total, self.rival.total)]
        return [self.name, f"{own.rate:,.0f}", *floor, *costs, *against]


def run(lines: list[Line], rounds: int, busy: bool = False) -> list[list[str]]:
    race((each for line in lines for each in (line.own, line.rival, line.floor) if each), rounds, busy)
    return [line.cells() for line in lines]


def beside_peers() -> list[Line]:
    standard, peer, fast = ours(), Contender("peer", "ppo"), ours(extends="fast")
    lstm, dqn = ours(network={"memory": "lstm"}, learner={"sequence": 128}), ours(128, learner=DQN)
    lines = [
        Line("`standard`", standard, "Stable-Baselines3", peer, standard.bare()),
        Line("With an LSTM", lstm, "sb3-contrib", Contender("peer", "lstm"), lstm.bare()),
        Line("`recurrent_q` as DQN", dqn, "Stable-Baselines3's DQN", Contender("peer", "dqn", rows=128), dqn.bare()),
        Line("`fast`, which does less work", fast, "Stable-Baselines3", peer, fast.bare()),
        Line("`sprint2`", ours(extends="sprint2"), "`fast`", fast),
        Line("With `standardize_obs`", ours(preprocessors=["standardize_obs", "clip_reward"]), "`standard`", standard),
        Line("Two runs at once, together", ours(copies=2), "`standard`", standard),
    ]
    if has_bf16():
        lines.append(Line("`precision: bf16`", ours(precision="bf16"), "Stable-Baselines3", peer))
    return lines


def beside_a_busy_process() -> list[Line]:
    recipes = {"`fast`": {"extends": "fast"}, "A small LSTM on vectors": VECTORS}
    return [
        Line(f"{name}, beside a busy process", ours(**values), "`threads: 1`", ours(**values, threads=1))
        for name, values in recipes.items()
    ]


def has_bf16() -> bool:
    import torch

    return torch.cuda.is_available() or torch.cpu._is_avx512_bf16_supported()


def answer_time(*arguments: str) -> float:
    times = []
    for _ in range(7):
        began = time.perf_counter()
        subprocess.run([*RLPIPE, *arguments], cwd=ROOT, capture_output=True)
        times.append(time.perf_counter() - began)
    return median(times)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=9)
    rounds = max(2, parser.parse_args().rounds)
    print(f"{machine()}, {rounds} rounds\n")
    print_table([HEADER, *run(beside_peers(), rounds), *run(beside_a_busy_process(), rounds, busy=True)])
    typo = answer_time("run", "experiments/pong.yaml", "--set", "learner.epoks=3")
    print(f"\n`rlpipe --help` takes {answer_time('--help'):.2f} s, and a misspelt key {typo:.2f} s.", flush=True)


if __name__ == "__main__":
    main()
