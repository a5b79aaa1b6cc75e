# Leaves the rewards as the game pays them.
extends: screen
variants:
  no_clipping: {preprocessors: [..., {remove: clip_reward}]}
