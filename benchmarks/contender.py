"""One side of a race: `contender.py rlpipe SETTINGS [TRICK]`, `bare SETTINGS [EMULATOR]`, or `peer ppo|lstm|dqn`.

It trains one update at a time. After each it prints the seconds spent collecting, and waits for a line.
SETTINGS are JSON, and a TRICK of tricks.py is switched off.
"""

import json
import sys
import tempfile
import time
from pathlib import Path


def take_turn(collect_seconds: float) -> None:
    print(collect_seconds, flush=True)
    if not sys.stdin.readline():
        sys.exit()


def train_rlpipe(settings: str, without: str | None = None) -> None:
    """A whole run, with its folder and logs."""
    from tricks import TRICKS

    from rlpipe.system.machine import prepare_process, usable_cores

    if without:
        TRICKS[without].switch_off()
    else:
        prepare_process()
    from rlpipe.config.experiment import read_experiment
    from rlpipe.planning.planner import Planner
    from rlpipe.progress.output import Output
    from rlpipe.rundir.code import CodeReader
    from rlpipe.rundir.log import read_tail
    from rlpipe.session.train_run import train_run
    from rlpipe.system.ranks import ALONE

    class Turns(Output):
        def progress(self, step: int, seconds: float, score: float | None) -> None:
            take_turn(read_tail(job.folder.metrics, 1)["collect_seconds"][0] if step else 0)

    unsaved = {"checkpoint": {"every_steps": "1e9"}}  # as the peer is; the clock also runs between turns
    with tempfile.TemporaryDirectory() as scratch:
        (job,) = Planner(CodeReader(), 1, ALONE).plan(read_experiment(json.loads(settings) | unsaved), Path(scratch))
        job.prepare(commit=None)
        train_run(job.folder, Turns(quiet=True), usable_cores(), ALONE)


def work_bare(settings: str, only_emulator: str = "") -> None:
    """An update's emulation, acting and learning, each alone in a tight loop. What it prints is the emulation.

    The network reads ready floats and descends a trivial loss: there is no buffer, preprocessing or sampling.
    """
    from rlpipe.system.machine import prepare_process, usable_cores

    prepare_process()
    import torch

    from rlpipe.config.experiment import read_experiment
    from rlpipe.envs.make import make_envs
    from rlpipe.system.devices import kernel_settings, pick_device
    from rlpipe.train.build import assemble

    config = read_experiment(json.loads(settings))[0].config
    parts = assemble(config, device := pick_device(config.device))
    learner, options, lanes = parts.learner, parts.learner.options, config.env.num_envs
    emulator = make_envs(config.env, lanes, usable_cores())._ale
    emulator.reset(seed=1)
    actions = torch.randint(parts.spaces.actions.classes[0], (learner.rollout, lanes)).numpy()
    weights = list(learner.trunk.parameters())
    adam = torch.optim.Adam(weights, 1e-7, fused=True)
    replays = hasattr(options, "gradient_steps")
    steps = options.gradient_steps if replays else options.epochs * learner.rollout * lanes // options.minibatch

    def inputs(length: int, width: int) -> tuple:
        frames = torch.rand(length * width, *parts.chain.shapes["obs/pixels"], device=device)
        state, first = torch.zeros(width, learner.state_size), torch.zeros(length, width, dtype=torch.bool)
        return {"obs/pixels": frames.contiguous(memory_format=torch.channels_last)}, state.to(device), first.to(device)

    acting, learning = inputs(1, lanes), inputs(learner.sequence, options.minibatch // learner.sequence)
    emulating = 0.0
    with kernel_settings(config.precision, config.deterministic, device):
        while True:
            take_turn(emulating)
            began = time.perf_counter()
            for action in actions:
                emulator.step(action)
            emulating = time.perf_counter() - began
            if only_emulator:
                continue
            with torch.no_grad():
                for batch in [acting] * learner.rollout + [learning] * steps * replays:  # the latter for the targets
                    learner.trunk(*batch)[0][0, 0, 0].item()
            for _ in range(steps):
                adam.zero_grad()
                learner.trunk(*learning)[0].mean().backward()
                norm = torch.nn.utils.clip_grad_norm_(weights, 0.5)
                adam.step()
            norm.item()


def train_peer(kind: str) -> None:
    """The standard recipe, or speed.py's DQN, in Stable-Baselines3."""
    import ale_py  # noqa: F401 - registers the games
    from sb3_contrib import RecurrentPPO
    from stable_baselines3 import DQN, PPO
    from stable_baselines3.common.callbacks import BaseCallback
    from stable_baselines3.common.env_util import make_atari_env
    from stable_baselines3.common.vec_env import VecFrameStack

    class Turns(BaseCallback):
        collect_seconds = 0.0

        def _on_rollout_start(self) -> None:
            take_turn(self.collect_seconds)
            self.began = time.perf_counter()

        def _on_rollout_end(self) -> None:
            self.collect_seconds = time.perf_counter() - self.began

        def _on_step(self) -> bool:
            return True

    envs = VecFrameStack(make_atari_env("PongNoFrameskip-v4", n_envs=8, seed=1), 4)
    recipe = {"n_steps": 128, "n_epochs": 4, "batch_size": 256, "clip_range": 0.1, "clip_range_vf": 0.1}
    recipe |= {"ent_coef": 0.01, "learning_rate": lambda left: 2.5e-4 * left, "seed": 1}
    if kind == "dqn":
        recipe = {"train_freq": 16, "gradient_steps": 32, "batch_size": 32, "target_update_interval": 1000}
        recipe |= {"exploration_initial_eps": 0.01, "exploration_final_eps": 0.01, "learning_starts": 0}
        model = DQN("CnnPolicy", envs, buffer_size=20_000, seed=1, **recipe)
    elif kind == "lstm":
        shared = {"lstm_hidden_size": 128, "shared_lstm": True, "enable_critic_lstm": False}
        model = RecurrentPPO("CnnLstmPolicy", envs, policy_kwargs=shared, **recipe)
    else:
        model = PPO("CnnPolicy", envs, **recipe)
    model.learn(10_000_000, callback=Turns())


if __name__ == "__main__":
    {"rlpipe": train_rlpipe, "bare": work_bare, "peer": train_peer}[sys.argv[1]](*sys.argv[2:])
