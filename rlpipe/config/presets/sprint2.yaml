# For a few hundred thousand steps on a laptop. docs/reference/presets.md says what each part is for.
steps: 500k
env:
  num_envs: 16
  size: 42
preprocessors:
  - {type: standardize_obs, floor: 4, clip: 5, dead_zone: 6}
  - frame_difference
  - clip_reward
  - adaptive_life_penalty
network:
  encoder: {type: pooled_cnn, channels: [16, 32, 48], hidden: 128, frequency: 3}
learner:
  type: ppo
  rollout: 64
  epochs: 3
  minibatch: 256
  optimizer: {type: muon, gain: 0.8, weight_decay: 0.35}
  lr: 1.5e-3
  gamma: 0.99
  gae_lambda: 0.85
  value_lambda: 0.93
  clip: 0.25
  clip_value: false
  normalize_values: true
  value_gain: 0.01
  value_weight: 2
  inverse_weight: 0.3
  prediction_weight: 2
  entropy_weight: 0.015
  entropy_schedule: linear
