# For an idea that has passed the screen: sprint2 at its full length, on eight other games.
# The baseline's runs are in confirm.csv.
extends: sprint2
sweep: {env.game: confirm}
compare: {max_seeds: 4, margin: 15%, score: last_half, stored_baseline: confirm}
variants:
  baseline: {}
