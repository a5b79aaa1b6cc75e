"""Trains plain Stable-Baselines3 and `rlpipe.sb3` with an equivalent chain, and compares their speeds and scores.

The two take turns, one update each, so that whatever else the machine does slows both alike.
"""

import argparse
import time

import numpy as np
import stable_baselines3
import torch
from stable_baselines3.common.env_util import make_atari_env
from stable_baselines3.common.vec_env import VecFrameStack

import rlpipe.sb3

ENVS = 8
RECIPE = {
    "n_steps": 128,
    "batch_size": 256,
    "n_epochs": 4,
    "learning_rate": 2.5e-4,
    "clip_range": 0.1,
    "ent_coef": 0.01,
}


def make_models(game: str, seed: int) -> dict[str, stable_baselines3.PPO]:
    def make_envs(clip_reward: bool) -> VecFrameStack:
        envs = make_atari_env(f"ale_py:{game}NoFrameskip-v4", ENVS, seed, wrapper_kwargs={"clip_reward": clip_reward})
        return VecFrameStack(envs, 4)

    stages = ["scale_obs", "clip_reward"]
    return {
        "plain": stable_baselines3.PPO("CnnPolicy", make_envs(True), seed=seed, **RECIPE),
        "adapter": rlpipe.sb3.PPO("CnnPolicy", make_envs(False), preprocessors=stages, seed=seed, **RECIPE),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--game", default="Breakout")
    parser.add_argument("--steps", type=int, default=100_000)
    parser.add_argument("--seeds", type=int, nargs="+", default=[1])
    arguments = parser.parse_args()
    torch.set_num_threads(1)

    print("| Seed | Model | Steps for each second of CPU time | Mean of the last 100 episodes |\n|---|---|---|---|")
    for seed in arguments.seeds:
        models = make_models(arguments.game, seed)
        seconds = dict.fromkeys(models, 0.0)
        for _ in range(0, arguments.steps, ENVS * RECIPE["n_steps"]):
            for name, model in models.items():
                began = time.process_time()
                model.learn(1, reset_num_timesteps=False)
                seconds[name] += time.process_time() - began
        for name, model in models.items():
            score = np.mean([episode["r"] for episode in model.ep_info_buffer])
            print(f"| {seed} | {name} | {model.num_timesteps / seconds[name]:.0f} | {score:.1f} |", flush=True)


if __name__ == "__main__":
    main()
