# Does it help to see nothing but the objects? Both variants observe RAM, so that they run on the same emulator.
extends: sprint2
env: {game: pong, observe: [pixels, ram], hide: [ram]}
variants:
  baseline: {}
  masks: {preprocessors: ["object_masks.py:PongMasks", ...]}
