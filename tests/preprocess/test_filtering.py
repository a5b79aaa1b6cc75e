"""Filters that read another observation, or that remember."""

from contextlib import closing

import numpy as np
import pytest
import torch

import rlpipe
from rlpipe.agent.acting import FrameStacks
from rlpipe.agent.play import evaluating
from rlpipe.envs.make import make_envs
from support import ROOT, TINY_CARTPOLE, TINY_FRAMES, TINY_Q, assembled, cli, outcome, rows, settings, toy, trainer_for
from support.ideas import DIAL

DIMMED, ECHOING, FADING = (f"support.ideas:{name}" for name in ("Dimmed", "Echoing", "Fading"))
ALL_THREE = settings(TINY_FRAMES, env=DIAL, preprocessors=[DIMMED, ECHOING, "scale_obs", FADING], steps=192)


def test_a_filter_gets_the_other_observation_of_the_same_step():
    with trainer_for(settings(ALL_THREE, preprocessors=[DIMMED])) as trainer:
        stored = trainer.update().rollout.read(["obs/pixels", "obs/dial"])
    brightest = stored["obs/pixels"][:, :, -1].amax((2, 3))
    assert (brightest <= stored["obs/dial"][..., 0]).all() and (
        brightest == stored["obs/dial"][..., 0]
    ).float().mean() > 0.9


@pytest.mark.parametrize("double_buffer", [False, True])
def test_a_filters_state_never_crosses_from_one_environment_or_episode_to_another(double_buffer):
    env = toy("Scripted", lengths=[2, 3, 5, 7]) | {"num_envs": 6, "double_buffer": double_buffer}
    with trainer_for(settings(TINY_CARTPOLE, env=env, preprocessors=["support.ideas:Counting"])) as trainer:
        for _ in range(2):
            count, total = trainer.update().rollout.read(["obs/state"])["obs/state"].unbind(2)
            assert torch.equal(total, count * (count - 1) / 2)  # the environment shows 0, 1, 2...
            assert len(count.amax(0).unique()) > 1 and count.min() == 1


@pytest.mark.slow
@pytest.mark.parametrize(("stages", "low", "high"), [([], 0.35, 0.65), (["support.ideas:KeepsCue"], 0.9, 1)])
def test_a_cue_from_four_steps_ago_is_recalled_with_a_filter_and_not_without(stages, low, high):
    learner = {"rollout": 32, "minibatch": 128, "lr": 0.01}
    env = toy("Recall", delay=4) | {"num_envs": 16}
    (folder,) = rlpipe.run(settings(TINY_CARTPOLE, env=env, preprocessors=stages, learner=learner, steps=10_240))
    assert low < np.mean([float(row["score"]) for row in rows(folder / "episodes.csv")[-200:]]) <= high
    assert low < np.mean([episode.score for episode in rlpipe.load_agent(folder).evaluate(200)]) <= high


@pytest.mark.parametrize(
    "changes", [{}, {"env__double_buffer": True, "network__memory": "lstm"}, {"learner": TINY_Q | {"rollout": 16}}]
)
def test_a_run_with_reading_memory_and_the_clock_resumes_bit_for_bit(changes):
    values = settings(ALL_THREE, **changes)
    values = settings(values, learner__anneal_steps=192, evaluation={"every_steps": 64, "episodes": 2})
    (whole,) = rlpipe.run(values, out="whole")
    rlpipe.run(settings(values, steps=64))
    (resumed,) = rlpipe.run(values)
    assert outcome(resumed) == outcome(whole)
    assert all(float(row.get("ratio_error", 0)) < 1e-4 for row in rows(whole / "metrics.csv"))


@pytest.mark.parametrize(
    ("stages", "memory", "kind"),
    [
        ([DIMMED], "none", ".pt2"),
        ([DIMMED, ECHOING, "scale_obs", FADING], "lstm", ".pt2"),
        pytest.param([DIMMED, ECHOING, "scale_obs", FADING], "gru", ".onnx", marks=pytest.mark.slow),
    ],
)
def test_act_and_an_export_see_what_evaluation_sees(stages, memory, kind):
    (folder,) = rlpipe.run(settings(ALL_THREE, preprocessors=stages, network__memory=memory))
    agent = rlpipe.load_agent(folder)
    stacking, state, seen = FrameStacks(agent.learner, agent.acting.keys), None, []
    agent.learner.trunk.register_forward_hook(lambda _, __, output: seen.append(output[0]))
    with evaluating(agent.parts, 3, seed=0) as (collector, generator):
        for _ in range(20):
            now = {key: torch.tensor(value.copy()) for key, value in collector._groups[0].tracker.now.items()}
            obs = {key.removeprefix("obs/"): value for key, value in stacking.add(now).items()}
            actions, state = agent.act(obs, state, first=now["first"], greedy=True)
            played = collector.collect(generator, greedy=True).read(["action"])["action"]
            assert torch.allclose(seen[-1], seen[-2], atol=1e-6) and played.flatten().tolist() == actions.tolist()
    with pytest.raises(ValueError, match="dial"):
        agent.act(obs["pixels"])
    result = cli("export", folder, "-o", f"agent{kind}")
    assert result.exit_code == 0 and "dial uint8 [N, 2]" in result.stdout and "next_state" in result.stdout


class WantsRam(rlpipe.Preprocessor):
    def preprocess_obs(self, obs, ram):
        return obs


class HopesForRam(rlpipe.Preprocessor):
    reads = ("ram",)

    def preprocess_obs(self, obs, ram=None):
        return obs


class ForgotReads(rlpipe.FrameFilter):
    def filter(self, frames, ram):
        return frames


class ReadsRam(ForgotReads):
    reads = "ram"


class WantsState(rlpipe.FrameFilter):
    def filter(self, frames, state):
        return frames, state


class KeepsFrames(rlpipe.FrameFilter):
    def filter(self, frames):
        self.total = getattr(self, "total", 0) + frames.float().mean()
        return frames + self.total


class KeepsObs(rlpipe.Preprocessor):
    def preprocess_obs(self, obs):
        self.calls = getattr(self, "calls", 0) + 1
        return obs / self.calls


class KeepsRewards(rlpipe.Preprocessor):
    def preprocess_rew(self, reward):
        self.owed = getattr(self, "owed", 0) + reward.sum()
        return reward + self.owed


class NoInitialState(rlpipe.RecurrentFilter):
    def filter(self, frames, state):
        return frames, state


class ReturnsNoState(rlpipe.RecurrentFilter):
    def initial_state(self):
        return torch.zeros(1)

    def filter(self, frames, state):
        return frames


class GrowsItsState(ReturnsNoState):
    def filter(self, frames, state):
        return frames, frames


class MixesEnvironments(ReturnsNoState):
    def filter(self, frames, state):
        return frames, state + frames.float().mean()


@pytest.mark.parametrize(
    ("plugin", "message"),
    [
        (WantsRam, "subclass rlpipe.FrameFilter, set reads"),
        (HopesForRam, "subclass rlpipe.FrameFilter, set reads"),
        (ForgotReads, "set reads"),
        (ReadsRam, r"observe: \[pixels, ram\], hide: \[ram\]"),
        (WantsState, "subclass rlpipe.RecurrentFilter"),
        (KeepsFrames, "subclass rlpipe.RecurrentFilter"),
        (KeepsObs, "subclass rlpipe.RecurrentFilter.*context.clock"),
        (KeepsRewards, "subclass rlpipe.Bonus"),
        (NoInitialState, "Define initial_state"),
        (ReturnsNoState, r"not \(frames, state\)"),
        (GrowsItsState, r"returned a state of torch.uint8 \[2, 1, 20, 24\], not of torch.float32 \[2, 1\]"),
        (MixesEnvironments, "another result in another batch"),
    ],
)
def test_an_idea_in_the_wrong_kind_is_told_the_right_one(plugin, message):
    with pytest.raises(rlpipe.InputError, match=message):
        rlpipe.run(settings(TINY_FRAMES, preprocessors=[plugin]))


def test_pongs_masks_lie_on_its_objects_and_pass_the_checks_with_no_flag():
    name = f"{ROOT}/experiments/object_masks.py:PongMasks"
    env = {"game": "pong", "size": [210, 160], "frame_skip": 1, "observe": ["pixels", "ram"], "hide": ["ram"]}
    parts = assembled({"env": env, "preprocessors": [name], "network": {"encoder": "small_cnn"}})
    shared = either = 0
    with closing(make_envs(parts.config.env, 1, 1)) as envs:
        envs.reset(np.array([0]))
        for step in range(400):
            obs = {key: torch.tensor(value) for key, value in envs.step(np.array([[step // 20 % 4]])).obs.items()}
            mask = parts.chain.filters[0].filter(obs["pixels"], obs["ram"])[0, 0, 34:194] > 0
            court = obs["pixels"][0, 0, 34:194]
            objects = court != court.median()
            shared, either = shared + (mask & objects).sum(), either + (mask | objects).sum()
    assert shared / either > 0.75
    assert cli("plugins", "check", name, "--set", "env.size=20").exit_code == 0
