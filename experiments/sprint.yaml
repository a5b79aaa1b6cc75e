# The preset `sprint` on the budget of normalization.yaml, whose variant standardize_obs is the preset `fast`.
extends: sprint
steps: 400k
threads: 1
seed: 21
sweep:
  env.game: [pong, breakout, qbert, seaquest]
