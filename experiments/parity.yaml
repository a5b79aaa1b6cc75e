# The first million steps of the preset standard, with the rate annealed as for all ten million.
extends: breakout_standard.yaml
steps: 1M
learner: {anneal_steps: 10M}
