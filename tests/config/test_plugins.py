import subprocess
import sys
from pathlib import Path

import pytest

import rlpipe
from rlpipe import InputError
from support import TINY_CARTPOLE, assembled, rows, settings

IDEA = """\
from __future__ import annotations
import dataclasses
import rlpipe

@dataclasses.dataclass
class Helper:
    value: int = 0

class Idea(rlpipe.Preprocessor):
    def __init__(self, gain: float, steps: int = 5, label=None, function=abs):
        super().__init__()
        self.gain, self.steps, self.function = gain, steps, function

    def preprocess_obs(self, obs):
        return obs * self.gain

class Child(Idea):
    def __init__(self, extra: bool = False, **options):
        super().__init__(**options)
"""


def with_stage(**stage):
    Path("idea.py").write_text(IDEA)
    return settings(TINY_CARTPOLE, preprocessors=[stage])


def test_keyword_arguments_are_options_with_their_types_and_defaults():
    parts = assembled(with_stage(type="idea.py:Child", gain="1e-1", steps="2k"))
    assert parts.config.preprocessors[0].options == {"gain": 0.1, "steps": 2000, "label": None, "extra": False}
    assert (parts.chain.plugins[0].steps, parts.chain.plugins[0].function) == (2000, abs)


@pytest.mark.parametrize(
    ("stage", "message"),
    [
        ({"type": "idea.py:Ideas"}, 'has no class "Ideas". Did you mean "Idea"'),
        ({"type": "idea.py:Idea"}, "preprocessors.0.gain is required"),
        ({"type": "idea.py:Idea", "gian": 1}, 'unknown key "preprocessors.0.gian". Did you mean "gain"'),
        ({"type": "idea.py:Idea", "gain": "high"}, "gain must be a number"),
        ({"type": "symlog_obs", "gain": 1}, 'unknown key "preprocessors.0.gain"'),
        ({"type": "clip_reward", "limit": -1}, "limit must be positive"),
        ({"type": "no_such_module:Idea"}, "No module named 'no_such_module'"),
    ],
)
def test_a_wrong_name_or_option_is_refused_before_anything_is_created(stage, message):
    with pytest.raises(InputError, match=message):
        rlpipe.run(with_stage(**stage))
    assert not Path("results").exists()


def test_a_syntax_error_shows_its_line():
    Path("idea.py").write_text("import rlpipe\nclass Idea(:\n")
    with pytest.raises(InputError, match=r'(?s)idea\.py", line 2.*SyntaxError'):
        rlpipe.run(settings(TINY_CARTPOLE, preprocessors=["idea.py:Idea"]))


def test_custom_encoders_and_learners_load_the_same_way():
    encoder = {"type": "support.plugins:Linear", "width": 7}
    assert assembled(settings(TINY_CARTPOLE, network={"encoder": encoder})).learner.trunk.features == 7
    for steps in (64, 128):  # the second resumes
        (folder,) = rlpipe.run(
            settings(TINY_CARTPOLE, learner={"type": "support.plugins:Stubborn", "action": 1}, steps=steps)
        )
    assert [row["action"] for row in rows(folder / "metrics.csv")] == ["1", "1"]


@pytest.mark.slow
def test_a_separate_pip_package_works_by_its_name_and_a_broken_plugin_breaks_nothing_else(monkeypatch):
    Path("package").mkdir()
    Path("package/stranger.py").write_text(IDEA)
    Path("package/pyproject.toml").write_text(
        '[project]\nname = "stranger"\nversion = "1"\n[project.entry-points."rlpipe.preprocessors"]\n'
        'strange = "stranger:Idea"\nbroken = "not_there:Idea"\n'
    )
    install = ["pip", "install", "--quiet", "--no-index", "--no-build-isolation", "--target", "site", "./package"]
    subprocess.run([sys.executable, "-m", *install], check=True, capture_output=True)
    monkeypatch.setenv("PYTHONPATH", str(Path("site").absolute()))
    Path("preprocessors").mkdir()  # a user's own folder of this name must not shadow the built-ins
    Path("preprocessors/__init__.py").write_text("raise RuntimeError")
    Path("exp.yaml").write_text(
        str(settings(TINY_CARTPOLE, preprocessors=[{"type": "strange", "gain": 0}, "clip_reward"]))
    )

    both = (
        "from rlpipe.cli.main import main; main(['run', 'exp.yaml'], standalone_mode=False); main(['plugins', 'list'])"
    )
    listing = subprocess.run([sys.executable, "-c", both], check=True, capture_output=True, text=True).stdout
    assert rows(next(Path("results").rglob("metrics.csv")))[0]["obs_std"] == "0"
    for expected in (
        "gain=(required)",
        "No module named 'not_there'",
        "Maps bytes",
        "nature_cnn",
        "gae_lambda=0.95",
    ):
        assert expected in listing
