"""Names the plugins that a run gets where its settings name none. No other part of the core chooses a plugin."""

DEFAULT_LEARNER = "ppo"
IMAGE_ENCODER = "nature_cnn"
VECTOR_ENCODER = "mlp"

BYTES_STAGE = "scale_obs"
PREVIOUS_REWARD_STAGE = "symlog_obs"
REWARD_STAGE = "clip_reward"
DEFAULT_STAGES = (BYTES_STAGE, PREVIOUS_REWARD_STAGE, REWARD_STAGE)  # all that a default list can hold, in order
