"""Throughput beside Stable-Baselines3 and the bare parts, on whatever device both pick. It needs an idle machine."""

import argparse
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median
from typing import NamedTuple

from common import RLPIPE, machine, print_table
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
        Line("With `standardize_obs`", ours(preprocessors=["standardize_obs", "clip_reward"]), "`standard`", standard),
        Line("Two runs at once, together", ours(copies=2), "`standard`", standard),
    ]
    return [*lines, *[Line("`precision: bf16`", ours(precision="bf16"), "Stable-Baselines3", peer)] * has_bf16()]


def beside_a_busy_process() -> list[Line]:
    recipes = {"`fast`": {"extends": "fast"}, "A small LSTM on vectors": VECTORS}
    return [
        Line(f"{name}, beside a busy process", ours(**values), "`threads: 1`", ours(**values, threads=1))
        for name, values in recipes.items()
    ]


def has_bf16() -> bool:
    import torch

    return torch.cuda.is_available() or torch.cpu._is_avx512_bf16_supported()


def start_up() -> str:
    """Medians of three, in seconds."""
    roms = "import ale_py.vector_env as e, time; t = time.time(); e = e.AtariVectorEnv('pong', 16); e.reset(seed=1)"
    parts = {
        "`rlpipe --help`": [*RLPIPE, "--help"],
        "a misspelt key": [*RLPIPE, "run", "fast.yaml", "--set", "learner.epoks=3"],
        "importing torch and its optimisers": [sys.executable, "-c", "import torch._dynamo; print('ready')"],
        "loading 16 ROMs and seeding them twice": [sys.executable, "-c", f"{roms}; e.reset(seed=2); print('ready')"],
        "from the command to the first step of `fast`": [*RLPIPE, "run", "fast.yaml", "--overwrite"],
    }
    with tempfile.TemporaryDirectory() as scratch:
        Path(scratch, "fast.yaml").write_text("extends: fast\nenv: {game: pong}\n")
        times = {
            name: median(_until_ready(command, Path(scratch)) for _ in range(3)) for name, command in parts.items()
        }
    return "; ".join(f"{name}: {seconds:.2f} s" for name, seconds in times.items())


def _until_ready(command: list[str], folder: Path) -> float:
    """Until it ends, says so, or opens the log of a run, which is the last thing before the first step."""
    for log in folder.rglob("metrics.csv"):
        log.unlink()
    began, said = time.perf_counter(), folder / "output"
    with said.open("w") as output, subprocess.Popen(command, cwd=folder, stdout=output, stderr=output) as process:
        while process.poll() is None and said.read_text() != "ready\n" and not any(folder.rglob("metrics.csv")):
            time.sleep(0.02)
        process.kill()
        return time.perf_counter() - began


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=9)
    rounds = max(2, parser.parse_args().rounds)
    print(f"{machine()}, {rounds} rounds\n")
    print_table([HEADER, *run(beside_peers(), rounds), *run(beside_a_busy_process(), rounds, busy=True)])
    print(f"\n{start_up()}")


if __name__ == "__main__":
    main()
