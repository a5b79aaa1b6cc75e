"""What `env.id` can name."""

from pathlib import Path

import pytest

import rlpipe
from rlpipe import InputError
from rlpipe.config.environment import EnvConfig
from rlpipe.sources.load import read_sources
from support import TINY_CARTPOLE, assembled, settings

SOURCE = """\
import gymnasium
def make(name="CartPole-v1"):
    return gymnasium.make(name)
def Both():
    return gymnasium.make("Acrobot-v1")
def nothing():
    return 3
gymnasium.register("Both-v0", lambda: gymnasium.make("MountainCar-v0"))
"""


@pytest.mark.parametrize("source", ["late", "late.py"])
@pytest.mark.filterwarnings("ignore:.*(Overriding|latest versioned)")
def test_a_function_or_a_registered_id_which_wins(source, monkeypatch, tmp_path):
    Path("late.py").write_text(SOURCE)
    monkeypatch.syspath_prepend(tmp_path)

    def shape(name, /, **kwargs):
        return assembled({"env": {"id": f"{source}:{name}", "kwargs": kwargs}}).spaces.observations["state"].shape

    assert [shape("make"), shape("make", name="Pendulum-v1"), shape("Both"), shape("Both-v0")] == [
        (4,),
        (3,),
        (2,),
        (2,),
    ]
    with pytest.raises(InputError, match=r"nothing must return a gymnasium\.Env"):
        shape("nothing")


@pytest.mark.filterwarnings("ignore:.*Overriding")
def test_the_file_of_an_environment_is_guarded_like_a_plugins():
    Path("late.py").write_text(SOURCE)
    values = settings(TINY_CARTPOLE, env__id="late.py:make", steps=64)
    rlpipe.run(values)
    Path("late.py").write_text(SOURCE.replace("CartPole-v1", "Acrobot-v1"))
    with pytest.raises(InputError, match=r"late\.py has changed"):
        rlpipe.run(values)


@pytest.mark.parametrize(
    ("env", "frames"),
    [
        ({"id": "ALE/Pong-v5"}, 4),
        ({"id": "ale_py:ALE/Pong-v5", "kwargs": {"frameskip": 1}}, 1),
        ({"id": "PongNoFrameskip-v4", "wrappers": [{"type": "a:B", "frame_skip": 5}]}, 5),
        ({"id": "Pong-v4"}, 3),
        ({"id": "mine:Pong-v0"}, None),
    ],
)
def test_the_frames_in_a_step_of_a_game_under_id(env, frames):
    assert EnvConfig(**env).frames_per_step == frames


def test_a_game_under_id_is_reported_as_that_game(capsys):
    env = {"id": "ALE/Pong-v5", "kwargs": {"frameskip": 2, "obs_type": "ram"}, "num_envs": 1}
    rlpipe.run(settings(TINY_CARTPOLE, env=env, steps=16, learner__minibatch=16))
    (run,) = read_sources(["results"])
    assert (run.game, run.frame_skip) == ("pong", 2) and "env.game: pong" in capsys.readouterr().err
