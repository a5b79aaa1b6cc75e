name: cartpole
variant: default
seed: 6
steps: 100000
device: auto
threads: 1
precision: float32
compile: false
env:
  id: CartPole-v1
  kwargs: {}
  num_envs: 8
  stack: 1
  previous_action: false
  previous_reward: false
  double_buffer: false
  subprocesses: false
preprocessors:
- type: standardize_obs
  key: null
  per: pixel
  clip: 10.0
  epsilon: null
  half_life: null
  freeze_after: null
  floor: null
  measure_range: false
warmup_steps: 2048
network:
  encoder:
    type: mlp
    hidden:
    - 64
    - 64
    activation: tanh
  vector_encoder: null
  memory:
    type: none
    size: 128
    layers: 1
  share: none
learner:
  type: ppo
  lr: 0.002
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
  rollout: 128
  epochs: 8
  minibatch: 256
  sampler: permuted
  sequence: null
  gamma: 0.99
  gae_lambda: 0.95
  returns: gae
  clip: 0.2
  clip_schedule: constant
  clip_value: false
  entropy_weight: 0.01
  entropy_schedule: constant
  value_weight: 0.5
  inverse_weight: 0.0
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
