"""These also pin each fact about the emulator that the code relies on."""

from contextlib import closing

import gymnasium
import numpy as np
import pytest
from gymnasium.wrappers import AtariPreprocessing

from rlpipe.config.environment import EnvConfig
from rlpipe.config.experiment import read_experiment
from rlpipe.config.games import WITHOUT_FIRE, all_games
from rlpipe.envs.atari import bare_game
from rlpipe.envs.episodes import EpisodeTracker
from rlpipe.envs.make import make_envs, probe_spaces
from rlpipe.errors import InputError


def tracker(lanes=1, threads=1, entropy=(1, 1), **env):
    config = EnvConfig(**env)
    tracked = EpisodeTracker(make_envs(config, lanes, threads), config, entropy, range(lanes))
    tracked.start()
    return tracked


def play(tracked, steps, seed=0):
    rng = np.random.default_rng(seed)
    for _ in range(steps):
        tracked.send(rng.integers(tracked.envs.actions.classes, size=(len(tracked.lanes), 1)))
        yield *tracked.recv(), tracked.now


@pytest.mark.parametrize(("game", "name", "size"), [("pong", "Pong", 84), ("breakout", "Breakout", 42)])
def test_frames_equal_those_of_gymnasiums_wrapper(game, name, size):
    single = gymnasium.make(f"ALE/{name}-v5", frameskip=1, repeat_action_probability=0)
    reference, rng = AtariPreprocessing(single, noop_max=0, screen_size=size), np.random.default_rng(0)
    with closing(make_envs(EnvConfig(game=game, size=size, noop_max=0, fire_reset=False), 1, 1)) as envs:
        envs.reset(np.array([3]))
        reference.reset(seed=3)
        frames = set()
        for action in rng.integers(4, size=90):
            frame = envs.step(np.array([[action]])).obs["pixels"][0, 0]
            np.testing.assert_array_equal(frame, reference.step(action)[0])
            frames.add(frame.tobytes())
    assert len(frames) > 30


@pytest.mark.parametrize("observe", [["pixels", "lives"], ["ram", "lives"]])
@pytest.mark.parametrize("terminal_on_life_loss", [True, False])
def test_a_lost_life_only_ends_the_return_and_the_score_is_the_whole_unclipped_game(terminal_on_life_loss, observe):
    steps = []
    for outcome, episodes, now in play(
        tracker(game="qbert", observe=observe, terminal_on_life_loss=terminal_on_life_loss), 2000
    ):
        steps.append((outcome["reward"][0], outcome["nonterminal"][0], now["first"][0], now["obs/lives"][0, 0]))
        if episodes:
            break
    rewards, nonterminal, first, lives = map(np.array, zip(*steps, strict=True))
    assert (episodes[0].score, episodes[0].length, episodes[0].truncated) == (rewards.sum(), len(steps), False)
    assert rewards.max() >= 25 and not first.any() and lives[0] == 4
    assert (~nonterminal).sum() == (4 if terminal_on_life_loss else 1)


def test_the_step_after_a_time_limit_only_resets():
    steps = list(play(tracker(game="pong", max_frames=40, noop_max=0, fire_reset=False), 12))
    flags = [
        (bool(o["valid"][0]), bool(o["nonterminal"][0]), bool(o["truncated"][0]), bool(now["first"][0]))
        for o, _, now in steps
    ]
    assert flags[8:] == [
        (True, True, False, False),
        (True, True, True, False),
        (False, False, False, True),
        (True, True, False, False),
    ]
    assert [(game.length, game.truncated) for _, games, _ in steps for game in games] == [(10, True)]


def test_results_depend_on_the_seed_and_not_on_the_threads():
    def frames(**options):
        *_, (_, _, now) = play(tracker(2, game="breakout", protocol="sticky", **options), 60)
        return now["obs/pixels"].tobytes()

    assert frames(threads=1) == frames(threads=2) != frames(entropy=(1, 2))


@pytest.mark.parametrize("observe", [["pixels"], ["pixels", "ram", "lives"]])
def test_colour_and_size_are_channels_first(observe):
    now = tracker(game="breakout", color=True, size=[40, 30], observe=observe).now
    shapes = {"obs/pixels": (1, 3, 40, 30), "obs/ram": (1, 128), "obs/lives": (1, 1)}
    assert {key: value.shape for key, value in now.items() if key != "first"} == {
        f"obs/{name}": shapes[f"obs/{name}"] for name in observe
    }
    assert now["obs/pixels"][0, 0].sum() > now["obs/pixels"][0, 2].sum()  # its bricks are mostly red


def test_calls_that_would_hang_the_emulator_never_reach_it():
    with closing(make_envs(EnvConfig(game="pong"), 1, 1)) as envs:
        with pytest.raises(ValueError, match="seeds"):
            envs.reset(np.array([-1]))
        envs.reset(np.array([0]))
        for actions in (np.array([[6]]), np.array([[-1]]), np.array([[0.0]]), np.array([[0], [0]])):
            with pytest.raises(ValueError, match="actions must be"):
                envs.send(actions)
        with pytest.raises(RuntimeError, match="without send"):
            envs.recv()
        envs.send(np.array([[5]]))
        with pytest.raises(RuntimeError, match="twice"):
            envs.send(np.array([[0]]))


def test_a_games_spaces_are_known_without_an_emulator(monkeypatch):
    monkeypatch.delattr("rlpipe.envs.atari.AtariVectorEnv")
    first = probe_spaces(EnvConfig(game="pong", size=[20, 30]))
    other = probe_spaces(EnvConfig(game="pong", size=[20, 30], full_action_space=True))
    assert (first.actions.classes, other.actions.classes) == ((6,), (18,))
    assert first.observations["pixels"].shape == (1, 20, 30)


EMULATORS = pytest.mark.parametrize("observe", [["pixels"], ["pixels", "ram"]], ids=["vector", "single"])


def first_serves(**env):
    """Returns the courses that Breakout's first ball takes, over many episodes in which the agent does nothing."""
    tracked = tracker(game="breakout", max_frames=200, **env)
    courses, columns = set(), []
    for _ in range(1200):
        tracked.send(np.zeros((1, 1), np.int64))
        tracked.recv()
        ball = np.flatnonzero(tracked.now["obs/pixels"][0, 0, 45:72, 5:79].any(0))
        columns += ball[:1].tolist()
        if tracked.now["first"][0]:
            courses.add((columns[0] < 37, columns[3] > columns[0]))  # its side, and its direction
            columns = []
    return courses


def test_without_max_pooling_a_frame_is_the_last_of_its_step():
    def frames(**env):
        tracked = tracker(game="breakout", noop_max=0, fire_reset=False, **env)
        seen = []
        for _ in range(160 // env.get("frame_skip", 4)):
            tracked.send(np.ones((1, 1), int))  # FIRE
            tracked.recv()
            seen.append(tracked.now["obs/pixels"].copy())
        return np.array(seen)

    every_fourth = frames(frame_skip=1)[3::4]
    assert np.array_equal(frames(max_pool=False), every_fourth)
    assert not np.array_equal(frames(), every_fourth)


def test_an_emulator_that_always_max_pools_refuses_to_be_told_otherwise():
    with pytest.raises(InputError, match="always max-pools"):
        read_experiment({"env": {"game": "pong", "max_pool": False, "observe": ["pixels", "ram"]}})


@EMULATORS
def test_the_noops_come_before_fire_so_that_breakout_has_all_its_serves(observe):
    assert len(first_serves(observe=observe)) == 4


@EMULATORS
def test_fire_before_the_noops_has_one_serve(observe):
    assert len(first_serves(observe=observe, noops_first=False)) == 1


@pytest.mark.parametrize("full_action_space", [False, True])
def test_both_emulators_play_fire_in_place_of_each_episodes_first_action_and_of_no_other(full_action_space):
    env = {"game": "breakout", "noop_max": 0, "max_frames": 120, "full_action_space": full_action_space}
    vector, single = tracker(**env), tracker(**env, observe=["pixels", "ram"])
    plain = tracker(**env, fire_reset=False)
    for action in [*np.random.default_rng(0).choice([0, 2, 3], 70)]:
        for tracked, played in ((vector, action), (single, action), (plain, 1 if plain.now["first"][0] else action)):
            tracked.send(np.array([[played]]))
            tracked.recv()
        np.testing.assert_array_equal(vector.now["obs/pixels"], plain.now["obs/pixels"])
        if not vector.now["first"][0]:
            np.testing.assert_array_equal(single.now["obs/pixels"], plain.now["obs/pixels"])


@pytest.mark.slow
def test_the_list_of_games_without_fire_is_the_emulators():
    games = set(all_games()) - {"combat", "joust", "maze_craze", "warlords"}
    assert {game for game in games if "FIRE" not in bare_game(game).get_action_meanings()} == WITHOUT_FIRE


@pytest.mark.slow
def test_the_table_of_action_counts_is_the_emulators():
    from ale_py import roms

    from rlpipe.envs.action_counts import count_actions
    from rlpipe.envs.make import action_meanings

    games = set(roms.get_all_rom_ids()) - {"combat", "joust", "maze_craze", "warlords"}
    for game in games:
        assert count_actions(game, False) == len(action_meanings(EnvConfig(game=game))), game
