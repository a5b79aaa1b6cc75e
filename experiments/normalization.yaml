# Does observation normalisation matter on Atari? 30 runs, of seven to twenty minutes on one core each.
extends: fast
steps: 400k
threads: 1
sweep:
  seed: [21, 22, 23]
  env.game: [pong, breakout, qbert, seaquest, space_invaders]
variants:
  scale_obs: {preprocessors: [scale_obs, clip_reward]}
  standardize_obs: {}   # the preset's own
