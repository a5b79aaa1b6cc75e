"""Adapts Stable-Baselines3 to preprocessors."""

from rlpipe.errors import require_extra

require_extra("sb3", "stable_baselines3")

from rlpipe.sb3.ppo import PPO  # noqa: E402

__all__ = ["PPO"]
