# Shows a step's last frame, and not the maximum of its last two.
extends: screen
variants:
  no_max_pool: {env: {max_pool: false}}
