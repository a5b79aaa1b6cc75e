"""How memory and time grow: the replay ring, a long run, and a large report. Name some of them, or none for all."""

import itertools
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

import numpy as np
import psutil
from common import RLPIPE, finish, machine, read_log, start


def replay() -> None:
    import torch

    import rlpipe

    fields = {"obs": rlpipe.Field((1, 84, 84), torch.uint8, stack=4), "action": rlpipe.Field((), torch.int64)}
    fields |= dict.fromkeys(["first", "nonterminal", "valid", "terminated", "truncated"], rlpipe.Field((), torch.bool))
    fields |= {"reward": rlpipe.Field(), "state": rlpipe.Field((256,), every=16)}
    row = {key: torch.ones(100, *field.shape, dtype=field.dtype) for key, field in fields.items()}
    row["first"].zero_()
    generator = torch.Generator().manual_seed(0)
    for steps in (100_000, 1_000_000):
        before = psutil.Process().memory_info().rss
        buffer = rlpipe.Buffer(fields, steps // 100, lanes=100)
        sampler = rlpipe.SequenceReplay(buffer, length=16, burn_in=4, n=3, alpha=0.6)
        for _ in range(buffer.capacity + 50):
            buffer.add(row)
        times = []
        for _ in range(100):
            began = time.perf_counter()
            sampler.update_priorities(sampler.sample(16, generator), torch.rand(16, generator=generator))
            times.append(time.perf_counter() - began)
        grown = psutil.Process().memory_info().rss - before
        print(f"replay of {steps:,} steps: {grown / 1e9:.2f} GB resident; {1e3 * median(times):.2f} ms for a batch")
        del buffer, sampler


def long_run() -> None:
    """Ten times the 100k steps of experiments/cartpole.yaml, with memory, replay and frequent checkpoints."""
    learner = {"type": "recurrent_q", "capacity": "50k", "gradient_steps": 1, "rollout": 32}
    settings = {"env": {"id": "CartPole-v1", "num_envs": 32}, "network": {"memory": "gru"}, "learner": learner}
    settings |= {
        "preprocessors": ["standardize_obs"],
        "steps": "1M",
        "threads": 1,
        "checkpoint": {"every_steps": "20k"},
    }
    with tempfile.TemporaryDirectory() as scratch:
        (file := Path(scratch, "long.yaml")).write_text(json.dumps(settings))
        process, resident = start(file, "--out", scratch), {}
        while process.poll() is None:
            if log := read_log(Path(scratch), "metrics.csv"):
                resident.setdefault(int(log[-1]["step"] // 100_000), psutil.Process(process.pid).memory_info().rss)
            time.sleep(1)
    print("MB resident after each 100k steps:", *(f"{resident[tenth] / 1e6:.0f}" for tenth in range(1, 10)))


def report() -> None:
    from rlpipe.scores.human import reference_scores

    rng, steps = np.random.default_rng(0), np.arange(1, 10_001) * 1000
    with tempfile.TemporaryDirectory() as scratch:
        for game, (random, human) in reference_scores().items():
            scores = random + (human - random) * np.linspace(0, rng.lognormal(), len(steps))
            for variant, seed in itertools.product("abc", range(5)):
                (folder := Path(scratch, variant, game, f"seed-{seed}")).mkdir(parents=True)
                record = {"format": 1, "state": "finished", "game": game, "steps": 10**7, "protocol": "classic"}
                (folder / "run.json").write_text(json.dumps(record))
                noisy = (scores * rng.lognormal(0, 0.2) * rng.lognormal(0, 0.2, len(steps))).round().tolist()
                lines = (
                    f"{step},{score},1000,0,3,{step / 512}\n" for step, score in zip(steps.tolist(), noisy, strict=True)
                )
                (folder / "episodes.csv").write_text("step,score,length,truncated,env,seconds\n" + "".join(lines))
        began = time.perf_counter()
        finish(subprocess.Popen([*RLPIPE, "report", scratch, "--baseline", "a"], stdout=subprocess.DEVNULL))
    print(f"report on 855 runs of 10,000 episodes: {time.perf_counter() - began:.1f} s")


if __name__ == "__main__":
    print(machine())
    for name in sys.argv[1:] or ["replay", "long_run", "report"]:
        {"replay": replay, "long_run": long_run, "report": report}[name]()
