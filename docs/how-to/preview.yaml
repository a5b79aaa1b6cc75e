extends: fast
env: {game: space_invaders, size: 84}
variants:
  baseline: {}
  motion: {preprocessors: [frame_difference, ..., random_shift]}
  curious: {preprocessors: [..., e3b]}
