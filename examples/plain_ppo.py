"""Trains PPO on Pong in a plain loop, with rlpipe's preprocessors. The lines that use `chain` are all that it takes.

Run it with `python examples/plain_ppo.py`.
"""

import gymnasium as gym
import torch
from torch import nn

from rlpipe import Chain

GAMMA = 0.99
GAE_LAMBDA = 0.95
CLIP = 0.1
EPOCHS = 4
MINIBATCH = 256


class Agent(nn.Module):
    def __init__(self, obs_shape, actions):
        super().__init__()
        layers = []
        if len(obs_shape) == 3:
            layers += [nn.Conv2d(obs_shape[0], 16, 8, stride=4), nn.ReLU(), nn.Conv2d(16, 32, 4, stride=2), nn.ReLU()]
        self.body = nn.Sequential(*layers, nn.Flatten(), nn.LazyLinear(256), nn.ReLU())
        self.policy = nn.Linear(256, actions)
        self.value = nn.Linear(256, 1)
        self(torch.zeros(1, *obs_shape))  # gives the lazy layer its size

    def forward(self, obs):
        """Maps preprocessed observations [B, ...] to the policy and the values [B]."""
        features = self.body(obs)
        return torch.distributions.Categorical(logits=self.policy(features)), self.value(features).squeeze(1)


def train(envs, stages, steps, rollout=128, warmup_steps=2048):
    """Trains in a vector environment that resets in either of Gymnasium's ways. Returns the agent and the chain."""
    chain = Chain(
        stages,
        envs.single_observation_space,
        envs.single_action_space,
        envs.num_envs,
        stack=envs.get_attr("stack_size")[0],
        gamma=GAMMA,
        steps=steps,
        autoreset=envs.metadata["autoreset_mode"],
    )
    agent = Agent(chain.obs_shape, int(envs.single_action_space.n))
    optimizer = torch.optim.Adam([*agent.parameters(), *chain.parameters()], lr=2.5e-4, eps=1e-5)

    chain.warm_up(play_at_random(envs, warmup_steps))

    obs = torch.tensor(envs.reset()[0])
    only_resets = torch.zeros(envs.num_envs, dtype=torch.bool)
    for step in range(0, steps, rollout * envs.num_envs):
        played, old, only_resets = collect(envs, chain, agent, obs, only_resets, rollout)
        obs = played["obs"][-1]

        reward = chain.rewards(**played)
        advantage = estimate_advantages(reward, old["value"], old["next_value"], played["terminated"], played["done"])
        rows = old | {"obs": played["obs"][:-1], "action": played["action"], "advantage": advantage}
        learn(chain, agent, optimizer, {name: value[old["valid"]] for name, value in rows.items()})
        metrics = chain.update(**played)

        report = {"reward per step": played["reward"].mean(), **metrics}
        print(f"step {step}:", ", ".join(f"{name} {value:.3g}" for name, value in report.items()))
    return agent, chain


def play_at_random(envs, steps):
    """Returns raw observations [B, ...]."""
    seen = [envs.reset()[0]]
    while len(seen) * envs.num_envs < steps:
        seen.append(envs.step(envs.action_space.sample())[0])
    return torch.cat([torch.tensor(obs) for obs in seen])


@torch.no_grad()
def collect(envs, chain, agent, obs, only_resets, length):
    """Plays `length` steps from `obs`. Returns the chain's keywords, the agent's outputs, and the next `only_resets`.

    Under next-step resets, the step after an episode's last only resets the environment, and PPO leaves it out.
    """
    resets_in_next_step = envs.metadata["autoreset_mode"] == gym.vector.AutoresetMode.NEXT_STEP
    observations = [obs]
    final_obs = []
    steps = []
    for _ in range(length):
        policy, value = agent(chain(observations[-1]))
        action = policy.sample()
        obs, reward, terminated, truncated, info = envs.step(action.numpy())
        done = torch.tensor(terminated | truncated)
        observations.append(torch.tensor(obs))
        step = {
            "action": action,
            "reward": torch.tensor(reward),
            "done": done,
            "terminated": torch.tensor(terminated),
            "value": value,
            "log_prob": policy.log_prob(action),
            "valid": ~only_resets,
        }
        steps.append(step)
        if resets_in_next_step:
            only_resets = done
        else:
            final_obs += [torch.tensor(info["final_obs"][lane]) for lane in range(envs.num_envs) if done[lane]]

    old = {name: torch.stack([step[name] for step in steps]) for name in steps[0]}
    played = {name: old.pop(name) for name in ("action", "reward", "done", "terminated")}
    played["obs"] = torch.stack(observations)
    _, last_value = agent(chain(observations[-1]))
    old["next_value"] = torch.cat([old["value"][1:], last_value[None]])
    if final_obs:
        played["final_obs"] = torch.stack(final_obs)
        old["next_value"][played["done"]] = agent(chain(played["final_obs"]))[1]
    return played, old, only_resets


def estimate_advantages(reward, value, next_value, terminated, done):
    """Computes GAE. All are [T, N]."""
    error = reward + GAMMA * next_value * ~terminated - value
    advantage = error.clone()
    for time in reversed(range(len(reward) - 1)):
        advantage[time] += GAMMA * GAE_LAMBDA * ~done[time] * advantage[time + 1]
    return advantage


def learn(chain, agent, optimizer, rows):
    """Takes PPO's epochs over `rows`, each [B, ...]. The observations stay raw until a minibatch needs them."""
    target = rows["value"] + rows["advantage"]
    advantage = (rows["advantage"] - rows["advantage"].mean()) / (rows["advantage"].std() + 1e-8)
    for _ in range(EPOCHS):
        for batch in torch.randperm(len(target)).split(MINIBATCH):
            policy, value = agent(chain(rows["obs"][batch], augment=True))
            ratio = (policy.log_prob(rows["action"][batch]) - rows["log_prob"][batch]).exp()
            gain = torch.minimum(ratio * advantage[batch], ratio.clamp(1 - CLIP, 1 + CLIP) * advantage[batch])
            loss = -gain + 0.5 * (value - target[batch]).square() - 0.01 * policy.entropy()
            optimizer.zero_grad()
            loss.mean().backward()
            nn.utils.clip_grad_norm_(optimizer.param_groups[0]["params"], 0.5)
            optimizer.step()


def make_pong():
    env = gym.wrappers.AtariPreprocessing(gym.make("ale_py:ALE/Pong-v5", frameskip=1))
    return gym.wrappers.FrameStackObservation(env, 4)


if __name__ == "__main__":
    train(gym.vector.SyncVectorEnv([make_pong] * 8), ["standardize_obs", "clip_reward"], steps=1_000_000)
