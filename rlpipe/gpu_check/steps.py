"""Defines the steps, the cheapest first. Each takes the device, and returns what it found or raises.

As a program, this takes one step: `python -m rlpipe.gpu_check.steps NUMBER DEVICE`. It writes into the current folder.
"""

import io
import statistics
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from gymnasium import spaces

from rlpipe.buffer.upload import Uploader
from rlpipe.config.experiment import read_experiment
from rlpipe.config.layers import PRESET_FOLDER
from rlpipe.errors import RunError
from rlpipe.gpu_check.agreement import (
    LEARNERS,
    TOLERANCE,
    built_in_stages,
    compare_with_cpu,
    disagreement,
    require_graphs,
)
from rlpipe.preprocess.chain import Chain
from rlpipe.progress.output import Output
from rlpipe.rundir.folder import RunFolder
from rlpipe.session.train_run import open_trainer
from rlpipe.sources.stored import read_stored_runs
from rlpipe.studies.stored_check import why_not_reproduced
from rlpipe.system import machine
from rlpipe.system.devices import CPU, pick_device
from rlpipe.system.ranks import ALONE

_SECONDS_TIMED = 3


def upload(device: torch.device) -> str:
    """The pinned buffer must not be refilled while a busy GPU has yet to copy it."""

    def frames(value: int) -> dict[str, np.ndarray]:
        return {"frame": np.full((8, 84, 84), value, np.uint8)}

    uploader = Uploader(frames(0), device)
    received = []
    for value in range(5):
        if device.type == "cuda":
            torch.cuda._sleep(50_000_000)
        received.append(uploader(frames(value))["frame"].clone())
    if [frame.unique().tolist() for frame in received] != [[value] for value in range(5)]:
        raise RunError("a later upload has overwritten an earlier one")
    return ""


def chain_in_a_plain_loop(device: torch.device) -> str:
    def make(device: torch.device) -> Chain:
        stages = ["standardize_obs", "frame_difference", "scale_reward", "rnd"]
        frames = spaces.Box(0, 255, (4, 42, 42), np.uint8)
        return Chain(stages, frames, spaces.Discrete(4), 2, stack=4, device=device, seed=0)

    random = np.random.default_rng(0)
    obs = random.integers(256, size=(9, 2, 4, 42, 42), dtype=np.uint8)
    played = {"obs": obs, "action": np.zeros((8, 2), int), "reward": random.random((8, 2))}
    played["done"] = random.random((8, 2)) < 0.2

    def update(chain: Chain) -> dict[str, float]:
        reward = chain.rewards(**played)
        metrics = chain.update(**played) | {"reward": reward.mean(), "input": chain(obs[0]).abs().mean()}
        return {name: float(value) for name, value in metrics.items()}

    on_device = make(device)
    on_device.warm_up(obs.reshape(-1, 4, 42, 42))
    update(on_device)
    torch.save(on_device.state_dict(), file := io.BytesIO())
    file.seek(0)
    on_cpu = make(CPU)
    on_cpu.load_state_dict(torch.load(file, map_location="cpu"))
    difference = disagreement([update(on_cpu)], [update(on_device)])
    if not difference <= TOLERANCE:
        raise RunError(f"it differs from a copy on the CPU by {difference:.1e}")
    return f"it differs from a copy on the CPU by {difference:.1e}"


def repeats_and_resumes(device: torch.device) -> str:
    whole = _weights(_train("whole", device, steps=256))
    if _weights(_train("again", device, steps=256)) != whole:
        raise RunError("one seed gave other weights the second time")
    _train("resumed", device, steps=128)
    if _weights(_train("resumed", device, steps=256)) != whole:
        raise RunError("a resumed run ended with other weights than an unbroken one")
    _train("resumed", CPU, steps=384)
    return "the weights are equal bit for bit, and the run goes on on the CPU"


def shares_the_device(device: torch.device) -> str:
    together = _train("together", device, jobs=2, sweep={"seed": [1, 2]})
    if _weights(together) != _weights(_train("in turn", device, sweep={"seed": [1, 2]})):
        raise RunError("runs that trained side by side ended with other weights than in turn")
    return "two workers give the weights that one process gives"


def screen(device: torch.device) -> str:
    if difference := why_not_reproduced(read_stored_runs(PRESET_FOLDER / "screen.csv"), "breakout"):
        raise RunError(f"the stored baseline cannot be used here, since {difference}")
    return f"the stored baseline is valid here; {speed(device, extends='sprint2')}"


def speed(device: torch.device, **settings: Any) -> str:
    """Times updates of Breakout, after the first three. Those include compiling and recording the graphs."""
    env = {"game": "breakout"} | settings.pop("env", {})
    config = read_experiment(settings | {"env": env, "device": str(device), "warmup_steps": 256})[0].config
    cores = machine.usable_cores()
    with open_trainer(config, Output().muted(), cores, ALONE, machine.automatic_threads(cores)) as trainer:
        trainer.start()
        for _ in range(3):
            trainer.update()
        if config.compile:
            require_graphs(trainer)
        rates: list[float] = []
        end = time.perf_counter() + _SECONDS_TIMED
        while not rates or time.perf_counter() < end:
            began = time.perf_counter()
            update = trainer.update()
            rates.append((update.step - update.start) / (time.perf_counter() - began))
    return f"{statistics.median(rates):,.0f} steps/s"


def _train(out: str, device: torch.device, jobs: int = 1, **changes: Any) -> list[Path]:
    import rlpipe

    settings: dict[str, Any] = (
        dict(LEARNERS["sprint2"]) | {"device": str(device), "threads": 1, "warmup_steps": 32} | changes
    )
    settings["learner"] = {**settings["learner"], "lr": 1e-3, "anneal_steps": 384}
    return rlpipe.run(settings, out=out, jobs=jobs, quiet=True)


def _weights(folders: list[Path]) -> list[str]:
    records = [RunFolder(folder).read_record() for folder in folders]
    return [record.weights[record.checkpoint_step] for record in records]


def _compiled(*names: str) -> Callable[[torch.device], str]:
    return partial(compare_with_cpu, {name: {**LEARNERS[name], "compile": True} for name in names})


# These are the settings of experiments/gpu.yaml.
LARGE: dict[str, Any] = {
    "env": {"num_envs": 128, "double_buffer": True},
    "precision": "bf16",
    "compile": True,
    "deterministic": False,
    "learner": {"rollout": 32, "minibatch": 1024, "lr": 5e-4},
}

STEPS: dict[str, Callable[[torch.device], str]] = {
    "Uploading frames": upload,
    "Chain, in a plain loop": chain_in_a_plain_loop,
    "Both learners, and sprint2": partial(compare_with_cpu, LEARNERS),
    "Every built-in preprocessor": lambda device: compare_with_cpu(built_in_stages(), device),
    "Repeating a seed, and resuming": repeats_and_resumes,
    "Two runs on one device": shares_the_device,
    "screen": screen,
    "The speed of standard": speed,
    "Compiled PPO": _compiled("ppo", "sprint2"),
    "The speed of standard, compiled": partial(speed, compile=True),
    "The speed of standard, compiled and not deterministic": partial(speed, compile=True, deterministic=False),
    "Compiled memory and replay": _compiled("ppo with an LSTM", "recurrent_q with a GRU"),
    "The speed of 128 environments": partial(speed, **LARGE),
}


def main() -> None:
    machine.prepare_process()
    step = list(STEPS.values())[int(sys.argv[1])]
    try:
        print(step(pick_device(sys.argv[2])))
    except RunError as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main()
