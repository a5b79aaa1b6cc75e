# Shows a step's last frame, and not the maximum of its last two.
extends: confirm
compare: {max_seeds: 1}
variants:
  no_max_pool: {env: {max_pool: false}}
