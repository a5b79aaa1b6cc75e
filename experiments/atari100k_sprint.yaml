# The preset `sprint` on the 26 games of Atari 100k, as the baseline of atari100k.yaml.
extends: sprint
name: atari100k
variant: sprint
threads: 1
sweep:
  seed: [61, 62]
  env.game: atari100k
evaluation:
  episodes: 30
  conditions:
    noisy: {perturb: [{type: gaussian_noise, std: 4}]}
