name: normalization
variant: scale_obs
seed: 23
steps: 400000
device: auto
threads: 1
precision: float32
compile: false
env:
  game: space_invaders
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
preprocessors:
- type: scale_obs
  key: null
  signed: false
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
  value_weight: 4.0
  normalize_advantages: true
  normalize_values: false
  target_kl: null
checkpoint:
  every_minutes: 5.0
  every_steps: null
evaluation:
  every_steps: null
  episodes: 10
  greedy: false
tensorboard: false
slurm:
  partition: null
  account: null
  minutes: 1440
  cpus: 4
  gpus: 0
  memory_gb: null
  sbatch: {}
