# breakout.yaml
extends: sprint2
env: {game: breakout}
steps: 60k
sweep: {seed: [1, 2]}
