# Shifts each observation by up to 2 of its 42 pixels, as DrQ does by 4 of 84.
extends: screen
variants:
  random_shift: {preprocessors: [..., {type: random_shift, pad: 2}]}
