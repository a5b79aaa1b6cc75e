# Shows red, green and blue, and not grey.
extends: confirm
compare: {max_seeds: 2}
variants:
  color: {env: {color: true}}
