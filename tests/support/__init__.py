"""What the tests share."""

import csv
import sys
from contextlib import contextmanager
from pathlib import Path
from unittest import mock

import torch
from click.testing import CliRunner

import rlpipe
from rlpipe.cli.main import main
from rlpipe.config.experiment import read_experiment
from rlpipe.envs.make import make_envs
from rlpipe.session import train_run as session
from rlpipe.train.build import assemble
from rlpipe.train.loop import Trainer
from rlpipe.train.rollouts import as_played, store_bonuses

ROOT = Path(__file__).parents[2]
RLPIPE = [sys.executable, "-m", "rlpipe"]

TINY_PONG = {
    "env": {"game": "pong", "num_envs": 2, "size": 24, "max_frames": 160},
    "network": {"encoder": {"type": "small_cnn", "channels": [4, 4, 4], "hidden": 16}},
    "learner": {"rollout": 16, "minibatch": 16, "epochs": 2},
    "warmup_steps": 32,
    "steps": 128,
    "threads": 1,
    "device": "cpu",
}
TINY_CARTPOLE = {
    "env": {"id": "CartPole-v1", "num_envs": 4},
    "learner": {"rollout": 16, "minibatch": 32, "epochs": 2},
    "warmup_steps": 64,
    "steps": 256,
    "threads": 1,
    "device": "cpu",
}
TINY_Q = {"type": "recurrent_q", "capacity": 160, "min_fill": 32, "gradient_steps": 2, "minibatch": 16}
KINDS = [  # the built-ins of every special kind, for images
    "edges",
    "scale_obs",
    *["random_shift", "random_intensity", "cutout", "gaussian_noise"],
    {"type": "count_bonus", "buckets": 999},
    *({"type": name, "features": 4} for name in ("rnd", "e3b")),
    {"type": "re3", "features": 4, "memory": 50},
    {"type": "autoencoder", "features": 4},
    "scale_reward",
]


def toy(name, **kwargs):
    return {"id": f"support.envs:{name}-v0", "kwargs": kwargs}


# Random 20 x 24 frames, for tests that need images but not the emulator, which is slow to start.
TINY_FRAMES = TINY_PONG | {"env": toy("Spaces", observation="grey") | {"num_envs": 2, "stack": 2}}


def settings(base, **changes):
    """`base` with top-level keys replaced, or with `env__size=...` for a key inside one."""
    result = {key: dict(value) if isinstance(value, dict) else value for key, value in base.items()}
    for key, value in changes.items():
        section, _, inner = key.partition("__")
        result[section] = {**result.get(section, {}), inner: value} if inner else value
    return result


def context(shape, lanes=1, **fields):
    return rlpipe.Context(shape, lanes, gamma=0.5, key="state", **fields)


def learn(trainer, rollout, generator):
    """Does the part of an update that follows the rollout, and returns its metrics as they are on the device."""
    played = as_played(trainer.chain, rollout)
    measured = trainer.learn(rollout, played, generator)
    return {**measured.learner, **measured.inputs, **trainer.update_stages(played)}


def pay_bonuses(trainer, rollout):
    trainer.chain.rewards(**as_played(trainer.chain, rollout))
    store_bonuses(trainer.chain, rollout)


def assembled(values, device="cpu"):
    return assemble(read_experiment(values)[0].config, torch.device(device))


@contextmanager
def trainer_for(values, device="cpu", start=True):
    parts = assembled(values, device)
    env = parts.config.env
    groups = 1 + env.double_buffer
    envs = [make_envs(env, env.num_envs // groups, 1) for _ in range(groups)]
    try:
        trainer = Trainer(parts, envs)
        if start:
            trainer.start()
        yield trainer
    finally:
        for group in envs:
            group.close()


def cli(*arguments):
    return CliRunner().invoke(main, [str(argument) for argument in arguments], catch_exceptions=False)


def trains(values, **options):
    """Runs an experiment, and returns how many runs were trained for it."""
    with mock.patch.object(session, "train_run", wraps=session.train_run) as train_run:
        rlpipe.run(values, **options)
    return train_run.call_count


def rows(path):
    with path.open() as file:
        return list(csv.DictReader(file))


def outcome(folder):
    """All that a run leaves behind, but for its times, in a form that `==` compares bit for bit."""

    def plain(value):
        if isinstance(value, torch.Tensor):
            return str(value.dtype), value.shape, value.contiguous().numpy().tobytes()
        if isinstance(value, dict):
            return {key: plain(item) for key, item in value.items() if not str(key).endswith("seconds")}
        return [plain(item) for item in value] if isinstance(value, list | tuple) else value

    checkpoint = torch.load(folder / "checkpoint.pt", weights_only=True)
    del checkpoint["replay"]  # how the ring is cut into files depends on when it was saved
    del checkpoint["rows"]  # the logs themselves are compared
    return plain(checkpoint | {path.name: rows(path) for path in sorted(folder.glob("*.csv"))})
