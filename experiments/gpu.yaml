# Sized for one large GPU and 16 or more cores. It has not run on a GPU.
env: {game: breakout, num_envs: 128, double_buffer: true}
steps: 10M
precision: bf16
compile: true
deterministic: false  # deterministic kernels keep the compiler from fusing the buffer's writes
learner: {rollout: 32, minibatch: 1024, lr: 5e-4}
