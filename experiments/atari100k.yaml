# The preset `sprint2` on the 26 games of Atari 100k, at 500k steps: about five core-hours a seed.
extends: sprint2
variant: sprint2
threads: 1
sweep:
  seed: [61, 62]
  env.game: atari100k
evaluation:
  episodes: 30
  conditions:
    noisy: {perturb: [{type: gaussian_noise, std: 4}]}
