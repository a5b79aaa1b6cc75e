"""Where an update of the standard recipe goes on the CPU. Run it on an idle machine.

A profiler's own allocations distort large copies, so each part is timed alone, in turn with whole updates, doing what
it does in one update. Alone it has warm caches; what that hides is in the remainder.
"""

import time
from statistics import median

from common import machine, print_table

from rlpipe.system.machine import prepare_process, usable_cores

ROUNDS, STEPS, LANES, MINIBATCHES, ROWS = 7, 128, 8, 16, 256


def main() -> None:
    prepare_process()
    import numpy as np
    import torch

    from rlpipe.config.sweep import read_experiment
    from rlpipe.envs.make import make_envs
    from rlpipe.system.devices import CPU
    from rlpipe.training.assemble import assemble
    from rlpipe.training.trainer import Trainer

    torch.set_num_threads(cores := usable_cores())
    config = read_experiment({"env": {"game": "pong"}})[0].config
    trainer = Trainer(assemble(config, CPU), [make_envs(config.env, LANES, cores)], warn=print)
    learner = trainer.learner
    trainer.start()
    trainer.update()

    envs, rng = make_envs(config.env, LANES, cores), np.random.default_rng(0)
    envs.reset(np.arange(LANES))
    encoder = learner.trunk.encoders[0].encoders[0]

    def read() -> torch.Tensor:
        rows = trainer.collector.buffer.rollout(STEPS).rows(torch.randperm(STEPS * LANES)[:ROWS], learner.chain.keys)
        return learner.chain.preprocess_obs(rows)["obs/pixels"]

    def backward(layers: torch.nn.Module, inputs: torch.Tensor) -> None:
        output = layers(inputs)
        torch.autograd.grad(output, [*layers.parameters(), *[inputs] * inputs.requires_grad], output.detach())

    frames, features = read(), torch.rand(ROWS, encoder.shape_so_far().numel(), requires_grad=True)
    parts = {
        "A whole update": (1, trainer.update),
        "Learning: convolutions": (MINIBATCHES, lambda: backward(encoder.layers, frames)),
        "Learning: the dense layer": (MINIBATCHES, lambda: backward(encoder.dense, features)),
        "Learning: reading and scaling frames": (MINIBATCHES, read),
        "Acting: the encoder": (STEPS, torch.no_grad()(lambda: encoder(frames[:LANES]))),
        "The emulator": (STEPS, lambda: envs.step(rng.integers(6, size=(LANES, 1)))),
    }
    seconds: dict[str, list[float]] = {name: [] for name in parts}
    for _ in range(ROUNDS):
        for name, (count, work) in parts.items():
            began = time.perf_counter()
            for _ in range(count):
                work()
            seconds[name].append(time.perf_counter() - began)
    whole = seconds.pop("A whole update")
    shares = {name: median(np.divide(own, whole)) for name, own in seconds.items()}
    shares["The remainder"] = 1 - sum(shares.values())
    print(f"{machine()}: an update takes {median(whole):.2f} s\n")
    print_table([["Part", "Share"], *([name, f"{share:.0%}"] for name, share in shares.items())])


if __name__ == "__main__":
    main()
