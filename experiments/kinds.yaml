# Does an augmentation or a bonus improve `sprint`, or make it more robust? 18 runs, about three core-hours.
extends: sprint
steps: 300k
threads: 1
sweep:
  seed: [61, 62, 63]
  env.game: [breakout, frostbite]
variants:
  plain: {}
  random_shift:
    preprocessors: [..., {type: random_shift, pad: 2}]   # the usual 4 pixels are meant for frames of 84
    learner: {augmentation: direct}
  rnd: {preprocessors: [..., rnd]}
evaluation:
  episodes: 30
  conditions:
    sticky: {env: {protocol: sticky}}
    noisy: {perturb: [{type: gaussian_noise, std: 10}]}
