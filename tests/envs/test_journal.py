import copy
from contextlib import closing

import numpy as np
import pytest

from rlpipe.config.environment import EnvConfig
from rlpipe.envs import journal
from rlpipe.envs.episodes import EpisodeTracker
from rlpipe.envs.make import make_envs
from support import toy

ENVS = {
    "sticky": {"game": "breakout", "protocol": "sticky", "sticky_actions": 0.6, "size": 42},
    "ram": {"game": "breakout", "sticky_actions": 0.6, "observe": ["ram"], "max_frames": 300},
    "cartpole": {"id": "CartPole-v1", "previous_action": True, "previous_reward": True},
    "subprocesses": {"id": "CartPole-v1", "subprocesses": True},
}


def play(tracker, steps, seed):
    rng, seen = np.random.default_rng(seed), []
    for _ in range(steps):
        tracker.send(rng.integers(tracker.envs.actions.classes, size=(2, 1)))
        outcome, episodes = tracker.recv()
        seen.append(({key: value.tobytes() for key, value in (outcome | tracker.now).items()}, episodes))
    return seen


@pytest.mark.parametrize("name", ENVS)
def test_replay_restores_games_in_mid_play_with_logs_that_stay_short(name, monkeypatch):
    monkeypatch.setattr(journal, "RESEED_AFTER", 30)
    config = EnvConfig(**ENVS[name])
    with closing(make_envs(config, 2, 1)) as envs, closing(make_envs(config, 2, 1)) as others:
        original, restored = (EpisodeTracker(each, config, (1, 7), range(2)) for each in (envs, others))
        original.start()
        play(original, 330, seed=0)
        state = copy.deepcopy(original.state_dict())
        assert len(state["actions"]) < 330 and (state["seedings"] > 1).all()
        assert restored.restore(state)
        assert play(restored, 150, seed=1) == play(original, 150, seed=1)


def test_an_environment_that_does_not_replay_is_noticed_and_starts_afresh():
    config = EnvConfig(**toy("Scripted", lengths=[50], fault="unrepeatable"))
    original, restored = (EpisodeTracker(make_envs(config, 2, 1), config, (1, 7), range(2)) for _ in range(2))
    original.start()
    play(original, 5, seed=0)
    assert not restored.restore(original.state_dict())
    assert restored.now["first"].all()


def test_neighbouring_run_seeds_share_no_stream():
    seeds = np.concatenate([journal.Journal(None, (1, seed), range(64))._seeds() for seed in range(50)])
    assert len(set(seeds.tolist())) == 64 * 50 and seeds.min() >= 0 and seeds.max() < 2**31


@pytest.mark.parametrize(("threads", "num_envs"), [(1, 16), (2, 8), (16, 64), (64, 8)])
def test_reseeding_costs_under_3_percent_even_at_the_emulators_own_speed(threads, num_envs):
    interval = journal.reseed_interval(EnvConfig(game="pong", num_envs=num_envs), threads)
    steps_at_once, steps_that_a_seeding_takes = min(threads, num_envs), 440
    assert 0.02 < steps_that_a_seeding_takes / (interval / steps_at_once) < 0.03


def test_a_restored_journal_keeps_the_interval_that_it_was_saved_with():
    config = EnvConfig(id="CartPole-v1")
    original, restored = (EpisodeTracker(make_envs(config, 2, 1), config, (1, 7), range(2), each) for each in (30, 900))
    original.start()
    play(original, 20, seed=0)
    assert restored.restore(original.state_dict())
    assert play(restored, 150, seed=1) == play(original, 150, seed=1)
