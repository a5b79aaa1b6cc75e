name: fast_untuned
variant: default
seed: 61
steps: 500000
device: auto
threads: 1
precision: float32
compile: false
env:
  game: battle_zone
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
  epsilon: 4.0
  half_life: null
  freeze_after: null
- type: clip_reward
  key: null
  limit: 1.0
  sign: false
warmup_steps: 2048
network:
  encoder:
    type: small_cnn
    channels:
    - 16
    - 32
    - 32
    hidden: 256
    layer_norm: dense
  vector_encoder: null
  memory:
    type: none
    size: 128
    layers: 1
  share: all
learner:
  type: ppo
  lr: 0.001
  lr_schedule: linear
  anneal_steps: null
  adam_eps: 1e-05
  max_grad_norm: 0.5
  optimizer:
    type: adam
    betas:
    - 0.9
    - 0.999
    weight_decay: 0.0
    amsgrad: false
    maximize: false
    decoupled_weight_decay: false
  rollout: 64
  epochs: 3
  minibatch: 128
  sampler: permuted
  sequence: null
  gamma: 0.985
  gae_lambda: 0.9
  returns: gae
  clip: 0.2
  clip_schedule: constant
  clip_value: false
  entropy_weight: 0.05
  entropy_schedule: constant
  value_weight: 4.0
  inverse_weight: 0.0
  normalize_advantages: true
  normalize_values: false
  target_kl: null
  augmentation: drac
  drac_weight: 0.1
  bonus_stream: null
init_from: null
checkpoint:
  every_minutes: 5.0
  every_steps: null
  keep_every_steps: null
evaluation:
  every_steps: null
  episodes: 30
  greedy: false
  conditions: {}
loggers: []
tensorboard: false
slurm:
  partition: null
  account: null
  minutes: 1440
  cpus: 4
  gpus: 0
  memory_gb: null
  sbatch: {}
