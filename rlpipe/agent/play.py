"""Plays whole episodes with a learner that learns nothing from them."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

import torch

from rlpipe.envs.episodes import Episode
from rlpipe.system.devices import kernel_settings
from rlpipe.system.seeds import Stream, seeded
from rlpipe.train.build import Assembly
from rlpipe.train.collector import Collector, playing

MAX_LANES = 16
TIME_LIMIT = 100_000  # steps, for an environment without a limit of its own


def evaluation_entropy(parts: Assembly, seed: int) -> tuple[int, ...]:
    """Returns entropy that no training or warm-up episode has."""
    return Stream.EVALUATION_EPISODES, parts.config.seed, seed


@contextmanager
def evaluating(parts: Assembly, lanes: int, seed: int) -> Iterator[tuple[Collector, torch.Generator]]:
    """Yields a collector that takes one step at a time, and the generator for it."""
    with (
        kernel_settings(parts.config.precision, parts.config.deterministic, parts.device),
        seeded(Stream.EVALUATION, parts.config.seed, seed, device=parts.device) as generator,
        playing(parts, evaluation_entropy(parts, seed), lanes, rollout=1, time_limit=TIME_LIMIT) as collector,
    ):
        yield collector, generator


def play_episodes(
    parts: Assembly,
    episodes: int,
    *,
    greedy: bool,
    seed: int,
    lanes: int = MAX_LANES,
    stop: Callable[[], int] = lambda: 0,
) -> list[Episode]:
    """Plays whole episodes. Each lane's share is fixed beforehand. Taking the first to end would favour short ones.

    For the same reason, no episode is returned once `stop` says so.
    """
    lanes = min(lanes, episodes)
    owed = [len(range(lane, episodes, lanes)) for lane in range(lanes)]
    played = []
    with evaluating(parts, lanes, seed) as (collector, generator):
        while any(owed):
            if stop():
                return []
            collector.collect(generator, greedy=greedy)
            for _, episode in collector.drain_episodes():
                if owed[episode.env]:
                    owed[episode.env] -= 1
                    played.append(episode)
    return played
