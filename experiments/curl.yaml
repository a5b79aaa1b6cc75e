# Does a contrastive loss add anything to the augmentation that it needs?
extends: fast
env: {game: pong}
preprocessors: [..., {type: random_shift, pad: 2}]
learner: {augmentation: direct}
variants:
  baseline: {}
  curl: {learner: "curl.py:CURL"}
