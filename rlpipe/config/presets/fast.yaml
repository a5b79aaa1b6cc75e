# Small frames, a small network and standardised pixels: a first answer in minutes on a laptop's CPU.
steps: 600k
env:
  num_envs: 16
  size: 42
preprocessors:
  - {type: standardize_obs, floor: 4, clip: 5}
  - clip_reward
network:
  encoder: small_cnn
learner:
  type: ppo
  rollout: 64
  epochs: 3
  minibatch: 128
  lr: 1e-3
  gamma: 0.985
  gae_lambda: 0.9
  clip: 0.2
  clip_value: false
  value_weight: 4
  entropy_weight: 0.05
