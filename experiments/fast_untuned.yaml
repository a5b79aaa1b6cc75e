# The preset `fast` at the budget of atari100k.yaml, on the first ten of its games that neither preset was tuned on.
extends: fast
steps: 500k
threads: 1
sweep:
  seed: [61]
  env.game:
    [alien, amidar, assault, asterix, bank_heist, battle_zone, boxing, chopper_command, crazy_climber, demon_attack]
evaluation: {episodes: 30}
