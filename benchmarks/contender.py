"""One contender of speed.py: `contender.py rlpipe SETTINGS_AS_JSON`, or `contender.py peer none|lstm`.

It trains on Pong one update at a time. After each it prints the seconds spent collecting, and waits for a line.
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


def train_rlpipe(settings: str) -> None:
    """A whole run, with its folder and logs."""
    from rlpipe.system.machine import prepare_process, usable_cores

    prepare_process()
    from rlpipe.config.sweep import read_experiment
    from rlpipe.experiment.api import train_run
    from rlpipe.experiment.plan import plan
    from rlpipe.experiment.progress import Output
    from rlpipe.store.log import read_tail
    from rlpipe.system.ranks import ALONE

    class Turns(Output):
        def progress(self, step: int, seconds: float, score: float | None) -> None:
            take_turn(read_tail(job.folder.metrics, 1)["collect_seconds"][0] if step else 0)

    unsaved = {"checkpoint": {"every_steps": "1e9"}}  # as the peer is; the clock also runs between turns
    with tempfile.TemporaryDirectory() as scratch:
        (job,) = plan(read_experiment(json.loads(settings) | unsaved), Path(scratch), False, 1, ALONE)
        job.prepare(commit=None)
        train_run(job.folder, Turns(quiet=True), usable_cores(), ALONE)


def train_peer(memory: str) -> None:
    """The standard recipe in Stable-Baselines3."""
    import ale_py  # noqa: F401 - registers the games
    from sb3_contrib import RecurrentPPO
    from stable_baselines3 import PPO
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
    if memory == "lstm":
        shared = {"lstm_hidden_size": 128, "shared_lstm": True, "enable_critic_lstm": False}
        model = RecurrentPPO("CnnLstmPolicy", envs, policy_kwargs=shared, **recipe)
    else:
        model = PPO("CnnPolicy", envs, **recipe)
    model.learn(10_000_000, callback=Turns())


if __name__ == "__main__":
    {"rlpipe": train_rlpipe, "peer": train_peer}[sys.argv[1]](sys.argv[2])
