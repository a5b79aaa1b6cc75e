# Shows the four frames, and not their differences.
extends: screen
variants:
  no_difference: {preprocessors: [..., {remove: frame_difference}]}
