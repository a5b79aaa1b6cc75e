# Divides the rewards by the standard deviation of their returns, and does not clip them to 1.
extends: screen
variants:
  scale_reward: {preprocessors: [..., {replace: clip_reward, with: scale_reward}]}
