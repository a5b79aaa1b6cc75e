# Adds the bonus of random network distillation, at its default weight.
extends: screen
variants:
  rnd: {preprocessors: [..., rnd]}
