# CleanRL's PPO recipe on Breakout: 10M steps, which is hours on a CPU.
extends: standard
env: {game: breakout}
