"""Classes in place of names, and the commands as functions."""

import functools
import sys
from pathlib import Path

import nbformat
import numpy as np
import pytest
import torch
from nbclient import NotebookClient

import rlpipe
from rlpipe import InputError
from rlpipe.errors import ResultWarning
from support import ROOT, TINY_CARTPOLE, cli, outcome, rows, settings
from support.plugins import Stubborn

SHORT = settings(TINY_CARTPOLE, steps=64)


@pytest.mark.slow
def test_the_notebook_runs_in_a_kernel_and_another_process_evaluates_its_class():
    notebook = nbformat.read(ROOT / "docs/how-to/idea.ipynb", as_version=4)
    notebook.cells[3].source = notebook.cells[3].source.replace('"30k"', "1024").replace("[1, 2]", "[1]")
    NotebookClient(notebook, timeout=600).execute()
    printed = "".join(output.get("text", "") for output in notebook.cells[3].outputs)
    assert "\r1.02k/1.02k steps" in printed and "Warning" not in printed
    assert "image/png" in notebook.cells[-1].outputs[0]["data"]
    agent = rlpipe.load_agent("results/squares/squares")
    assert agent.parts.describe().startswith("state 4 -> 8") and len(agent.evaluate(1)) == 1


def scaling_by(gain):
    def helper(obs):
        return torch.mul(obs, gain)

    class Base(rlpipe.Preprocessor):
        offset = 0

    class Idea(Base):
        def preprocess_obs(self, obs):
            return helper(obs) + self.offset

    Base.offset = 0.5
    return Idea


def test_a_class_is_written_down_with_all_that_it_uses_as_it_is_now():
    (folder,) = rlpipe.run(settings(SHORT, preprocessors=[scaling_by(0)]))
    assert (rows(folder / "metrics.csv")[0]["obs_mean"], rows(folder / "metrics.csv")[0]["obs_std"]) == ("0.5", "0")
    assert "gain = 0" in (folder / "plugins/Idea.py").read_text()
    before = outcome(folder)
    assert outcome(rlpipe.run(settings(SHORT, preprocessors=[{"type": scaling_by(0)}]))[0]) == before
    with pytest.raises(InputError, match=r"Idea\.py has changed"):
        rlpipe.run(settings(SHORT, preprocessors=[scaling_by(2)]))


def test_a_class_of_a_module_goes_by_its_name_in_any_place():
    (folder,) = rlpipe.run(SHORT, overrides={"learner.optimizer": torch.optim.SGD})
    (other,) = rlpipe.run(settings(SHORT, name="other", learner=Stubborn))
    assert "torch.optim.sgd:SGD" in (folder / "config.yaml").read_text()
    assert "support.plugins:Stubborn" in (other / "config.yaml").read_text()


def test_a_class_that_cannot_be_written_down_trains_as_it_is_and_the_user_is_told_at_once(monkeypatch):
    weights = torch.zeros(4)

    class Weighted(rlpipe.Preprocessor):
        def preprocess_obs(self, obs):
            return obs * weights

    run = functools.partial(rlpipe.run, settings(SHORT, preprocessors=[Weighted]))
    with pytest.warns(ResultWarning, match="it uses weights, a Tensor"):
        with pytest.raises(InputError, match="only in this process"):
            run(overrides={"sweep.seed": [1, 2]}, jobs=2)
        (folder,) = run()
    assert rows(folder / "metrics.csv")[0]["obs_std"] == "0"
    for name in [name for name in sys.modules if name.startswith("rlpipe_unsaved")]:
        monkeypatch.delitem(sys.modules, name)
    assert "lived only in the process" in cli("eval", folder).stderr


def test_two_such_classes_of_one_name_and_one_text_stay_two():
    def constant(value):
        class Constant(rlpipe.Preprocessor):
            def preprocess_obs(self, obs):
                return obs * 0 + value

        return Constant

    variants = {str(value): {"preprocessors": [constant(torch.tensor(value))]} for value in (1.0, 2.0)}
    with pytest.warns(ResultWarning):
        folders = rlpipe.run(settings(SHORT, variants=variants))
    assert [rows(folder / "metrics.csv")[0]["obs_mean"] for folder in folders] == ["1", "2"]


def test_the_settings_that_differ_become_columns_and_the_commands_are_functions(monkeypatch):
    variants = {"a": {}, "b": {"preprocessors": [{"type": "clip_obs", "high": 2}], "learner": {"lr": 0.5}}}
    rlpipe.run(settings(SHORT, steps=128, variants=variants))
    table = rlpipe.load_results("results", table="metrics", settings=True)
    assert table["learner.lr"].tolist() == [2.5e-4] * 2 + [0.5] * 2 and "learner.gamma" not in table
    assert table["preprocessors"].tolist() == ["", "", "clip_obs", "clip_obs"]
    np.testing.assert_equal(table["preprocessors.clip_obs.high"], [np.nan, np.nan, 2, 2])

    figure = rlpipe.plot("results", y="entropy", variants={"b": "Ours"}, size=(3, 2))
    assert [text.get_text() for text in figure.legends[0].get_texts()] == ["Ours (1 seed)"]
    assert not list(Path("results").glob("*.png"))
    figure.savefig("later.pdf")
    assert b"/FontFile2" in Path("later.pdf").read_bytes()
    with pytest.raises(InputError, match='Did you mean "window"'):
        rlpipe.plot("results", windw=3)
    with pytest.warns(ResultWarning, match="No human score"):
        assert rlpipe.report("results", last=1) == Path("results/report/index.html")
