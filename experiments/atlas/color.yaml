# Shows red, green and blue, and not grey.
extends: screen
variants:
  color: {env: {color: true}}
