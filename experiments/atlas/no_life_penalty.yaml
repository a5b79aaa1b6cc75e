# Charges nothing for a lost life.
extends: screen
variants:
  no_life_penalty: {preprocessors: [..., {remove: adaptive_life_penalty}]}
