from torch import Tensor

from rlpipe import Bonus, RunningMoments, Transitions


class AdaptiveLifePenalty(Bonus):
    """Charges for a lost life what `steps` steps have earned on average, and at most `limit`.

    r - clamp(steps * mean(r), 0, limit) * life_lost

    Where rewards are rare, a fixed penalty drowns them, and the agent learns only to stay alive. This penalty stays
    small until the agent has something to lose. The mean is of the rewards that reach this stage.
    """

    stream = False

    def __init__(self, steps: float = 50.0, limit: float = 1.0) -> None:
        super().__init__()
        if steps < 0 or limit < 0:
            raise ValueError("steps and limit cannot be negative")
        self.steps, self.limit = steps, limit
        self.moments = RunningMoments(())

    def update_rew(self, reward: Tensor, nonterminal: Tensor, valid: Tensor) -> None:
        self.moments.update(reward, valid)

    def cost(self) -> Tensor:
        return (self.steps * self.moments.mean).clamp(0, self.limit).float()

    def bonus(self, transitions: Transitions) -> Tensor:
        return -self.cost() * transitions.life_lost.float()

    def metrics(self) -> dict[str, Tensor | float]:
        return {"cost": self.cost()}
