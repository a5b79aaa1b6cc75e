"""Hidden observations, wrappers, and a cartridge's switches."""

import numpy as np
import pytest
import torch

import rlpipe
from rlpipe import InputError
from rlpipe.config.environment import EnvConfig
from rlpipe.envs.make import make_envs, probe_spaces
from rlpipe.plots.series import _curve
from rlpipe.rundir.folder import RunFolder
from rlpipe.sources.run_folder import read_run
from support import TINY_CARTPOLE, TINY_PONG, assembled, cli, rows, settings, toy, trainer_for


def wrapper(name, **options):
    return {"type": f"support.envs:{name}", **options}


def test_hidden_ram_reaches_a_bonus_and_not_the_network():
    env = TINY_PONG["env"] | {"observe": ["pixels", "ram"], "hide": ["ram"]}
    (folder,) = rlpipe.run(settings(TINY_PONG, env=env, preprocessors=[..., "support.kinds:NeedsRam"], steps=32))
    agent = rlpipe.load_agent(folder)
    assert float(rows(folder / "metrics.csv")[0]["NeedsRam/bonus"]) > 0
    assert [stage.key for stage in agent.parts.config.preprocessors] == [None] * 3
    batch = {"obs/pixels": torch.ones(1, 4, 24, 24).byte(), "first": torch.ones(1).bool(), "state": torch.zeros(1, 0)}
    decisions = [agent.learner.act(batch | {"obs/ram": torch.full((1, 128), byte)}, None, True) for byte in (0, 200)]
    torch.testing.assert_close(*decisions, rtol=0, atol=0)
    assert agent.act(batch["obs/pixels"], greedy=True)[0] == decisions[0]["action"].item()


def test_hiding_leaves_the_network_as_if_the_observation_were_not_there():
    hidden, absent = (
        assembled({"env": {"game": "pong"} | env}).learner.state_dict()
        for env in ({"observe": ["pixels", "ram"], "hide": ["pixels"]}, {"observe": ["ram"]})
    )
    torch.testing.assert_close(hidden, absent, rtol=0, atol=0)


def test_what_cannot_be_stored_can_be_hidden():
    env = toy("Spaces", observation="mission")
    with pytest.raises(InputError, match=r"env.hide: \[mission\], or convert it in env.wrappers"):
        assembled({"env": env})
    with trainer_for(settings(TINY_CARTPOLE, env=env | {"hide": ["mission"]})) as trainer:
        assert trainer.update().metrics["grad_norm"] > 0 and list(trainer.chain.fields) == ["obs/place"]


@pytest.mark.parametrize(
    ("wrappers", "game", "reward"),
    [
        ([wrapper("Shaped")], (3, 3, False), 101),
        ([wrapper("Shaped"), {"type": "gymnasium.wrappers:ClipReward", "max_reward": 7}], (3, 3, False), 7),
        ([wrapper("EndsEarly", steps=2)], (2, 2, True), 1),
        ([wrapper("EndsEarly", steps=2, lives=True)], (3, 3, False), 1),
        ([wrapper("HeadStart")], (3, 2, False), 1),
    ],
)
def test_learning_gets_the_wrappers_reward_and_the_score_is_measured_beneath_them(wrappers, game, reward):
    with trainer_for(settings(TINY_CARTPOLE, env=toy("Scripted") | {"wrappers": wrappers})) as trainer:
        outcome = trainer.collector.collect(torch.Generator()).read(["reward", "valid"])
        assert {episode[:3] for _, episode in trainer.collector.drain_episodes()} == {game}
    assert outcome["reward"][outcome["valid"]].unique().tolist() == [reward]


def test_a_game_under_a_wrapper_from_a_file_trains_and_plays_on_video(tmp_path):
    source = "import gymnasium\nclass Halved(gymnasium.Wrapper):\n    def step(self, action):\n"
    source += "        frame, _, *rest = self.env.step(action)\n        return frame // 2, 100.0, *rest\n"
    (tmp_path / "mine.py").write_text(source)
    (folder,) = rlpipe.run(settings(TINY_PONG, env__wrappers=["mine.py:Halved"], env__max_frames=60, steps=32))
    (tmp_path / "mine.py").unlink()
    assert {row["score"] for row in rows(folder / "episodes.csv")} == {"0"}
    assert float(rows(folder / "metrics.csv")[0]["reward_scale"]) == 1
    assert "a score of 0." in cli("eval", folder, "--episodes", 1, "--video", "game.mp4").stdout


@pytest.mark.parametrize(("name", "warned"), [("Shaped", False), ("Clocked", True)])
def test_a_resume_notices_a_wrappers_lost_state(name, warned, capsys):
    for steps in (64, 128):
        rlpipe.run(settings(TINY_CARTPOLE, env__wrappers=[wrapper(name)], steps=steps))
    assert ("did not replay" in capsys.readouterr().err) == warned


def test_the_mode_and_the_difficulty_reach_the_cartridge_also_after_a_seeded_reset():
    screens = []
    for switches in ({"mode": 0}, {"mode": 3}, {"difficulty": 1}):
        envs = make_envs(EnvConfig(game="freeway", observe=["ram"], noop_max=0, **switches), 1, 1)
        envs.reset(np.array([1]))
        screens.append([envs.step(np.ones((1, 1), np.int64)).obs["ram"].tobytes() for _ in range(100)])
    assert screens[0] != screens[1] and screens[0] != screens[2]


@pytest.mark.parametrize("env", [{}, {"mode": 0}])
@pytest.mark.parametrize("skip", [1, 5])
def test_frame_skip_sets_the_frames_of_a_step(env, skip):
    config = EnvConfig(game="pong", frame_skip=skip, max_frames=40, noop_max=0, fire_reset=False, **env)
    envs = make_envs(config, 1, 1)
    envs.reset(np.array([1]))
    steps = [envs.step(np.zeros((1, 1), np.int64)) for _ in range(40 // skip)]
    assert [bool(step.truncated[0]) for step in steps] == [False] * (40 // skip - 1) + [True]
    assert steps[-1].obs["pixels"].any() and f"frame_skip={skip}" in config.protocol_label


def test_a_plot_against_frames_uses_the_runs_frame_skip():
    (folder,) = rlpipe.run(settings(TINY_PONG, env__frame_skip=10, steps=32))
    assert _curve(read_run(RunFolder(folder)), "metrics", "entropy", "frames").x.tolist() == [320]


@pytest.mark.parametrize(
    ("env", "message"),
    [
        ({"game": "pong", "mode": 7}, "pong has no mode 7. Choose from: 0, 1."),
        ({"game": "freeway", "difficulty": 2}, "no difficulty 2. Choose from: 0, 1."),
        ({"game": "pong", "hide": ["ram"]}, "Add it to env.observe"),
        ({"game": "pong", "hide": ["pixels"]}, "nothing to see"),
        ({"id": "CartPole-v1", "wrappers": [wrapper("EndsEarly", steps=2, life=True)]}, 'Did you mean "lives"'),
    ],
)
def test_what_an_environment_lacks_is_named(env, message):
    with pytest.raises(InputError, match=message):
        probe_spaces(EnvConfig(**env))
