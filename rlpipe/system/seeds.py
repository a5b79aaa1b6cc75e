"""Derives every random stream of a run from its seed.

A stream is named by its purpose and position, such as the update's number, so a checkpoint holds no random state.
"""

import random
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from enum import IntEnum

import numpy as np
import torch

_GLOBAL_STATE = threading.RLock()  # a process has one, so threads take turns with it


class Stream(IntEnum):
    TRAINING_EPISODES = 1
    WARMUP_EPISODES = 2
    EVALUATION_EPISODES = 3
    PREPROCESSORS = 4
    NETWORK = 5
    UPDATE = 6
    WARMUP = 7
    EVALUATION = 8
    STAGE_BONUS = 9
    STAGE_LOSS = 10
    WARMUP_STATISTICS = 11
    DIAGNOSTICS = 12
    STAGE_STATISTICS = 13


@contextmanager
def seeded(stream: Stream, seed: int, *position: int, device: torch.device) -> Iterator[torch.Generator]:
    """Yields the stream's generator.

    Layers and plugins draw from torch's global state, so that is seeded for the block too, and put back after it.
    """
    own, shared = np.random.SeedSequence((stream, seed), spawn_key=position).generate_state(2, np.uint64).tolist()
    cuda = [device] if device.type == "cuda" else []
    with _GLOBAL_STATE, torch.random.fork_rng(devices=cuda), ExitStack() as stack:
        torch.default_generator.manual_seed(shared)
        if cuda:
            torch.cuda.default_generators[device.index or 0].manual_seed(shared)
        if device.type == "mps":
            stack.callback(torch.mps.set_rng_state, torch.mps.get_rng_state())
            torch.mps.manual_seed(shared)
        yield torch.Generator(device if cuda else "cpu").manual_seed(own)


@contextmanager
def seeded_libraries() -> Iterator[None]:
    """Within `seeded`, seeds the global generators of NumPy and Python as well, and puts them back afterwards."""
    before = np.random.get_state(), random.getstate()
    np.random.seed(torch.initial_seed() % 2**32)
    random.seed(torch.initial_seed())
    try:
        yield
    finally:
        np.random.set_state(before[0])
        random.setstate(before[1])
