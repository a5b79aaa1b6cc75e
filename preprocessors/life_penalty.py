from typing import Literal

from torch import Tensor

from rlpipe import Bonus, Transitions


class LifePenalty(Bonus):
    """Takes `weight` off the reward when a life is lost.

    r - weight * life_lost

    A game that has no lives, such as Pong, is never penalised. With `when: return_ends`, the penalty is instead for
    every game over, won or lost, and for a lost life only if the protocol ends the return there.
    """

    stream = False

    def __init__(self, weight: float = 1.0, when: Literal["life_lost", "return_ends"] = "life_lost") -> None:
        super().__init__()
        self.weight, self.when = weight, when

    def bonus(self, transitions: Transitions) -> Tensor:
        penalised = transitions.life_lost if self.when == "life_lost" else ~transitions.nonterminal
        return -self.weight * penalised.float()
