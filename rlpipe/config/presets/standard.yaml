# CleanRL's PPO recipe for Atari (ppo_atari.py). These are also the defaults.
#
# What depends on the environment is left to it. A game gets 4 x 84 x 84 frames under the classic protocol,
# the preprocessors [scale_obs, clip_reward] and the encoder nature_cnn.
steps: 10M
env:
  num_envs: 8
learner:
  type: ppo
  rollout: 128
  epochs: 4
  minibatch: 256
  sampler: permuted
  lr: 2.5e-4
  lr_schedule: linear
  adam_eps: 1e-5
  max_grad_norm: 0.5
  gamma: 0.99
  gae_lambda: 0.95
  clip: 0.1
  clip_value: true
  entropy_weight: 0.01
  value_weight: 0.5
  normalize_advantages: true
