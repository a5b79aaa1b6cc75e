"""Sets the start of an episode beside that of the classic wrappers, on the 26 games of Atari 100k.

For each number of no-ops it checks that rlpipe reaches the RAM that Stable-Baselines3's wrappers have after their FIRE.
It then plays no further action, to see whether `env.noops_first: false` gives the same episode at another time, or
another episode. The exit status is 1 if any start is not the classic one.
"""

import sys
from collections.abc import Iterator

import numpy as np
from ale_py import Action
from ale_py.env import AtariEnv
from common import print_table
from stable_baselines3.common.atari_wrappers import MaxAndSkipEnv, NoopResetEnv

from rlpipe.config.environment import EnvConfig
from rlpipe.config.games import FRAME_SKIP, SUITES
from rlpipe.envs.atari import SingleAtari, bare_game

STARTS = 12
FRAMES = 600  # that are played after each start


def idle(game: AtariEnv, frames: int) -> Iterator[bytes]:
    """Yields each screen while the player does nothing."""
    for _ in range(frames):
        game.ale.act(Action.NOOP)
        yield game.ale.getScreen().tobytes()


def compare_starts(name: str) -> tuple[int, int]:
    """Returns how many starts equal the classic one, and how many lead to a screen that FIRE first never shows."""
    ours = SingleAtari(EnvConfig(game=name))
    theirs = bare_game(name, frameskip=1, repeat_action_probability=0)
    noops = NoopResetEnv(theirs)
    classic = MaxAndSkipEnv(noops, FRAME_SKIP)
    fire_first = bare_game(name, frameskip=1, repeat_action_probability=0)
    has_fire = "FIRE" in theirs.get_action_meanings()

    equal = 0
    other_course = 0
    for seed in range(STARTS):
        ours.reset(seed=seed)
        noops.override_num_noops = ours.unwrapped.ale.getEpisodeFrameNumber()
        classic.reset(seed=seed)
        ours.step(0)
        classic.step(1 if has_fire else 0)
        equal += np.array_equal(ours.unwrapped.ale.getRAM(), theirs.ale.getRAM())

        if seed == 0:
            fire_first.reset(seed=seed)
            fire_first.step(1 if has_fire else 0)
            known_screens = set(idle(fire_first, FRAMES + 100))
        other_course += not set(list(idle(theirs, FRAMES))[50:]) <= known_screens
    return equal, other_course


def main() -> None:
    counts = {game: compare_starts(game) for game in SUITES["atari100k"]}
    rows = [[game, f"{equal} of {STARTS}", f"{other} of {STARTS}"] for game, (equal, other) in counts.items()]
    print_table([["Game", "Starts that equal the classic one", "Starts that FIRE first never leads to"], *rows])
    if any(equal < STARTS for equal, _ in counts.values()):
        sys.exit("Some starts are not the classic ones.")


if __name__ == "__main__":
    main()
