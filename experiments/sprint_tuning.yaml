# A search around the preset `sprint`: rlpipe tune experiments/sprint_tuning.yaml --jobs 2
# Pong is where the recipe starts most slowly. A trial is the first 300k steps of a whole run.
extends: sprint
env: {game: pong}
threads: 1
learner: {anneal_steps: 500k}
tune:
  trials: 8
  batch: 2
  seeds: [103]
  steps: 300k
  prune: false   # the first third of a run says little about its end
  space:
    learner.lr: {low: 1.3e-3, high: 2.2e-3, log: true}
    learner.optimizer.weight_decay: {low: 0.2, high: 0.7, log: true}
    learner.gamma: {low: 0.965, high: 0.985}
    learner.gae_lambda: {low: 0.78, high: 0.9}
    learner.entropy_weight: {low: 0.025, high: 0.055, log: true}
    learner.value_weight: {low: 0.5, high: 3.0, log: true}
