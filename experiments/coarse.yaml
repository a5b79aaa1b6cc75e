# coarse.yaml
extends: screen
variants:
  coarse: {preprocessors: [..., coarse.py:Coarse]}  # ... is the preset's own list
