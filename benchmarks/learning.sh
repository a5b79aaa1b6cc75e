#!/bin/sh
# The learning results in docs/evidence/scores.md. Run it from the repository's root; it resumes if it is stopped.
set -eu
out=${1:-results/learning}
train() { file=$1; shift; rlpipe run "experiments/$file.yaml" --out "$out" --set threads=1 "$@"; }

train cartpole --set 'sweep.seed=[4, 5, 6]'
train pendulum --set seed=101
for name in cartpole_memory cartpole_q pong_q pong_lstm; do
  train "$name" --set seed=201
done
rlpipe status "$out"
