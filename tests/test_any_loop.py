"""A stage does the same in rlpipe's trainer, in the plain example, and in Stable-Baselines3."""

import runpy
import subprocess
import sys

import gymnasium
import pytest
import torch
from gymnasium.vector import AutoresetMode
from stable_baselines3.common.vec_env import DummyVecEnv
from torch import nn

import rlpipe
from rlpipe.sb3 import PPO
from support import ROOT, toy, trainer_for
from support.envs import Film

EXAMPLE = ROOT / "examples/plain_ppo.py"
ROLLOUTS = 3


class Surprise(rlpipe.Bonus):
    """Pays for the error of a model of the next frame, which it trains by its own loss."""

    def setup(self, context):
        self.weight = nn.Parameter(torch.full((), 0.5))

    def optimizer(self):
        return torch.optim.SGD(self.parameters(), lr=0.1)

    def loss(self, transitions):
        return (self.weight * transitions.obs - transitions.next_obs).square().mean((-3, -2, -1))

    def bonus(self, transitions):
        return self.loss(transitions) + 2 * transitions.first + 3 * transitions.last + 4 * transitions.nonterminal


class Last(rlpipe.Preprocessor):
    """Keeps the rewards that come out of the stages before it, for each lane."""

    def setup(self, context):
        self.rewards = [[] for _ in range(context.num_envs)]

    def update_rew(self, reward, nonterminal, valid):
        for lane, kept in enumerate(self.rewards):
            kept += reward[valid[:, lane], lane].tolist()


STAGES = ["standardize_obs", Surprise, "scale_reward", Last]


def in_the_trainer():
    experiment = {
        "env": toy("Film") | {"num_envs": 2, "stack": 1},
        "preprocessors": STAGES,
        "learner": {"rollout": 16, "minibatch": 16, "epochs": 1},
        "warmup_steps": 8,
    }
    with trainer_for(experiment) as trainer:
        for _ in range(ROLLOUTS):
            trainer.update()
    return trainer.chain


def in_the_example(mode, rollout):
    def make():
        return gymnasium.wrappers.FrameStackObservation(Film(), 1)

    envs = gymnasium.vector.SyncVectorEnv([make] * 2, autoreset_mode=mode)
    train = runpy.run_path(str(EXAMPLE))["train"]
    return train(envs, STAGES, steps=ROLLOUTS * rollout * 2, rollout=rollout, warmup_steps=8)[1]


def in_the_adapter():
    class ShortWarmup(PPO):
        warmup_steps = 8

    model = ShortWarmup(
        "CnnPolicy", DummyVecEnv([Film] * 2), preprocessors=STAGES, n_steps=14, batch_size=14, n_epochs=1
    )
    return model.learn(ROLLOUTS * 28).chain


def results(chain):
    standardize, surprise, scale, last = chain.plugins
    frames = torch.randint(256, (5, 1, 36, 36), generator=torch.Generator().manual_seed(0), dtype=torch.uint8)
    return {
        "outputs": chain.observe(chain.keys[0], frames),
        "rewards": torch.tensor(sorted(last.rewards)),
        "frames' statistics": standardize.state_dict(),
        "rewards' statistics": scale.moments.state_dict(),
        "weight": surprise.weight.detach(),
    }


@pytest.mark.parametrize(
    "elsewhere",
    [
        pytest.param(lambda: in_the_example(AutoresetMode.NEXT_STEP, 16), id="example, next step"),
        pytest.param(lambda: in_the_example(AutoresetMode.SAME_STEP, 14), id="example, same step"),
        pytest.param(in_the_adapter, id="adapter"),
    ],
)
def test_the_same_frames_and_rewards_give_the_trainers_outputs_and_statistics(elsewhere):
    expected = results(in_the_trainer())
    assert expected["rewards"].shape == (2, ROLLOUTS * 14)
    assert expected["weight"] != 0.5
    torch.testing.assert_close(results(elsewhere()), expected, rtol=1e-4, atol=1e-5)


def test_the_example_imports_only_gymnasium_torch_and_the_chain():
    imports = [line for line in EXAMPLE.read_text().splitlines() if line.startswith(("import ", "from "))]
    assert imports == ["import gymnasium as gym", "import torch", "from torch import nn", "from rlpipe import Chain"]


@pytest.mark.slow
def test_the_example_plays_pong():
    example = runpy.run_path(str(EXAMPLE))
    envs = gymnasium.vector.SyncVectorEnv([example["make_pong"]] * 2)
    _, chain = example["train"](envs, ["standardize_obs", "clip_reward"], steps=64, rollout=16, warmup_steps=16)
    assert chain.obs_shape == (4, 84, 84)
    assert chain.plugins[0].moments.count == 16 + 64


@pytest.mark.slow
def test_the_example_learns_cartpole():
    def make():
        return gymnasium.wrappers.FrameStackObservation(gymnasium.make("CartPole-v1"), 1)

    torch.manual_seed(0)
    envs = gymnasium.vector.SyncVectorEnv([make] * 8)
    envs.reset(seed=0)
    agent, chain = runpy.run_path(str(EXAMPLE))["train"](envs, ["standardize_obs", "scale_reward"], steps=40_000)
    obs, _ = envs.reset(seed=1)
    falls = 0
    for _ in range(200):
        obs, _, terminated, *_ = envs.step(agent(chain(obs))[0].mode.numpy())
        falls += terminated.sum()
    assert falls <= 12  # random play falls about 70 times


@pytest.mark.slow
def test_a_chain_loads_neither_the_trainer_nor_the_heavy_libraries():
    program = """
import sys, gymnasium, torch, rlpipe
frames = gymnasium.spaces.Box(0, 255, (4, 42, 42), "uint8")
stages = ["edges", "standardize_obs", "clip_reward", "rnd"]
chain = rlpipe.Chain(stages, frames, gymnasium.spaces.Discrete(2), 2, stack=4)
obs = chain.filter(torch.randint(256, (8, 4, 42, 42), dtype=torch.uint8))
chain.warm_up(obs)
zeros = torch.zeros(3, 2).long()
played = dict(obs=obs.unflatten(0, (4, 2)), action=zeros, reward=zeros, done=zeros)
chain.rewards(**played)
chain.update(**played)
print(*[name for name in ("rlpipe.train", "rlpipe.launch", "ale_py", "scipy", "matplotlib") if name in sys.modules])
"""
    assert subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True).stdout == "\n"
