"""What the special kinds of preprocessor cost on the standard recipe: `speed`, `memory`, or both."""

import json
import sys
import tempfile
import time
from contextlib import ExitStack, closing
from pathlib import Path
from statistics import quantiles

from common import finish, machine, print_table, start

from rlpipe.system.machine import prepare_process, usable_cores

ROUNDS = 7
BONUSES = ("count_bonus", "rnd", "e3b", "re3")
CONTENDERS = {
    "Without": {},
    "`random_shift`, `direct`": {"preprocessors": [..., "random_shift"], "learner": {"augmentation": "direct"}},
    "`random_shift`, `drac`": {"preprocessors": [..., "random_shift"]},
    **{f"`{name}`": {"preprocessors": [..., name]} for name in BONUSES},
    "`edges`": {"preprocessors": ["edges", ...]},
}


def speed() -> None:
    """The contenders take turns, an update at a time, since a shared machine's speed drifts."""
    prepare_process()
    import torch

    from rlpipe.config.experiment import read_experiment
    from rlpipe.envs.make import make_envs
    from rlpipe.system.devices import CPU
    from rlpipe.train.build import assemble
    from rlpipe.train.loop import Trainer

    torch.set_num_threads(cores := usable_cores())
    trainers, seconds = {}, {name: [] for name in CONTENDERS}
    with ExitStack() as stack:
        for name, settings in CONTENDERS.items():
            config = read_experiment({"env": {"game": "pong"}} | settings)[0].config
            envs = stack.enter_context(closing(make_envs(config.env, config.env.num_envs, cores)))
            trainers[name] = Trainer(assemble(config, CPU), [envs])
            trainers[name].start()
            trainers[name].update()
        for _ in range(ROUNDS):
            for name, trainer in trainers.items():
                began = time.perf_counter()
                trainer.update()
                seconds[name].append(time.perf_counter() - began)
    plain, rows = seconds.pop("Without"), [["Stage", "Time of an update"]]
    for name, own in seconds.items():
        low, middle, high = quantiles(with_it / without for with_it, without in zip(own, plain, strict=True))
        rows.append([name, f"{middle:.2f} ({low:.2f} to {high:.2f})"])
    print(f"Without a stage, an update takes {quantiles(plain)[1]:.2f} s\n")
    print_table(rows)


def memory() -> None:
    """The peak of a process that does one update."""
    rows = [["Stage", "MB at a rollout of 128", "MB at 1,280"]]
    for name in ("Without", *BONUSES):
        rows.append([name])
        for rollout in (128, 1280):
            with tempfile.TemporaryDirectory() as scratch:
                settings = {"env": {"game": "pong"}, "preprocessors": ["...", name] if name in BONUSES else ["..."]}
                (file := Path(scratch, "run.yaml")).write_text(json.dumps(settings))
                peak = finish(start(file, "--out", scratch, steps=8 * rollout, learner__rollout=rollout))
            rows[-1].append(f"{peak / 1e6:.0f}")
    print_table(rows)


if __name__ == "__main__":
    print(machine())
    for part in sys.argv[1:] or ["memory", "speed"]:  # a child's peak would count what its parent had loaded
        {"speed": speed, "memory": memory}[part]()
