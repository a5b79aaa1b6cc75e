import cv2
import pytest

import rlpipe
from support import TINY_CARTPOLE, TINY_PONG, cli, rows, settings, toy


def frames(path):
    video, found = cv2.VideoCapture(path), []
    while (frame := video.read()[1]) is not None:
        found.append(frame)
    return found


@pytest.fixture
def unfilmed(monkeypatch):
    """Collects the number of each video's pictures, which are not drawn."""
    counts = []
    monkeypatch.setattr("rlpipe.video.recording.picture", lambda envs, pixels: None)
    monkeypatch.setattr("rlpipe.video.recording.for_viewing", lambda env: env)
    monkeypatch.setattr("rlpipe.video.recording.encode", lambda pictures, *_: counts.append(len(list(pictures))))
    return counts


@pytest.mark.parametrize(
    "env", [{"id": "CartPole-v1", "double_buffer": True}, {"id": "Pendulum-v1", "kwargs": {"max_episode_steps": 9}}]
)
def test_every_game_replays_to_its_score_across_reseedings_and_a_crash(env, unfilmed, monkeypatch):
    monkeypatch.setattr("rlpipe.envs.journal.RESEED_AFTER", 25)
    values = settings(TINY_CARTPOLE, env=env | {"num_envs": 4}, steps=384, checkpoint={"every_steps": 128})
    (folder,) = rlpipe.run(settings(values, steps=256))
    (folder / "checkpoint.pt").unlink()  # so that the log holds actions and seeds from after the checkpoint
    rlpipe.run(settings(values, learner__anneal_steps=None))
    games = rows(folder / "episodes.csv")
    for number, game in enumerate(games, start=1):
        assert f"logged score of {game['score']}." in cli("replay", folder, "--episode", number).stdout
    assert len(games) > 8 and unfilmed == [int(game["length"]) + 1 for game in games]


def test_an_atari_game_under_sticky_actions_is_filmed_in_colour_from_a_byte_a_step():
    env = TINY_PONG["env"] | {"game": "breakout", "protocol": "sticky", "max_frames": 240}
    (folder,) = rlpipe.run(settings(TINY_PONG, env=env, steps=256))
    assert (folder / "actions.bin").stat().st_size == 256
    assert "episode 4 of 4" in cli("replay", folder, "--episode", "last", "-o", "last.mp4").stdout
    pictures = frames("last.mp4")
    assert len(pictures) == 61 and (pictures[-1][..., 2].astype(int) - pictures[-1][..., 0]).max() > 80


def test_a_replay_that_goes_otherwise_says_so(unfilmed):
    (folder,) = rlpipe.run(TINY_CARTPOLE)
    assert "from 1 to" in cli("replay", folder, "--episode", 0).stderr
    (folder / "actions.bin").write_bytes(bytes(256))
    result = cli("replay", folder)
    assert result.exit_code == 1 and "and the log has" in result.stderr


def test_a_run_without_the_log_is_told_so_and_keeps_one_from_its_next_seed_on(unfilmed, monkeypatch):
    monkeypatch.setattr("rlpipe.envs.journal.RESEED_AFTER", 5)
    values = settings(TINY_CARTPOLE, env=toy("Scripted", lengths=[6]) | {"num_envs": 4})
    (folder,) = rlpipe.run(settings(values, steps=64))
    for name in ("actions.bin", "seeds.bin"):
        (folder / name).unlink()
    assert "no log of its actions" in cli("replay", folder).stderr
    rlpipe.run(values)
    assert "Pick a later episode" in cli("replay", folder, "--episode", 1).stderr
    assert cli("replay", folder, "--episode", "last").exit_code == 0
