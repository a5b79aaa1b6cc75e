# A change that should make no difference, as a test of the screen.
extends: screen
variants:
  mirror: {preprocessors: [..., mirror.py:Mirror]}
