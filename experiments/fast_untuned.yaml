# The preset `fast` at the budget of atari100k.yaml, on the first six of its games. `fast` was tuned on none of them.
extends: fast
steps: 500k
threads: 1
sweep:
  seed: [61]
  env.game: [alien, amidar, assault, asterix, bank_heist, battle_zone]
evaluation: {episodes: 30}
