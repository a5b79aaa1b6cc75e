# A quick verdict on an idea: short runs of sprint2, against the baseline's runs in screen.csv.
extends: sprint2
steps: 100k
sweep: {env.game: screen}
compare: {max_seeds: 4, margin: 15%, score: last_half, stored_baseline: screen}
variants:
  baseline: {}
