import pytest

import rlpipe
from support import TINY_CARTPOLE, outcome, settings


class Raw(rlpipe.PPO):
    def normalize_advantages(self, advantage, valid):
        return advantage


class Misspelt(rlpipe.PPO):
    def normalise_advantages(self, advantage, valid):
        return advantage


class Flattened(rlpipe.PPO):
    def normalize_advantages(self, advantage, valid):
        return advantage[valid]


def weights(out, **changes):
    (folder,) = rlpipe.run(settings(TINY_CARTPOLE, **changes), out=out, quiet=True)
    return outcome(folder)["learner"]


def test_a_subclass_decides_how_advantages_are_normalised():
    own = weights("own", learner__type=Raw)
    assert own == weights("off", learner__normalize_advantages=False) != weights("usual")


@pytest.mark.parametrize(("learner", "cause"), [(Misspelt, "Rename it to normalize_adv"), (Flattened, "for each row")])
def test_a_hook_that_would_not_run_as_written_is_refused(learner, cause):
    with pytest.raises((rlpipe.InputError, rlpipe.RunError), match=cause):
        weights("results", learner__type=learner)
