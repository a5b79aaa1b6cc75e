# Replaces each raw frame with its Sobel edges, before the preset's stages.
extends: screen
variants:
  edges: {preprocessors: [edges, ...]}
