from contextlib import closing

import numpy as np
import pytest

from rlpipe.config.environment import EnvConfig
from rlpipe.envs.make import make_envs, make_one
from rlpipe.envs.rollover import undo_rollover


@pytest.mark.parametrize(
    ("reward", "score", "earned"),
    [
        (-999_950, 999_950, 50),
        (-999_900, 1_999_950, 100),  # for the second time
        (-99_800, 99_900, 200),  # Wizard of Wor has five digits
        (-9_990, 9_995, 10),  # and Tutankham four
        (-10_003, -4_000, -10_003),  # Skiing's missed gates
        (-9_500, -4_000, -9_500),
        (-1_000, 15_000, -1_000),
        (-1, 20, -1),
        (999_000, 0, 999_000),
    ],
)
def test_a_rollover_gives_the_points_that_were_earned_and_a_penalty_stays(reward, score, earned):
    assert undo_rollover(reward, score) == earned


@pytest.mark.parametrize("env", [{"game": "asterix", "observe": ["ram"]}, {"id": "ale_py:ALE/Asterix-v5"}])
def test_asterix_goes_on_past_a_million(env):
    with closing(make_one(EnvConfig(**env))) as game:
        game.reset(seed=0)
        rng, rewards = np.random.default_rng(0), []
        for step in range(250):
            if step == 30:
                for address, digits in {0x5E: 0x99, 0x5F: 0x99, 0x60: 0x50}.items():
                    game.unwrapped.ale.setRAM(address, digits)
            rewards.append(game.step(rng.integers(9))[1])
    assert min(rewards) == 0 and 1_000_000 <= sum(rewards) < 1_002_000


def test_the_vector_emulator_follows_each_lanes_score(monkeypatch):
    """Its RAM cannot be set, so its rewards are replaced."""
    paid = iter([[999_950, 0], [-999_900, -999_900]])
    with closing(make_envs(EnvConfig(game="asterix"), 2, 1)) as envs:
        envs.reset(np.array([0, 1]))
        recv = envs._ale.recv

        def with_rewards():
            frames, _, *rest = recv()
            return frames, np.array(next(paid), np.int32), *rest

        monkeypatch.setattr(envs._ale, "recv", with_rewards)
        rewards = [envs.step(np.zeros((2, 1), np.int64)).reward.tolist() for _ in range(2)]
    assert rewards[1] == [100, -999_900]
