# Adds the bonus of random network distillation, at its default weight.
extends: confirm
compare: {max_seeds: 1}
variants:
  rnd: {preprocessors: [..., rnd]}
