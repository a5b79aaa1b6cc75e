"""Finds out what the wrappers of a Stable-Baselines3 environment do to the observations and the rewards."""

from gymnasium import spaces, wrappers
from stable_baselines3.common.atari_wrappers import ClipRewardEnv
from stable_baselines3.common.vec_env import VecEnv, VecFrameStack, unwrap_vec_normalize, unwrap_vec_wrapper

from rlpipe.errors import InputError
from rlpipe.preprocess.chain import Chain


def count_stacked_frames(env: VecEnv) -> int:
    """Returns how many frames an observation joins along its channels."""
    stacking = unwrap_vec_wrapper(env, VecFrameStack)
    if isinstance(stacking, VecFrameStack):
        frame = stacking.venv.observation_space
        if isinstance(frame, spaces.Box) and len(frame.shape) == 2:
            return 1  # these frames are laid side by side
        return stacking.stacked_obs.n_stack
    if all(env.env_is_wrapped(wrappers.FrameStackObservation)):
        return env.get_attr("stack_size")[0]
    return 1


def require_raw_rewards(env: VecEnv, chain: Chain) -> None:
    """Refuses a stage for the rewards that would get them clipped or normalised, and so not do what it says."""
    stages = [
        stage
        for stage in chain.stages
        if stage.changes_rew or stage.updates_rew or getattr(stage.plugin, "repays_rewards", False)
    ]
    if not stages:
        return
    first = stages[0]
    normalizer = unwrap_vec_normalize(env)
    if normalizer and normalizer.norm_reward:
        raise InputError(f"{first.name} would get normalised rewards. Give VecNormalize norm_reward=False.")
    if any(env.env_is_wrapped(ClipRewardEnv)) and not first.plugin.clips_rewards:
        raise InputError(
            f"{first.name} would get rewards that the environment has clipped already. Give make_atari_env "
            'wrapper_kwargs={"clip_reward": False}, and put "clip_reward" among the preprocessors if you want it.'
        )
