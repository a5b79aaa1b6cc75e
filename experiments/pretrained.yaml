# PPO on ResNet-18's ImageNet features, which are computed once for each frame. Needs timm.
extends: fast
env: {game: pong, size: 84}
preprocessors: [pretrained.py:Pretrained, {type: standardize_obs, epsilon: 0.01, clip: 5}, clip_reward]
network: {encoder: {type: mlp, hidden: [256], activation: relu}}
