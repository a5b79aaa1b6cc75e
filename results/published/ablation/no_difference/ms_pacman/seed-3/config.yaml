name: ablation
variant: no_difference
seed: 3
steps: 200000
device: auto
threads: auto
precision: float32
compile: false
deterministic: true
env:
  game: ms_pacman
  num_envs: 16
  size: 42
  stack: 4
  previous_action: false
  previous_reward: false
  double_buffer: false
  subprocesses: false
  protocol: classic
  sticky_actions: 0.0
  noop_max: 30
  fire_reset: true
  terminal_on_life_loss: true
  full_action_space: false
  max_frames: 108000
  observe:
  - pixels
  color: false
  frame_skip: 4
preprocessors:
- type: standardize_obs
  key: null
  per: pixel
  clip: 5.0
  epsilon: null
  half_life: null
  freeze_after: null
  floor: 4.0
  measure_range: false
  dead_zone: 6.0
- type: clip_reward
  key: null
  limit: 1.0
  sign: false
- type: adaptive_life_penalty
  key: null
  steps: 50.0
  limit: 1.0
warmup_steps: 2048
network:
  encoder:
    type: pooled_cnn
    channels:
    - 16
    - 32
    - 48
    hidden: 128
    frequency: 3
  vector_encoder: null
  memory:
    type: none
    size: 128
    layers: 1
  share: all
learner:
  type: ppo
  lr: 0.0015
  lr_schedule: linear
  anneal_steps: null
  adam_eps: 1e-05
  max_grad_norm: 0.5
  optimizer:
    type: muon
    momentum: 0.9
    gain: 0.8
    weight_decay: 0.35
  rollout: 64
  epochs: 3
  minibatch: 256
  sampler: permuted
  sequence: null
  gamma: 0.99
  gae_lambda: 0.85
  value_lambda: 0.93
  returns: gae
  clip: 0.25
  clip_schedule: constant
  clip_value: false
  entropy_weight: 0.015
  entropy_schedule: linear
  value_weight: 2.0
  value_gain: 0.01
  inverse_weight: 0.3
  prediction_weight: 2.0
  normalize_advantages: true
  normalize_values: true
  target_kl: null
  augmentation: drac
  drac_weight: 0.1
  bonus_stream: null
init_from: null
allow_other_inputs: false
checkpoint:
  every_minutes: 5.0
  every_steps: null
  keep_every_steps: null
evaluation:
  every_steps: null
  episodes: 10
  greedy: false
  conditions: {}
loggers: []
slurm:
  partition: null
  account: null
  minutes: 1440
  cpus: 4
  gpus: 0
  memory_gb: null
  sbatch: {}
