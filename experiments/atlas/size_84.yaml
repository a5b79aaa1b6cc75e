# Shows the customary 84 x 84 pixels, and not 42 x 42.
extends: screen
variants:
  size_84: {env: {size: 84}}
