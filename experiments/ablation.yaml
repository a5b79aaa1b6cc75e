# Which of the preset's preprocessors matter? Each variant goes without one of them.
extends: sprint2
steps: 200k
sweep: {env.game: [assault, breakout, ms_pacman]}
compare: {max_seeds: 5}
variants:
  baseline: {}
  no_standardizing: {preprocessors: [..., {replace: standardize_obs, with: scale_obs}]}  # only divides by 255
  no_difference: {preprocessors: [..., {remove: frame_difference}]}
  no_clipping: {preprocessors: [..., {remove: clip_reward}]}
  no_life_penalty: {preprocessors: [..., {remove: adaptive_life_penalty}]}
