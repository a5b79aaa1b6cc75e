# Takes the signed square root of the network's input.
extends: screen
variants:
  squash: {preprocessors: [..., ../squash.py:Squash]}
