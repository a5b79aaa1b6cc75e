"""The clock, and the end of the warm-up."""

import pytest
import torch

import rlpipe
from support import TINY_CARTPOLE, TINY_FRAMES, rows, settings

FADING = settings(TINY_CARTPOLE, preprocessors=["support.ideas:Fading"])


def column(folder, name):
    return [float(row[name]) for row in rows(folder / "metrics.csv")]


def test_the_clock_stands_still_during_an_update_and_an_agent_has_its_checkpoints():
    (folder,) = rlpipe.run(settings(FADING, steps=128, checkpoint={"keep_every_steps": 64}))
    rlpipe.run(settings(FADING, steps=256))
    assert column(folder, "Fading/step") == [0, 64, 128, 192]
    assert column(folder, "Fading/fraction") == [0, 0.5, 0.5, 0.75]
    assert max(column(folder, "ratio_error")) < 1e-5
    for path, expected in (
        (folder / "checkpoints/step-64.pt", (64, 0.5)),
        (folder / "checkpoints/step-128.pt", (128, 1)),
        (folder, (256, 1)),
    ):
        plugin = rlpipe.load_agent(path).parts.chain.plugins[0]
        assert (plugin.clock.step, plugin.fraction) == expected


def test_an_extended_run_that_follows_the_clock_is_not_pooled_with_a_straight_one():
    values = settings(FADING, learner__lr_schedule="constant")
    rlpipe.run(settings(values, steps=64))
    rlpipe.run(settings(values, sweep={"seed": [1, 2]}))
    with pytest.warns(UserWarning, match="shown apart"):
        assert len(set(rlpipe.load_results("results", table="metrics")["variant"])) == 2


def test_after_warmup_runs_once_also_across_a_resume_and_before_later_stages_see_the_warm_up():
    values = settings(TINY_CARTPOLE, preprocessors=["support.ideas:FitsOnce", "standardize_obs"], warmup_steps=2500)
    rlpipe.run(settings(values, steps=64))
    (folder,) = rlpipe.run(values)
    assert column(folder, "FitsOnce/fits") == [1] * 4 and column(folder, "FitsOnce/seen_at_fit") == [2500] * 4
    chain = rlpipe.load_agent(folder).parts.chain
    assert chain.plugins[0].fits == 1 and torch.allclose(chain.plugins[1].moments.mean, torch.tensor(100.0), atol=1)


class FitsOnFirstBatch(rlpipe.Preprocessor):
    def setup(self, context):
        self.mean = None

    def update_obs(self, obs):
        if self.mean is None:
            self.mean = obs.mean()

    def preprocess_obs(self, obs):
        return obs if self.mean is None else obs - self.mean


class CountsUpdates(rlpipe.Preprocessor):
    def setup(self, context):
        self.updates = 1

    def update_obs(self, obs):
        self.updates += 1

    def preprocess_obs(self, obs):
        return obs / self.updates


class Withholds(rlpipe.Bonus):
    def bonus(self, transitions):
        return -transitions.reward


@pytest.mark.parametrize(
    ("plugin", "advice"),
    [(FitsOnFirstBatch, "after_warmup"), (CountsUpdates, "context.clock"), (Withholds, "received_reward")],
)
def test_a_plugin_that_guesses_the_time_or_the_reward_is_told_what_to_use(plugin, advice, capsys):
    rlpipe.run(settings(TINY_FRAMES, preprocessors=["scale_obs", "clip_reward", plugin], steps=32))
    assert advice in capsys.readouterr().err


class DividesByWhatIsLeft(rlpipe.Preprocessor):
    def setup(self, context):
        self.clock = context.clock

    def preprocess_obs(self, obs):
        return obs / (1 - self.clock.fraction)


def test_the_check_tries_the_end_of_training_too():
    with pytest.raises(AssertionError, match="at the end of training, preprocess_obs gives a NaN"):
        rlpipe.check_preprocessor(DividesByWhatIsLeft, env=TINY_FRAMES["env"])
