# Divides the rewards by the standard deviation of their returns, and does not clip them to 1.
extends: confirm
compare: {max_seeds: 1}
variants:
  scale_reward: {preprocessors: [..., {replace: clip_reward, with: scale_reward}]}
