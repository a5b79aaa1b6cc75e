# Replaces each raw frame with its Sobel edges, before the preset's stages.
extends: confirm
compare: {max_seeds: 2}
variants:
  edges: {preprocessors: [edges, ...]}
