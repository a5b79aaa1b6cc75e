"""What each trick for a CPU gains: a run with all of them, beside one without it, on the recipe that it is meant for.

A trick that gains under 3% on every machine is not worth its code.
"""

import argparse
import os
from collections.abc import Callable
from typing import NamedTuple
from unittest import mock

from common import machine, print_table
from race import ours, race, ratio
from speed import VECTORS

from rlpipe.system.machine import prepare_process

# Shorter rollouts than the presets' keep the turns close in time, and the work for each step the same.
RECIPES = {
    "`standard`": ours(256, learner={"rollout": 32}),
    "`sprint2`": ours(512, extends="sprint2", learner={"rollout": 32}),
    "`sprint2` on one thread": ours(512, extends="sprint2", learner={"rollout": 32}, threads=1),
    "An LSTM on vectors": ours(**VECTORS),
}


class Trick(NamedTuple):
    recipes: list[str]
    switch_off: Callable[[], None]  # in place of `prepare_process`
    busy: bool = False  # whether it is for a machine with other work


def replacing(name: str, plain: object) -> Callable[[], None]:
    def switch_off() -> None:
        prepare_process()
        mock.patch(name, plain).start()

    return switch_off


def setting(name: str, value: str) -> Callable[[], None]:
    def switch_off() -> None:
        os.environ[name] = value
        prepare_process()

    return switch_off


def keep_malloc() -> None:
    with mock.patch("platform.libc_ver", return_value=("", "")):
        prepare_process()


IMAGES, SMALL = ["`standard`", "`sprint2`"], ["An LSTM on vectors"]
TRICKS = {
    "Sums in memory order": Trick(
        IMAGES[1:], replacing("rlpipe.buffer.moments.sum_samples", lambda values: values.sum(0))
    ),
    "Learning reuses the inputs of acting": Trick(
        ["`sprint2` on one thread"], replacing("rlpipe.learners.input_cache._MOST_BYTES", 0)
    ),
    "The fused LSTM": Trick(SMALL, replacing("rlpipe.networks.recurrent.fused_lstm", lambda *arguments: None)),
    "malloc keeps its memory": Trick(IMAGES[:1], keep_malloc),
    "Idle threads sleep soon": Trick(IMAGES[1:], setting("GOMP_SPINCOUNT", "300000"), busy=True),  # libgomp's default
    "One thread for small networks": Trick(
        SMALL, replacing("rlpipe.session.train_run.is_light", lambda parts: False), True
    ),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=21)
    parser.add_argument("tricks", nargs="*", default=list(TRICKS), help="By default, all.")
    options = parser.parse_args()
    rounds = options.rounds
    table = [["Trick", "Recipe", "Gain"]]
    for busy in (False, True):
        for recipe, whole in RECIPES.items():
            names = [name for name in options.tricks if recipe in TRICKS[name].recipes and TRICKS[name].busy == busy]
            if others := {name: whole.without(name) for name in names}:
                race([whole, *others.values()], rounds, busy)
            where = f"{recipe}, beside a busy process" if busy else recipe
            table += [[name, where, ratio(whole.total[-rounds:], other.total)] for name, other in others.items()]
    print(f"{machine()}, {rounds} rounds\n")
    print_table(table)


if __name__ == "__main__":
    main()
