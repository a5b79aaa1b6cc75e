"""Defines Stable-Baselines3's PPO with a chain of preprocessors."""

import copy
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import stable_baselines3
import torch
from gymnasium import spaces
from stable_baselines3.common.callbacks import BaseCallback, ConvertCallback
from stable_baselines3.common.preprocessing import is_image_space
from stable_baselines3.common.type_aliases import MaybeCallback
from stable_baselines3.common.vec_env import VecEnv

from rlpipe.errors import InputError, warn
from rlpipe.preprocess.chain import Chain
from rlpipe.preprocess.entries import Written
from rlpipe.preprocess.filtering import needs_history
from rlpipe.sb3.envs import count_stacked_frames, require_raw_rewards
from rlpipe.sb3.policy import ChainedPolicy, output_space
from rlpipe.sb3.rollouts import ChainRewards


class PPO(stable_baselines3.PPO):
    """Is Stable-Baselines3's PPO, with one more argument.

    Args:
        preprocessors: The stages, as `rlpipe.Chain` takes them. They get the environment's own values, and nothing else
            scales the images. Without the argument, images are divided by 255, as Stable-Baselines3 does.

    Attributes:
        warmup_steps: The steps of random play that give the stages their first statistics, if any stage needs them.
    """

    policy: ChainedPolicy  # type: ignore[assignment]
    warmup_steps = 2048

    def __init__(
        self,
        policy: Any,
        env: Any,
        *args: Any,
        preprocessors: Sequence[Written] | None = None,
        _init_setup_model: bool = True,
        **kwargs: Any,
    ) -> None:
        super().__init__(policy, env, *args, _init_setup_model=False, **kwargs)  # type: ignore[misc]
        self.preprocessors = preprocessors
        if not _init_setup_model:  # `load` sets the model up, once it has put the saved attributes in place
            return
        if self.env is None:
            raise InputError("a new model needs an environment.")
        if preprocessors is None:
            self.preprocessors = self._default_stages()
        elif self.policy_kwargs.get("normalize_images"):
            raise InputError('normalize_images has no effect beside preprocessors. Put "scale_obs" among those.')
        self.chain_options: dict[str, Any] = {"num_envs": self.n_envs, "stack": count_stacked_frames(self.env)}
        self._setup_model()
        require_raw_rewards(self.env, self.chain)
        if self.chain.warms_up:
            self._warm_up(self.env)

    @property
    def chain(self) -> Chain:
        return self.policy.chain

    def train(self) -> None:
        super().train()
        played = self._chain_rewards.played
        if self._n_updates <= self.n_epochs:
            self._warn_of_unscaled_images()
        for name, value in self.chain.update(**played).items():
            self.logger.record(name, float(value))
        if self.policy.drac_losses:
            self.logger.record("train/drac_loss", torch.stack(self.policy.drac_losses).mean().item())
            self.policy.drac_losses.clear()

    def _setup_model(self) -> None:
        """Builds the network for what comes out of the chain, and the buffer for the raw observations."""
        chain = self._make_chain()
        raw_space = self.observation_space
        policy_kwargs = self.policy_kwargs
        self.observation_space = output_space(chain)
        self.policy_kwargs = policy_kwargs | {"normalize_images": False}
        super()._setup_model()
        self.observation_space = raw_space
        self.policy_kwargs = policy_kwargs

        self.policy = ChainedPolicy(raw_space, chain, self.policy)  # type: ignore[arg-type]
        self.rollout_buffer = type(self.rollout_buffer)(
            self.n_steps,
            raw_space,
            self.action_space,
            device=self.device,
            gamma=self.gamma,
            gae_lambda=self.gae_lambda,
            n_envs=self.n_envs,
            **self.rollout_buffer_kwargs,
        )

    def _make_chain(self) -> Chain:
        stages = self.preprocessors or []
        self.preprocessors = copy.deepcopy(stages)  # as they are before `setup`, for `save`
        chain = Chain(
            stages,
            self.observation_space,
            self.action_space,
            gamma=self.gamma,
            device=self.device,
            steps=max(self._total_timesteps, 1),
            seed=self.seed,
            **self.chain_options,
        )
        for stage in chain.filters:
            if needs_history(chain, stage):
                raise InputError(
                    f"{stage.name} needs the earlier steps of an episode, but Stable-Baselines3 calls its policy on "
                    "shuffled observations. Use rlpipe.Chain in a loop of your own, or rlpipe's trainer."
                )
        return chain

    def _default_stages(self) -> list[Written]:
        space = self.observation_space
        if not self.policy_kwargs.get("normalize_images", True):
            return []
        if isinstance(space, spaces.Dict):
            return [{"type": "scale_obs", "key": name} for name, inner in space.items() if is_image_space(inner)]
        return ["scale_obs"] if is_image_space(space) else []

    def _warm_up(self, env: VecEnv) -> None:
        obs = env.reset()
        seen = []
        for _ in range(math.ceil(self.warmup_steps / self.n_envs)):
            seen.append(copy.deepcopy(self.chain.filter(obs)))
            obs, *_ = env.step(np.stack([self.action_space.sample() for _ in range(self.n_envs)]))
        self.chain.warm_up(_joined(seen))
        self.set_random_seed(self.seed)

    def _setup_learn(self, *args: Any, **kwargs: Any) -> tuple[int, BaseCallback]:
        if self.n_envs != self.chain.num_envs:
            problem = f"the preprocessors were set up for {self.chain.num_envs} environments"
            raise InputError(f"{problem}, and may keep state for each. They cannot learn in {self.n_envs}.")
        total_timesteps, callback = super()._setup_learn(*args, **kwargs)
        require_raw_rewards(callback.training_env, self.chain)
        self.chain.clock.length = max(total_timesteps, 1)
        self.chain.clock.set(self.num_timesteps)
        return total_timesteps, callback

    def _init_callback(self, callback: MaybeCallback, progress_bar: bool = False) -> BaseCallback:
        if not isinstance(callback, list | BaseCallback):
            callback = ConvertCallback(callback)
        callbacks = callback if isinstance(callback, list) else [callback]
        self._chain_rewards = ChainRewards(self.chain)
        return super()._init_callback([self._chain_rewards, *callbacks], progress_bar)

    def _excluded_save_params(self) -> list[str]:
        return [*super()._excluded_save_params(), "_chain_rewards"]

    @torch.no_grad()
    def _warn_of_unscaled_images(self) -> None:
        received = self.policy.preprocess(self._last_obs)  # type: ignore[arg-type]
        images = received.values() if isinstance(received, dict) else [received]
        if any(image.ndim == 4 and image.abs().max() > 50 for image in images):
            warn('the network receives images that look unscaled (0..255). Add "scale_obs" or "standardize_obs".')


def _joined(batches: list[Any]) -> Any:
    """Joins observations [N, ...], or dicts of them."""
    if isinstance(batches[0], dict):
        return {name: _joined([batch[name] for batch in batches]) for name in batches[0]}
    return torch.cat([torch.as_tensor(batch) for batch in batches])
