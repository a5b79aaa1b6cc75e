import torch
from torch import Tensor

from rlpipe import Bonus, Context, Transitions


class DelayReward(Bonus):
    """Pays each reward `steps` steps late (Arjona-Medina et al. 2019).

        r[t - steps] in place of r[t], and all that is still owed where the return or the episode ends

    It delays the reward as it stands at its place in the list.
    """

    stream = False
    repays_rewards = True
    owed: Tensor

    def __init__(self, steps: int = 8) -> None:
        super().__init__()
        if steps < 0:
            raise ValueError("steps must not be negative")
        self.steps = steps

    def setup(self, context: Context) -> None:
        self.register_buffer("owed", torch.zeros(context.num_envs, self.steps))  # the oldest reward is first

    def bonus(self, transitions: Transitions) -> Tensor:
        rewards, paid = transitions.received_reward.where(transitions.valid, 0), []
        for reward, ends in zip(rewards, transitions.last | ~transitions.nonterminal, strict=True):
            queue = torch.cat([self.owed, reward.unsqueeze(1)], dim=1)
            paid.append(queue.sum(1).where(ends, queue[:, 0]))
            self.owed.copy_(queue[:, 1:].masked_fill(ends.unsqueeze(1), 0))
        return torch.stack(paid) - rewards
