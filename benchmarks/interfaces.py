"""Times each feature through the command, the Python function, `Chain` and the adapter, with its peak memory.

Each case is a process of its own, so its time includes starting Python. Name some cases, or none for all.
`--against` takes a folder into which another release was installed with `pip install --no-deps --target`.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
from common import RLPIPE, ROOT, finish, machine, print_table

from rlpipe.scores.human import reference_scores

Command = list[str]

SCREEN = ["alien", "amidar", "assault", "asterix", "breakout", "gopher", "ms_pacman", "qbert"]
SQUASH = ["...", f"{ROOT}/experiments/squash.py:Squash"]

# A stage that costs about as much as sprint2's network.
COSTLY = """
import torch, rlpipe

class Costly(rlpipe.Preprocessor):
    def setup(self, context):
        self.register_buffer("kernel", torch.full((8, context.obs_shape[0], 5, 5), 0.01))

    def preprocess_obs(self, obs):
        return obs + 0.01 * torch.nn.functional.conv2d(obs, self.kernel, padding=2).tanh().mean(1, keepdim=True)
"""
CHAIN = """
import sys, gymnasium, torch, rlpipe
lanes = int(sys.argv[1])
frames = gymnasium.spaces.Box(0, 255, (4, 84, 84), "uint8")
chain = rlpipe.Chain(["standardize_obs", "scale_reward"], frames, gymnasium.spaces.Discrete(4), lanes, stack=4)
obs = torch.randint(256, (129, lanes, 4, 84, 84), dtype=torch.uint8)
zeros = torch.zeros(128, lanes, dtype=torch.int64)
played = dict(obs=obs, action=zeros, reward=zeros + 1, done=zeros)
chain.warm_up(obs[:16].flatten(0, 1))
for step in obs:
    chain(step)
chain.rewards(**played)
for minibatch in 4 * obs[:-1].flatten(0, 1).split(256):
    chain(minibatch, augment=True)
chain.update(**played)
"""
ADAPTER = """
from stable_baselines3.common.env_util import make_atari_env
from stable_baselines3.common.vec_env import VecFrameStack
from rlpipe.sb3 import PPO
envs = VecFrameStack(make_atari_env("ale_py:SeaquestNoFrameskip-v4", 8), 4)
PPO("CnnPolicy", envs, preprocessors=["scale_obs"], n_steps=128, batch_size=256, n_epochs=4).learn(2048)
"""


class Inputs:
    """Makes what the cases work on, in a scratch folder. Results are made by the older release, so both read them."""

    def __init__(self, scratch: Path, environment: dict[str, str]) -> None:
        self.scratch = scratch
        self._environment = environment
        (scratch / "costly.py").write_text(COSTLY)

    def run(self, *flags: str, **settings: object) -> Command:
        file = self.scratch / "experiment.yaml"
        file.write_text(json.dumps(settings))
        shutil.rmtree(self.scratch / "out", ignore_errors=True)
        return [*RLPIPE, "run", str(file), "--out", str(self.scratch / "out"), *flags]

    def study(self, games: int, seeds: int) -> str:
        """Returns a folder with two variants of sprint2, whose 300 episodes and 490 updates in each run are made up."""
        home = self.scratch / f"study-{games}-{seeds}" / "study"
        if not home.exists():
            rng = np.random.default_rng(0)
            for game, (random, human) in list(reference_scores().items())[:games]:
                for variant, gain in (("baseline", 1), ("idea", 1.1)):
                    for seed in range(1, seeds + 1):
                        curve = np.linspace(0, gain * rng.lognormal(0, 0.3), 300) * rng.lognormal(0, 0.2, 300)
                        self._clone(home, variant, game, seed, random + (human - random) * curve)
        shutil.rmtree(home / "report", ignore_errors=True)
        return str(home)

    def experiments(self, count: int) -> str:
        """Returns a folder of experiments with 50 runs each."""
        out = self.scratch / f"experiments-{count}"
        if not out.exists():
            for number in range(count):
                shutil.copytree(self.study(5, 5), out / f"study-{number}", copy_function=os.link)
        return str(out)

    def _clone(self, home: Path, variant: str, game: str, seed: int, scores: np.ndarray) -> None:
        model = self.scratch / "model"
        if not model.exists():
            command = self.run(extends="sprint2", name="study", env={"game": "pong"}, steps=1024)
            subprocess.run(command, env=self._environment, check=True, capture_output=True)
            shutil.move(self.scratch / "out/study/default/pong/seed-1", model)
            header, row = (model / "metrics.csv").read_text().splitlines()
            rows = (f"{1024 * update},{row.partition(',')[2]}\n" for update in range(1, 491))
            (model / "metrics.csv").write_text(f"{header}\n{''.join(rows)}")

        record = json.loads((model / "run.json").read_text())
        own = {"variant": variant, "seed": seed, "steps": 500_000}
        record |= own | {"game": game, "id": f"{variant}{game}{seed}", "checkpoint_step": 501_760}
        record |= {"budgets": [{"start": 0, "steps": 500_000}], "rows": {"episodes.csv": 300, "metrics.csv": 490}}
        record["settings"] |= own
        record["settings"]["env"]["game"] = game
        record["settings"]["learner"]["lr"] *= 2 if variant == "idea" else 1
        folder = home / variant / game / f"seed-{seed}"
        folder.mkdir(parents=True)
        (folder / "run.json").write_text(json.dumps(record, indent=2))
        rows = (f"{1666 * row},{score:.0f},900,0,{row % 16},{row}\n" for row, score in enumerate(scores, start=1))
        (folder / "episodes.csv").write_text("step,score,length,truncated,env,seconds\n" + "".join(rows))
        os.link(model / "metrics.csv", folder / "metrics.csv")


def python(program: str, *arguments: object) -> Command:
    return [sys.executable, "-c", program, *map(str, arguments)]


def function(call: str, path: str) -> Command:
    return python(f"import sys, rlpipe; rlpipe.{call}(sys.argv[1])", path)


def sprint2(inputs: Inputs, steps: int, *stages: str) -> Command:
    return inputs.run(extends="sprint2", env={"game": "qbert"}, steps=steps, threads=1, preprocessors=["...", *stages])


def standard(inputs: Inputs, steps: int, *stages: str) -> Command:
    return inputs.run(extends="standard", env={"game": "qbert"}, steps=steps, preprocessors=["...", *stages])


def screens(inputs: Inputs, games: list[str]) -> Command:
    return inputs.run(extends="sprint2", steps="100k", sweep={"env.game": games}, preprocessors=SQUASH)


def dry_run(inputs: Inputs, games: object, seeds: int) -> Command:
    variants = {"baseline": {}, "squash": {"preprocessors": SQUASH}}
    sweep = {"env.game": games, "seed": list(range(1, seeds + 1))}
    return inputs.run("--dry-run", extends="sprint2", sweep=sweep, variants=variants)


CASES: dict[str, Callable[[Inputs], Command]] = {
    "import torch": lambda inputs: python("import torch"),
    "run, 1 update": lambda inputs: sprint2(inputs, 1024),
    "run, sprint2 for 20k steps": lambda inputs: sprint2(inputs, 20_000),
    "run, the same with a costly stage": lambda inputs: sprint2(inputs, 20_000, "costly.py:Costly"),
    "run, standard for 8k steps": lambda inputs: standard(inputs, 8192),
    "run, standard for 2k steps": lambda inputs: standard(inputs, 2048),
    "run, the same with rnd": lambda inputs: standard(inputs, 2048, "rnd"),
    "run, the same with e3b": lambda inputs: standard(inputs, 2048, "e3b"),
    "run, 2 screens of Squash": lambda inputs: screens(inputs, ["breakout", "qbert"]),
    "run, 8 screens of Squash": lambda inputs: screens(inputs, SCREEN),
    "dry run, 4 runs": lambda inputs: dry_run(inputs, ["seaquest"], 2),
    "dry run, 228 runs": lambda inputs: dry_run(inputs, "atari57", 2),
    "dry run, 2,280 runs": lambda inputs: dry_run(inputs, "atari57", 20),
    "report, 20 runs": lambda inputs: [*RLPIPE, "report", inputs.study(2, 5)],
    "report, 570 runs": lambda inputs: [*RLPIPE, "report", inputs.study(57, 5)],
    "report, 5,700 runs": lambda inputs: [*RLPIPE, "report", inputs.study(57, 50)],
    "rlpipe.report, 570 runs": lambda inputs: function("report", inputs.study(57, 5)),
    "compare, 20 runs": lambda inputs: [*RLPIPE, "compare", inputs.study(2, 5)],
    "compare, 570 runs": lambda inputs: [*RLPIPE, "compare", inputs.study(57, 5)],
    "compare, 5,700 runs": lambda inputs: [*RLPIPE, "compare", inputs.study(57, 50)],
    "rlpipe.compare, 5,700 runs": lambda inputs: function("compare", inputs.study(57, 50)),
    "plot, 570 runs": lambda inputs: [*RLPIPE, "plot", inputs.study(57, 5), "-o", str(inputs.scratch / "plot.png")],
    "rlpipe.load_results, 5,700 runs": lambda inputs: function("load_results", inputs.study(57, 50)),
    "status, 100 experiments of 50 runs": lambda inputs: [*RLPIPE, "status", inputs.experiments(100)],
    "clean, the same": lambda inputs: [*RLPIPE, "clean", inputs.experiments(100), "--dry-run"],
    "plugins check": lambda inputs: [*RLPIPE, "plugins", "check", SQUASH[1]],
    "Chain, a rollout of 8 environments": lambda inputs: python(CHAIN, 8),
    "Chain, a rollout of 80 environments": lambda inputs: python(CHAIN, 80),
    "rlpipe.sb3, 2k steps": lambda inputs: python(ADAPTER),
}
NEW = ("Chain", "rlpipe.sb3", "clean")  # which earlier releases lack


def measure(command: Command, environment: dict[str, str], folder: Path) -> tuple[float, int]:
    """Returns the seconds, and the peak bytes of the largest process."""
    began = time.perf_counter()
    with tempfile.TemporaryFile() as printed:
        try:
            memory = finish(subprocess.Popen(command, env=environment, cwd=folder, stdout=printed, stderr=printed))
        except SystemExit:
            printed.seek(0)
            print(printed.read().decode()[-2000:], file=sys.stderr)
            raise
    return time.perf_counter() - began, memory


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", help="Parts of the cases' names.")
    parser.add_argument("--against", type=Path)
    parser.add_argument("--rounds", type=int, default=1, help="The fastest of this many counts.")
    parser.add_argument("--scratch", type=Path, help="A folder in which the inputs are kept for the next time.")
    options = parser.parse_args()
    sides = [dict(os.environ)]
    if options.against:
        sides.append(os.environ | {"PYTHONPATH": str(options.against.absolute())})

    print(f"{machine()}\n")
    print_table([["Case", "Seconds", "Peak MB", "Seconds before", "Peak MB before", "Times as fast"]])
    with tempfile.TemporaryDirectory() as temporary:
        scratch = (options.scratch or Path(temporary)).absolute()
        scratch.mkdir(exist_ok=True)
        inputs = Inputs(scratch, sides[-1])
        for name, make in CASES.items():
            if options.cases and not any(part in name for part in options.cases):
                continue
            timed = sides[:1] if name.startswith(NEW) else sides
            rounds = [[measure(make(inputs), side, scratch) for side in timed] for _ in range(options.rounds)]
            best = [min(results) for results in zip(*rounds, strict=True)]
            cells = [cell for seconds, memory in best for cell in (f"{seconds:.1f}", f"{memory / 1e6:,.0f}")]
            cells += [f"{best[1][0] / best[0][0]:.2f}"] if len(best) > 1 else [""] * 3
            print(f"| {' | '.join([name, *cells])} |", flush=True)


if __name__ == "__main__":
    main()
