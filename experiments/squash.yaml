# The tutorial's experiment, in one file. Its runs are those of `rlpipe compare experiments/squash.yaml --max-seeds 3`.
extends: sprint2
env: {game: breakout}
steps: 60k
variants:
  baseline: {}
  squash: {preprocessors: [..., squash.py:Squash]}
