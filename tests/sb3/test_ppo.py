import gymnasium
import numpy as np
import pytest
import stable_baselines3
import torch
from gymnasium.spaces import Box, Discrete, MultiBinary, MultiDiscrete
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.env_util import make_atari_env, make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from stable_baselines3.common.vec_env import DummyVecEnv, VecFrameStack, VecNormalize
from torch import nn

import rlpipe
from rlpipe import InputError
from rlpipe.errors import ResultWarning
from rlpipe.sb3 import PPO
from support.envs import Film, Spaces

SHORT = {"n_steps": 14, "batch_size": 14, "n_epochs": 2, "seed": 3}


@pytest.fixture(autouse=True)
def short_warmup(monkeypatch):
    monkeypatch.setattr(PPO, "warmup_steps", 8)


def films():
    """Returns the two scripts, always in the same order."""
    envs = sorted([Film(), Film()], key=lambda env: env.lengths)
    return DummyVecEnv([lambda env=env: env for env in envs])


def model_with(*stages, envs=None, **options):
    return PPO("CnnPolicy", envs or films(), preprocessors=list(stages), **SHORT | options)


class Gain(rlpipe.Preprocessor):
    def __init__(self, start=2.0):
        super().__init__()
        self.mix = nn.Conv2d(1, 1, 1, bias=False)
        nn.init.constant_(self.mix.weight, start)
        self.updates = 0

    def update_obs(self, obs):
        self.updates += 1

    def preprocess_obs(self, obs):
        return self.mix(obs)


class AtRolloutEnd(BaseCallback):
    def __init__(self, look):
        super().__init__()
        self.look = look
        self.seen = []

    def _on_step(self):
        return True

    def _on_rollout_end(self):
        self.seen.append(self.look(self.model))


@pytest.mark.parametrize("preprocessors", [None, ["scale_obs"]])
def test_with_an_equivalent_chain_it_learns_the_weights_that_plain_ppo_learns(preprocessors):
    plain = stable_baselines3.PPO("CnnPolicy", films(), **SHORT)
    start = plain.policy.parameters_to_vector()
    plain.learn(56)
    ours = PPO("CnnPolicy", films(), preprocessors=preprocessors, **SHORT).learn(56)
    assert np.abs(plain.policy.parameters_to_vector() - start).max() > 1e-3
    np.testing.assert_allclose(ours.policy.parameters_to_vector(), plain.policy.parameters_to_vector(), atol=5e-5)


def test_the_buffer_holds_raw_frames_and_the_first_ratio_is_one():
    def largest_log_ratio(model):
        buffer = model.rollout_buffer
        assert buffer.observations.dtype == np.uint8
        obs, actions = (torch.tensor(rows).flatten(0, 1) for rows in (buffer.observations, buffer.actions))
        model.policy.set_training_mode(True)
        log_prob = model.policy.evaluate_actions(obs, actions.flatten())[1]
        return np.abs(log_prob.detach().numpy() - buffer.log_probs.flatten()).max()

    watcher = AtRolloutEnd(largest_log_ratio)
    model_with("edges", "standardize_obs", "random_shift", "rnd", learning_rate=0.01).learn(84, watcher)
    assert len(watcher.seen) == 3 and max(watcher.seen) < 1e-5


def test_a_time_limit_adds_its_value_after_the_stages_have_changed_the_reward():
    def rewards(model):
        return model.rollout_buffer.rewards.copy(), model.rollout_buffer.returns.copy()

    model = model_with("scale_obs", "clip_reward", gamma=0.5, gae_lambda=1)
    nn.init.zeros_(model.policy.value_net.weight)
    nn.init.constant_(model.policy.value_net.bias, 100)
    watcher = AtRolloutEnd(rewards)
    model.learn(28, watcher)
    ((reward, returns),) = watcher.seen
    # The first episode of a film is endless, so nothing ends in it.
    assert np.abs(reward).max() == 1

    watcher.seen.clear()
    nn.init.zeros_(model.policy.value_net.weight)
    nn.init.constant_(model.policy.value_net.bias, 100)
    model.learn(28, watcher)
    ((reward, returns),) = watcher.seen
    assert np.abs(reward[:-1]).max() == 1
    assert set((reward[-1] - 50).round(4)) <= {-1, 0, 1}
    np.testing.assert_allclose(returns[-2:], [reward[-2] + 0.5 * reward[-1], reward[-1]], atol=1e-4)


def test_a_stages_weights_keep_their_start_and_are_trained_by_ppo():
    gain = Gain(start=0.01)
    model = model_with(gain)
    assert gain.mix.weight.item() == pytest.approx(0.01)
    model.learn(28)
    assert gain.mix.weight.item() != pytest.approx(0.01)
    assert gain.updates == 2  # the warm-up and the rollout


def test_an_augmentation_changes_what_is_learned_and_its_loss_is_logged():
    plain = model_with("scale_obs", "random_shift")
    plain.chain.plugins[1].augment = lambda obs: obs
    plain.learn(28)
    shifted = model_with("scale_obs", "random_shift").learn(28)
    assert shifted.logger.name_to_value["train/drac_loss"] > 0
    assert np.abs(shifted.policy.parameters_to_vector() - plain.policy.parameters_to_vector()).max() > 1e-4


def test_save_and_load_keep_the_chain(tmp_path):
    model = model_with("standardize_obs", Gain(), "scale_reward", {"type": "rnd", "features": 4}).learn(56)
    model.save(tmp_path / "model")
    loaded = PPO.load(tmp_path / "model", env=films())
    ours, theirs = model.chain.state_dict(), loaded.chain.state_dict()
    saved, restored = ours.pop("_extra_state"), theirs.pop("_extra_state")
    torch.testing.assert_close(theirs, ours, rtol=0, atol=0)
    torch.testing.assert_close(*(state["helpers"]["rnd/optimizer"]["state"] for state in (saved, restored)))
    assert loaded.chain.plugins[1].updates == 3
    frames = torch.randint(256, (3, 1, 36, 36), dtype=torch.uint8)
    assert loaded.policy.predict_values(frames).equal(model.policy.predict_values(frames))

    loaded.learn(28, reset_num_timesteps=False)
    assert loaded.chain.plugins[1].updates == 4
    assert loaded.chain.clock.step == 84
    loaded.save(tmp_path / "again")
    assert PPO.load(tmp_path / "again").predict(frames[0].numpy())[0] in (0, 1)


def test_a_loaded_model_plays_in_any_number_of_environments_but_learns_only_in_its_own(tmp_path):
    PPO("MlpPolicy", make_vec_env("CartPole-v1", 2), preprocessors=["scale_reward"], **SHORT).save(tmp_path / "model")
    loaded = PPO.load(tmp_path / "model", env=make_vec_env("CartPole-v1", 1))
    assert evaluate_policy(loaded, loaded.get_env(), 2)[0] > 5
    with pytest.raises(InputError, match="set up for 2 environments"):
        loaded.learn(28)


def test_the_clock_follows_the_budget_of_learn():
    watcher = AtRolloutEnd(lambda model: model.chain.clock.fraction.item())
    model_with("scale_obs", "fading_blur").learn(112, watcher)
    assert watcher.seen == [0, 0.25, 0.5, 0.75]


def test_lost_lives_come_from_the_infos():
    watcher = AtRolloutEnd(lambda model: model.chain.paid["reward/life_penalty"])
    model_with("scale_obs", "life_penalty").learn(28, watcher)
    assert watcher.seen[0][:, 0].nonzero().flatten().tolist() == [4, 9]
    with pytest.raises(InputError, match="life_penalty reads where a life was lost"):
        PPO("MlpPolicy", "CartPole-v1", preprocessors=["life_penalty"], **SHORT).learn(14)


@pytest.mark.parametrize("action", [Discrete(3), Box(2, 5, (2,)), MultiDiscrete([2, 3]), MultiBinary(2)], ids=str)
@pytest.mark.parametrize("observation", ["vector", "discrete"])
def test_it_takes_every_space_that_ppo_takes(observation, action):
    def make():
        env = Spaces(observation)
        env.action_space = action
        return gymnasium.wrappers.TimeLimit(env, 5)

    stages = ["standardize_obs", {"type": "rnd", "features": 4}]
    model = PPO("MlpPolicy", DummyVecEnv([make] * 2), preprocessors=stages, **SHORT).learn(28)
    assert model.logger.name_to_value["rnd/bonus"] > 0


def test_a_dict_observation_is_filtered_and_scaled_by_its_keys():
    def make():
        space = gymnasium.spaces.Dict(screen=Film.observation_space, level=gymnasium.spaces.Discrete(3))
        return gymnasium.wrappers.TransformObservation(Film(), lambda obs: {"screen": obs, "level": 1}, space)

    stages = ["edges", "standardize_obs"]
    model = PPO("MultiInputPolicy", DummyVecEnv([make] * 2), preprocessors=stages, **SHORT).learn(28)
    assert model.chain.obs_shape == {"level": (3,), "screen": (1, 36, 36)}
    assert model.chain.plugins[1].moments.count == 8 + 28 + 4  # with the final observations


def test_an_extractor_of_the_users_own_may_call_view():
    class Flat(BaseFeaturesExtractor):
        def __init__(self, space):
            super().__init__(space, int(np.prod(space.shape)))

        def forward(self, obs):
            return obs.view(len(obs), -1)

    options = {"policy_kwargs": {"features_extractor_class": Flat}, "envs": VecFrameStack(films(), 2)}
    assert model_with("scale_obs", **options).learn(28).num_timesteps == 28


def test_state_dependent_exploration_works():
    model = PPO("MlpPolicy", "Pendulum-v1", preprocessors=["standardize_obs"], use_sde=True, **SHORT).learn(14)
    assert model.logger.name_to_value["train/std"] > 0


def test_a_filter_that_remembers_is_refused_by_name():
    with pytest.raises(InputError, match="trail needs the earlier steps"):
        model_with("trail", "scale_obs")


def test_images_that_nothing_scales_are_warned_of():
    with pytest.warns(ResultWarning, match="unscaled"):
        model_with("clip_reward").learn(28)
    with pytest.raises(InputError, match="normalize_images has no effect"):
        model_with("clip_reward", policy_kwargs={"normalize_images": True})


def test_a_stage_for_rewards_is_refused_where_the_environment_has_changed_them():
    with pytest.raises(InputError, match="squash_reward would get normalised rewards"):
        model_with("scale_obs", "squash_reward", envs=VecNormalize(films(), norm_obs=False))
    with pytest.raises(InputError, match="squash_reward would get rewards that the environment has clipped"):
        model_with("scale_obs", "squash_reward", envs=make_atari_env("ale_py:PongNoFrameskip-v4"))


def test_it_trains_on_atari_as_stable_baselines3_wraps_it():
    envs = VecFrameStack(make_atari_env("ale_py:BreakoutNoFrameskip-v4", 2, seed=0), 4)
    model = model_with("standardize_obs", "frame_difference", "clip_reward", "life_penalty", envs=envs, n_steps=70)
    model.learn(140)
    assert model.chain.fields["obs/pixels"].stack == 4
    assert model.logger.name_to_value["life_penalty/bonus"] < 0
