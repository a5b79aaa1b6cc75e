"""`rlpipe run` refuses a plugin that would give a wrong result, and trains one that is only untidy."""

from pathlib import Path

import pytest

import rlpipe
from rlpipe import InputError
from support import TINY_CARTPOLE, TINY_FRAMES, cli, outcome, rows, settings

SHORT = settings(TINY_FRAMES, steps=32)
PLUGINS = """\
import gymnasium, numpy as np, torch
import rlpipe

class Difference(rlpipe.FrameFilter):
    previous = None
    def filter(self, frames):
        before = self.previous if self.previous is not None and len(self.previous) == len(frames) else frames
        self.previous = frames
        return frames - before

class Notes(rlpipe.Preprocessor):
    def preprocess_obs(self, obs):
        self.last = obs.mean()
        return obs / 255
    def metrics(self):
        return {"mean": self.last}

class Optional(rlpipe.Preprocessor):
    def __init__(self, noise: float = 0):
        super().__init__()
        self.noise = noise
    def preprocess_obs(self, obs):
        return obs + self.noise * torch.randn_like(obs) if self.noise else obs

class Views(rlpipe.Bonus):
    def setup(self, context):
        self.moments = rlpipe.RunningMoments(context.obs_shape)
    def update_obs(self, obs):
        self.moments.update(obs.view(len(obs), -1).view_as(obs))
    def preprocess_obs(self, obs):
        return (self.moments.mean - obs).view(len(obs), -1).view_as(obs)
    def bonus(self, transitions):
        return transitions.obs.view(*transitions.valid.shape, -1).mean(2)

class Flat(torch.nn.Module):
    def __init__(self, shape):
        super().__init__()
        self.conv = torch.nn.Conv2d(shape[0], 2, 4, stride=4)
    def forward(self, images):
        maps = self.conv(images.view(len(images), -1).view_as(images))
        return maps.view(len(maps), -1)

class Flattening(torch.optim.SGD):
    def step(self, closure=None):
        for weight in self.param_groups[0]["params"]:
            weight.data.view(-1).sub_(weight.grad.view(-1), alpha=1e-3)

class Peeks(rlpipe.PPO):
    def auxiliary_loss(self, batch, features):
        return self.preprocess_sequences(batch)["obs/pixels"].view(*batch["valid"].shape, -1).mean(2)

class Breaks(Flat):
    def forward(self, images):
        assert not torch.is_grad_enabled(), "it cannot learn"
        return super().forward(images)

class Peak(gymnasium.ObservationWrapper):
    peak = 1e-3
    def observation(self, obs):
        self.peak = max(self.peak, np.abs(obs).max())
        return obs / self.peak

class Curriculum(gymnasium.RewardWrapper):
    steps = 0
    def reward(self, reward):
        self.steps += 1
        return reward if self.steps < 10_000 else 2 * reward

class Jitter(gymnasium.ObservationWrapper):
    def observation(self, obs):
        return obs + np.float32(self.np_random.normal())

def normalised():
    return gymnasium.wrappers.NormalizeReward(gymnasium.make("CartPole-v1"))
"""


@pytest.fixture(autouse=True)
def plugin_file():
    Path("mine.py").write_text(PLUGINS)


@pytest.mark.parametrize(
    ("stage", "cause"),
    [
        ("support.plugins:Noisy", "preprocess_obs draws random numbers"),
        ("support.plugins:RarelyNoisy", "preprocess_rew draws random numbers"),
        ("support.plugins:LearnsWhileApplying", "preprocess_obs changes self.mean"),
        ("support.plugins:BatchCentred", "another result in another batch"),
        ("support.plugins:BatchScaledReward", "another result in another batch"),
        ("support.kinds:FromNumpy", "draws from NumPy"),
        ("support.kinds:WrongOptimizer", "changes no parameter"),
        ("support.kinds:ShiftsWhenTraining", "tests self.training"),
        ("support.kinds:WithDropout", "in training mode only"),
        ("support.kinds:NearMiss", "process_obs. Rename it to preprocess_obs"),
        ("support.kinds:WrongBase", "Subclass rlpipe.Augmentation"),
        ("mine.py:Difference", "filter changes self.previous"),
    ],
)
def test_an_unfit_preprocessor_is_refused_before_anything_is_created(stage, cause):
    chain = ["edges", stage] if "Difference" in stage else ["edges", "standardize_obs", stage]
    with pytest.raises(InputError, match=cause):
        rlpipe.run(settings(SHORT, preprocessors=chain, network={"encoder": "mlp"}))
    assert not Path("results").exists()


def test_a_plugin_is_checked_with_each_variants_options():
    chain = [..., "mine.py:Optional"]
    with pytest.raises(InputError, match="draws random numbers"):
        rlpipe.run(settings(SHORT, sweep={"preprocessors": [chain, [..., {"type": chain[1], "noise": 1}]]}))


def test_a_learner_with_a_misspelt_hook_is_refused():
    with pytest.raises(InputError, match=r"aux_loss\. Rename it to auxiliary_loss"):
        rlpipe.run(settings(SHORT, learner__type="support.kinds:Typo"))


@pytest.mark.parametrize("stage", ["support.plugins:InPlace", "mine.py:Notes"])
def test_what_fails_a_check_but_changes_no_result_trains_as_the_built_in_stage_does(stage):
    (mine,), (built_in,) = (
        rlpipe.run(settings(SHORT, name=name, preprocessors=[each]))
        for name, each in (("a", stage), ("b", "scale_obs"))
    )
    assert outcome(mine)["learner"] == outcome(built_in)["learner"]


def test_built_in_plugins_are_not_tried(monkeypatch):
    for name in ("assemble", "require_no_lasting_state"):
        monkeypatch.setattr(f"rlpipe.checks.preflight.{name}", None)
    assert rlpipe.run(
        settings(SHORT, env={"id": "CartPole-v1", "num_envs": 2}, preprocessors=["standardize_obs"], network={})
    )


@pytest.mark.parametrize(
    "changes",
    [
        {"preprocessors": ["standardize_obs", "mine.py:Views", "frame_difference"]},
        {"network": {"encoder": "mine.py:Flat"}},
        {"learner__optimizer": "mine.py:Flattening"},
        {"learner__type": "mine.py:Peeks"},
    ],
)
def test_view_works_on_all_that_a_plugin_gets(changes):
    (folder,) = rlpipe.run(settings(SHORT, **changes))
    assert len(rows(folder / "metrics.csv")) == 1


@pytest.mark.forecast
def test_a_dry_run_of_what_would_fail_exits_with_the_error():
    Path("exp.yaml").write_text(str(settings(SHORT, network={"encoder": "mine.py:Breaks"})))
    result = cli("run", "exp.yaml", "--dry-run")
    assert result.exit_code == 1 and "it cannot learn" in result.stderr


@pytest.mark.parametrize(
    ("env", "cause"),
    [
        ({"wrappers": ["gymnasium.wrappers:NormalizeObservation"]}, "Use the preprocessor standardize_obs"),
        ({"id": "mine.py:normalised"}, "Use the preprocessor scale_reward"),
        ({"wrappers": ["mine.py:Peak"]}, "the wrapper Peak keeps state from one episode to the next"),
        ({"wrappers": ["mine.py:Curriculum"]}, r"Curriculum \(in self\.steps\) keeps state"),
    ],
)
def test_a_wrapper_whose_state_outlasts_an_episode_is_refused(env, cause):
    with pytest.raises(InputError, match=cause):
        rlpipe.run(settings(TINY_CARTPOLE, env=TINY_CARTPOLE["env"] | env))


def test_wrappers_without_such_state_train_and_an_export_says_that_it_lacks_them():
    wrappers = ["mine.py:Jitter", "gymnasium.wrappers:RecordEpisodeStatistics"]
    (folder,) = rlpipe.run(settings(TINY_CARTPOLE, steps=64, env__wrappers=wrappers))
    assert "lacks the run's wrappers: Jitter, RecordEpisodeStatistics" in cli("export", folder, "-o", "a.pt2").stdout


def test_a_wrapper_that_ignores_a_reset_resumes_and_replays_past_a_reseeding(monkeypatch):
    monkeypatch.setattr("rlpipe.envs.journal.RESEED_AFTER", 20)
    lives = {"type": "support.envs:EndsEarly", "steps": 4, "lives": True}
    values = settings(
        TINY_CARTPOLE, env__wrappers=[lives], preprocessors=["standardize_obs"], learner__anneal_steps=512
    )
    rlpipe.run(settings(values, steps=320))
    (resumed,), (unbroken,) = (rlpipe.run(settings(values, steps=512), out=out) for out in ("results", "unbroken"))
    assert outcome(resumed) == outcome(unbroken)
    assert {row["truncated"] for row in rows(resumed / "episodes.csv")} == {"0"}  # no game was cut short for a seed
    monkeypatch.setattr("rlpipe.video.recording.picture", lambda *_: None)
    monkeypatch.setattr("rlpipe.video.recording.encode", lambda pictures, *_: list(pictures))
    assert "reached the logged score" in cli("replay", resumed, "--episode", "last").stdout
