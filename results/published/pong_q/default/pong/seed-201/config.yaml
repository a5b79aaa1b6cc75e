name: pong_q
variant: default
seed: 201
steps: 300000
device: auto
threads: 1
precision: float32
compile: false
env:
  game: pong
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
    layer_norm: all
  vector_encoder: null
  memory:
    type: none
    size: 128
    layers: 1
  share: all
learner:
  type: recurrent_q
  lr: 0.001
  lr_schedule: linear
  anneal_steps: 500000
  adam_eps: 1e-06
  max_grad_norm: 10.0
  optimizer:
    type: adam
    betas:
    - 0.9
    - 0.999
    weight_decay: 0.0
    amsgrad: false
    maximize: false
    decoupled_weight_decay: false
  rollout: 16
  gradient_steps: 8
  minibatch: 128
  sequence: null
  burn_in: null
  capacity: 100000
  min_fill: 5000
  gamma: 0.975
  n_step: 5
  target_period: 100
  double: true
  dueling: true
  value_rescaling: false
  epsilon_start: 1.0
  epsilon_end: 0.01
  epsilon_steps: 50000
  sampler: prioritized
  priority_exponent: 0.6
  importance_exponent: 0.4
init_from: null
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
tensorboard: false
slurm:
  partition: null
  account: null
  minutes: 1440
  cpus: 4
  gpus: 0
  memory_gb: null
  sbatch: {}
