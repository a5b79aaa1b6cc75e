from torch import Tensor

from rlpipe import Bonus, Transitions


class LifePenalty(Bonus):
    """Takes `weight` off the reward at a game over, and at a lost life if the protocol ends the return there.

    r - weight * (1 - nonterminal)

    A time limit costs nothing, and a game that is won costs as much as one that is lost.
    """

    stream = False

    def __init__(self, weight: float = 1.0) -> None:
        super().__init__()
        self.weight = weight

    def bonus(self, transitions: Transitions) -> Tensor:
        return -self.weight * (~transitions.nonterminal).float()
