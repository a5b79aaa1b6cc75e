from rlpipe import Preprocessor


class Squash(Preprocessor):  # brings faint and strong signals closer together
    def __init__(self, power: float = 0.5):
        super().__init__()
        self.power = power

    def preprocess_obs(self, obs):
        return obs.sign() * obs.abs() ** self.power
