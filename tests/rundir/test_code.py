"""A run is all of the user's code that it imports, and its folder keeps that code."""

import importlib
import json
import shutil
import sys
from pathlib import Path

import pytest
import torch

import rlpipe
from rlpipe import InputError
from rlpipe.errors import ResultWarning
from rlpipe.train.loop import Trainer
from support import TINY_CARTPOLE, cli, outcome, rows, settings

SHORT = settings(TINY_CARTPOLE, steps=64)
MATHS = "def level(obs):\n    return obs * 0 + 2\n"
IDEA = """\
import rlpipe
{top}
class Idea(rlpipe.Preprocessor):
    def preprocess_obs(self, obs):
        {inner}
        return maths.level(obs)
"""
PLAIN_IDEA = IDEA.format(top="import maths", inner="")


@pytest.fixture(autouse=True)
def forgets_modules(monkeypatch):
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    yield
    for name in [name for name in sys.modules if name.partition(".")[0] in ("idea", "maths", "lab_code", "shipped")]:
        del sys.modules[name]


def write(**files):
    """Each `a__b` is the file a/b.py."""
    for name, text in files.items():
        path = Path(f"{name.replace('__', '/', 1 if name.endswith('__init__') else -1)}.py")
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)


def seen_by(agent):
    """Returns the value that the agent's network gets when it acts."""
    inputs = []
    hook = agent.learner.trunk.register_forward_pre_hook(lambda _, given: inputs.append(given[0]["obs/state"]))
    agent.act(torch.zeros(1, 4))
    hook.remove()
    return inputs[0].mean().item()


@pytest.mark.parametrize(
    ("name", "top", "inner"),
    [
        ("idea.py:Idea", "import maths", ""),
        ("idea.py:Idea", "", "import maths"),
        ("idea.py:Idea", "import importlib", "maths = importlib.import_module('maths')"),
        ("idea:Idea", "import maths", ""),
    ],
)
def test_an_edited_helper_is_refused_and_a_moved_run_plays_its_own_copy(name, top, inner, monkeypatch):
    write(idea=IDEA.format(top=top, inner=inner), maths=MATHS)
    monkeypatch.syspath_prepend(Path.cwd())
    values = settings(SHORT, preprocessors=[name])
    (folder,) = rlpipe.run(values)
    write(maths=f"# A comment.\n{MATHS}\ndef unused():\n    return 1\n")
    assert rlpipe.run(values) == [folder]

    write(maths=MATHS.replace("2", "3"))
    with pytest.raises(InputError, match=r"the code in maths\.py has changed"):
        rlpipe.run(values, overrides={"sweep.seed": [1, 2]})
    old, new = rlpipe.load_agent(shutil.move(folder, "moved")), rlpipe.load_agent(rlpipe.run(values)[0])
    assert [seen_by(agent) for agent in (old, new, old)] == [2, 3, 2]

    Path("maths.py").unlink(), Path("idea.py").unlink()
    rlpipe.run("moved", overrides={"steps": 128})
    assert [row["obs_mean"] for row in rows(Path("moved/metrics.csv"))] == ["2", "2"]


@pytest.mark.slow
def test_a_helper_beside_the_plugin_imports_from_any_folder_and_in_any_process():
    write(project__idea=PLAIN_IDEA, project__maths=MATHS)
    Path("project/exp.yaml").write_text(json.dumps(settings(SHORT, preprocessors=["idea.py:Idea"])))
    assert cli("plugins", "check", "project/idea.py:Idea", "--set", "env.size=20").exit_code == 0
    folders = rlpipe.run("project/exp.yaml", overrides={"sweep.seed": [1, 2]}, jobs=2)
    assert [rows(folder / "metrics.csv")[0]["obs_mean"] for folder in folders] == ["2", "2"]


def test_the_helpers_of_an_optimiser_an_encoder_and_an_environment_count_too():
    write(
        maths="SIZE = 3\n",
        idea="import gymnasium, torch, maths\n"
        "class Mine(torch.optim.SGD): size = maths.SIZE\n"
        "def make(): return gymnasium.make('CartPole-v1', max_episode_steps=maths.SIZE)\n",
    )
    optimised = settings(SHORT, name="a", learner__optimizer="idea.py:Mine")
    limited = settings(SHORT, name="b", env__id="idea.py:make", env__num_envs=1, env__subprocesses=True, steps=16)
    rlpipe.run(optimised)
    (folder,) = rlpipe.run(limited)
    write(maths="SIZE = 5\n")
    for values in (optimised, limited):
        with pytest.raises(InputError, match=r"maths\.py has changed"):
            rlpipe.run(values)
    assert rlpipe.load_agent(folder).evaluate(1)[0].length == 3


def test_an_imported_class_of_a_package_brings_the_modules_that_it_reaches(monkeypatch):
    write(lab_code____init__="", lab_code__maths=MATHS, lab_code__idea=IDEA.format(top="from . import maths", inner=""))
    monkeypatch.syspath_prepend(Path.cwd())
    values = settings(SHORT, preprocessors=[importlib.import_module("lab_code.idea").Idea])
    (folder,) = rlpipe.run(values)
    assert {path.name for path in folder.glob("plugins/lab_code/*")} == {"__init__.py", "idea.py", "maths.py"}

    write(lab_code__maths=MATHS.replace("2", "3"))  # and it is not reloaded
    with pytest.raises(InputError, match=r"lab_code/maths\.py has changed"):
        rlpipe.run(values)
    assert seen_by(rlpipe.load_agent(folder)) == 2
    assert rows(rlpipe.run(values, overwrite="changed")[0] / "metrics.csv")[0]["obs_mean"] == "3"
    assert sys.modules["lab_code.maths"].level(0) == 2


def test_a_module_that_differs_from_its_file_is_refused(monkeypatch):
    write(idea=PLAIN_IDEA, maths="LEVEL = 2\ndef level(obs):\n    return obs * 0 + LEVEL\n")
    monkeypatch.syspath_prepend(Path.cwd())
    importlib.import_module("maths").LEVEL = 3
    with pytest.raises(InputError, match=r"maths\.LEVEL is not the same in this process"):
        rlpipe.run(settings(SHORT, preprocessors=["idea:Idea"]))


def test_data_beside_a_plugin_is_found():
    Path("level.txt").write_text("7")
    reads = "import pathlib\n" + MATHS.replace("2", "int(pathlib.Path(__file__).with_name('level.txt').read_text())")
    write(idea=PLAIN_IDEA, maths=reads)
    assert seen_by(rlpipe.load_agent(rlpipe.run(settings(SHORT, preprocessors=["idea.py:Idea"]))[0])) == 7


def install(version):
    shutil.rmtree("site", ignore_errors=True)
    write(site__shipped=IDEA.format(top="", inner="").replace("maths.level(obs)", "obs"))
    (info := Path(f"site/shipped-{version}.dist-info")).mkdir()
    (info / "METADATA").write_text(f"Name: shipped\nVersion: {version}\n")
    (info / "RECORD").write_text("shipped.py,,\n")


def test_an_installed_distribution_is_compared_by_its_version(monkeypatch):
    install("1.0")
    monkeypatch.syspath_prepend(Path("site").absolute())
    (folder,) = rlpipe.run(values := settings(SHORT, preprocessors=["shipped:Idea"]))
    assert not (folder / "plugins").exists()
    install("1.1")
    with pytest.raises(InputError, match=r"shipped 1\.0 there, shipped 1\.1 here"):
        rlpipe.run(values)
    with pytest.warns(ResultWarning, match=r"shipped 1\.0 there"):
        rlpipe.load_agent(folder)


@pytest.fixture
def saved_during_the_first_update(monkeypatch):
    update = Trainer.update
    monkeypatch.setattr(Trainer, "update", lambda trainer: write(maths=MATHS.replace("2", "3")) or update(trainer))
    write(idea=PLAIN_IDEA, maths=MATHS)


def test_one_command_runs_one_version_of_the_code(saved_during_the_first_update):
    folders = rlpipe.run(settings(SHORT, preprocessors=["idea.py:Idea"], sweep={"seed": [1, 2]}))
    assert [rows(folder / "metrics.csv")[0]["obs_mean"] for folder in folders] == ["2", "2"]


def test_one_search_runs_one_version_of_the_code_and_a_changed_one_is_refused(saved_during_the_first_update):
    space = {"preprocessors": [["idea.py:Idea"], ["idea.py:Idea", "clip_obs"]]}
    values = settings(SHORT, tune={"trials": 2, "batch": 1, "seeds": [101], "prune": False, "space": space})
    Path("exp.yaml").write_text(json.dumps(values))
    assert cli("tune", "exp.yaml").exit_code == 0
    assert [rows(log)[0]["obs_mean"] for log in Path("results/exp/.tune").rglob("metrics.csv")] == ["2", "2"]
    assert "tuned here with other code" in cli("tune", "exp.yaml").stderr


def test_a_copy_of_a_runs_settings_repeats_it_from_its_copy_of_the_code(monkeypatch):
    write(idea=PLAIN_IDEA, maths=MATHS)
    monkeypatch.syspath_prepend(Path.cwd())
    (folder,) = rlpipe.run(settings(SHORT, preprocessors=["idea:Idea"]))
    write(maths=MATHS.replace("2", "3"))
    assert outcome(rlpipe.run(folder / "config.yaml", out="again")[0]) == outcome(folder)
