# coarse.py
from torch.nn.functional import avg_pool2d

from rlpipe import Preprocessor


class Coarse(Preprocessor):  # does the agent need so much detail?
    def __init__(self, block: int = 6):
        super().__init__()
        self.block = block

    def preprocess_obs(self, obs):
        return avg_pool2d(obs, self.block) * self.block  # averaging alone would leave the values faint
