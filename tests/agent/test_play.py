import copy
import json
import shutil
import subprocess
import sys
from collections import Counter
from pathlib import Path

import cv2
import numpy as np
import pytest
import torch
from scipy import stats

import rlpipe
from rlpipe.agent import play
from rlpipe.agent.score_checkpoint import summarize
from rlpipe.envs.episodes import Episode
from support import TINY_CARTPOLE, TINY_PONG, assembled, cli, outcome, rows, settings, toy, trainer_for

STANDARDIZED = settings(TINY_CARTPOLE, preprocessors=["standardize_obs", "scale_reward"])


def test_each_lane_plays_its_share_however_short_anothers_games_are(monkeypatch):
    monkeypatch.setattr("rlpipe.envs.journal.Journal._seeds", lambda self: np.arange(2))
    parts = assembled(settings(TINY_CARTPOLE, env=toy("Scripted", lengths=[10, 1000])))
    games = play.play_episodes(parts, 4, greedy=False, seed=0, lanes=2)
    assert Counter(game.length for game in games) == {10: 2, 1000: 2}


def test_a_policy_that_never_fires_in_breakout_stops_at_the_frame_limit():
    env = {"game": "breakout", "max_frames": 2000, "size": 24}
    parts = assembled(settings(TINY_PONG, env=env, learner={"type": "support.plugins:Stubborn"}))
    (game,) = play.play_episodes(parts, 1, greedy=True, seed=0)
    assert game.truncated and 490 <= game.length <= 500


def test_an_environment_without_a_time_limit_gets_one(monkeypatch):
    monkeypatch.setattr(play, "TIME_LIMIT", 50)
    parts = assembled(settings(TINY_CARTPOLE, env=toy("Scripted", lengths=[10**9])))
    assert play.play_episodes(parts, 1, greedy=True, seed=0) == [(50, 50, True, 0)]


def test_evaluation_updates_nothing():
    agent = rlpipe.load_agent(rlpipe.run(STANDARDIZED)[0])
    before = copy.deepcopy(agent.learner.state_dict())
    agent.act(np.full((3, 4), 100.0))
    assert agent.evaluate(3) == agent.evaluate(3) != agent.evaluate(3, seed=1)
    torch.testing.assert_close(agent.learner.state_dict(), before, rtol=0, atol=0)


@pytest.mark.slow
def test_a_new_process_gets_identical_logits():
    batch = "{'obs/state': torch.ones(1, 1, 4), 'first': torch.ones(1, 1).bool(), 'state': torch.zeros(1, 0)}"
    logits = f"learner({batch})[0].log_probs.tolist()"
    with trainer_for(STANDARDIZED) as trainer:
        for _ in range(4):
            trainer.update()
    rlpipe.run(STANDARDIZED)
    script = f"import rlpipe, torch; learner = rlpipe.load_agent('results', 'cpu').learner; print({logits})"
    printed = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout
    assert json.loads(printed) == eval(logits, {"learner": trainer.learner, "torch": torch})


def test_evaluating_during_training_does_not_change_its_course():
    plain = outcome(rlpipe.run(STANDARDIZED, out="plain")[0])
    (folder,) = rlpipe.run(settings(STANDARDIZED, evaluation={"every_steps": 100, "episodes": 3}))
    assert [row["step"] for row in rows(folder / "evaluations.csv")] == ["128"] * 3 + ["256"] * 3
    assert outcome(folder).items() > plain.items()
    assert cli("plot", folder, "-y", "eval_score").exit_code == 0


def test_an_agent_refuses_observations_that_were_already_scaled():
    agent = rlpipe.load_agent(rlpipe.run(settings(TINY_PONG, steps=32))[0])
    assert agent.act(np.zeros((5, 4, 24, 24), np.uint8))[0].shape == (5,)
    with pytest.raises(TypeError, match="raw uint8"):
        agent.act(np.zeros((5, 4, 24, 24), np.float32))
    with pytest.raises(ValueError, match=r"shape \[N, 4, 24, 24\]"):
        agent.act(np.zeros((5, 24, 24, 4), np.uint8))


def test_the_summary_has_an_interval_and_the_human_normalised_score():
    games = [Episode(score, 1, False, 0) for score in (12.6, 14.6, 16.6)]
    summary = summarize(games, game="pong", step=1, protocol="classic", greedy=False, seed=0)
    margin = stats.t.ppf(0.975, 1.5) * 2 / 3**0.5
    assert [summary[key] for key in ("low", "high", "human_normalized")] == pytest.approx(
        [14.6 - margin, 14.6 + margin, 1]
    )


def test_eval_saves_its_scores_and_writes_a_colour_video_beside_the_networks_input(capfd):
    (folder,) = rlpipe.run(settings(TINY_PONG, steps=32))
    assert cli("eval", folder, "--video", "game.avi").exit_code == 2
    cli("eval", folder, "--episodes", 2)
    result = cli(
        "eval", folder, "--episodes", 1, "--greedy", "--protocol", "sticky", "--video", "game.webm", "--show-input"
    )
    assert "Mean score" in result.stdout and "Human-normalised" in result.stdout
    assert "OpenCV" not in result.stderr + capfd.readouterr().err
    saved = json.loads((folder / "eval.json").read_text())
    assert [(len(entry["scores"]), entry["greedy"], entry["protocol"][:6]) for entry in saved] == [
        (2, False, "classi"),
        (1, True, "sticky"),
    ]
    video, frames = cv2.VideoCapture("game.webm"), []
    while (frame := video.read()[1]) is not None:
        frames.append(frame)
    assert len(frames) == 41 and frames[-1].shape == (420, 320 + 420, 3) and b"V_VP8" in Path("game.webm").read_bytes()
    blue, _, red = frames[-1][200, 100].astype(int)
    assert red > blue + 80  # Pong's brown


def test_the_checkpoint_that_is_named_is_the_one_that_plays():
    (folder,) = rlpipe.run(settings(TINY_CARTPOLE, checkpoint={"every_steps": 64}))
    (folder / "kept").mkdir()
    shutil.copy(folder / "checkpoint.previous.pt", folder / "kept/best")
    names = ("checkpoint.previous.pt", "kept/best", "config.yaml")
    assert [rlpipe.load_agent(folder / name).step for name in names] == [192, 192, 256]
    (folder / "checkpoint.pt").write_text("cut")
    assert (
        "checkpoint.pt is damaged" in (result := cli("eval", folder / "checkpoint.pt")).stderr and result.exit_code == 1
    )


def test_scores_are_saved_before_they_are_printed(monkeypatch):
    def closed(*_, **__):
        raise BrokenPipeError

    (folder,) = rlpipe.run(TINY_CARTPOLE)
    (folder / "eval.json").write_text("[{")
    monkeypatch.setattr("rich.console.Console.print", closed)
    assert cli("eval", folder, "--episodes", 2).exit_code == 0
    assert (
        len(json.loads((folder / "eval.json").read_text())) == 1 and (folder / "eval.damaged.json").read_text() == "[{"
    )


def test_games_that_are_all_the_same_give_no_interval():
    (folder,) = rlpipe.run(settings(TINY_CARTPOLE, env=toy("Scripted", lengths=[5]) | {"num_envs": 4}))
    shown = cli("eval", folder, "--greedy").stdout
    assert "All 10 episodes were identical" in shown and "95%" not in shown
    assert json.loads((folder / "eval.json").read_text())[0]["low"] is None


def test_settings_that_no_longer_fit_the_checkpoint_are_named():
    (folder,) = rlpipe.run(TINY_CARTPOLE)
    (folder / "config.yaml").write_text((folder / "config.yaml").read_text().replace("stack: 1", "stack: 2"))
    assert "env.stack: 1 there, 2 here" in (result := cli("eval", folder)).stderr and result.exit_code == 2


def test_evaluating_is_not_training_time(monkeypatch):
    clock, play_episodes = [0.0], play.play_episodes
    monkeypatch.setattr("time.perf_counter", lambda: clock[0])
    monkeypatch.setattr(
        "rlpipe.session.train_run.play_episodes",
        lambda *a, **k: clock.insert(0, clock[0] + 100) or play_episodes(*a, **k),
    )
    (folder,) = rlpipe.run(settings(TINY_CARTPOLE, evaluation={"every_steps": 64, "episodes": 1}))
    assert clock[0] == 400 and {row["seconds"] for path in folder.glob("*.csv") for row in rows(path)} == {"0"}


@pytest.mark.parametrize("frame", ["full((8, 8, 3), 0.5)", "full((8, 8), 127.5, 'f')", "full((3, 8, 8), 128)"])
def test_a_function_makes_the_environment_and_any_frames_make_a_video(frame):
    Path("made.py").write_text(
        "import gymnasium, numpy\n"
        "class Drawn(gymnasium.Wrapper):\n"
        f"    def render(self): return numpy.{frame}\n"
        "def make():\n"
        "    return Drawn(gymnasium.make('CartPole-v1'))\n"
    )
    (folder,) = rlpipe.run(settings(TINY_CARTPOLE, env__id="made.py:make", steps=64))
    Path("made.py").unlink()
    assert (
        folder.parent.name == "made.py_make" and cli("eval", folder, "--episodes", 1, "--video", "a.mp4").exit_code == 0
    )
    assert cv2.VideoCapture("a.mp4").read()[1].mean() == pytest.approx(128, abs=5)
