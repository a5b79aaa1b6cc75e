# For a few hundred thousand steps on a laptop. Pooling and weight decay are there against overfitting.
steps: 500k
env:
  num_envs: 16
  size: 42
preprocessors:
  - life_penalty
  - {type: standardize_obs, floor: 4, clip: 5}
  - frame_difference
  - clip_reward
network:
  encoder: {type: pooled_cnn, hidden: 128, frequency: 3}
learner:
  type: ppo
  rollout: 64
  epochs: 3
  minibatch: 256
  optimizer: {type: muon, gain: 0.5, weight_decay: 0.4}
  lr: 1.5e-3
  gamma: 0.98
  gae_lambda: 0.87
  clip: 0.2
  clip_value: false
  normalize_values: true
  value_weight: 3
  inverse_weight: 0.3
  entropy_weight: 0.045
  entropy_schedule: linear
