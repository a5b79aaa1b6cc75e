"""Real observations and rewards to try preprocessors on."""

from typing import NamedTuple

import torch

from rlpipe.data.batch import Batch
from rlpipe.system.seeds import Stream, seeded
from rlpipe.training.assemble import Assembly
from rlpipe.training.collector import playing


class Footage(NamedTuple):
    obs: Batch  # raw, [T * N, ...], time-major
    outcome: Batch  # reward, nonterminal and valid, [T, N]


def shoot(parts: Assembly, steps: int, lanes: int, *, at_random: bool) -> Footage:
    config = parts.config
    with (
        seeded(Stream.WARMUP, config.seed, device=parts.device) as generator,
        playing(parts, (Stream.WARMUP_GAMES, config.seed), lanes, steps) as collector,
    ):
        rollout = collector.collect(generator, at_random=at_random)
    obs = rollout.rows(torch.arange(rollout.size), parts.chain.keys)
    return Footage(obs, rollout.read(["reward", "nonterminal", "valid"]))
