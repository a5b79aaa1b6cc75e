"""Real play to try preprocessors on."""

import torch

from rlpipe.data.buffer import Rollout
from rlpipe.learners.contract import Learner, Task
from rlpipe.system.seeds import Stream, seeded
from rlpipe.training.assemble import Assembly
from rlpipe.training.collector import playing


@torch.no_grad()
def shoot(parts: Assembly, steps: int, lanes: int, *, at_random: bool) -> Rollout:
    """Random play is the same for any chain."""
    config = parts.config
    with (
        seeded(Stream.WARMUP, config.seed, device=parts.device) as generator,
        playing(parts, (Stream.WARMUP_GAMES, config.seed), lanes, steps) as collector,
    ):
        return collector.collect(generator, at_random=at_random)


class Spectator(Learner):
    """Stands in for a run's learner where only its preprocessors are wanted. They take their discount from it."""

    augments = takes_bonuses = True

    def __init__(self, task: Task, gamma: float) -> None:
        super().__init__(task)
