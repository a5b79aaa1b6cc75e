from rlpipe import Preprocessor


class Mirror(Preprocessor):  # swaps left and right in every frame
    def preprocess_obs(self, obs):
        return obs.flip(-1)
