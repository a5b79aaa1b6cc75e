# The preset `sprint` on the 26 games of Atari 100k, at 500k steps: about six core-hours a seed.
extends: sprint
threads: 1
sweep:
  seed: [61]
  env.game: atari100k
evaluation: {episodes: 30}
