"""What a plugin reads is part of its run: files, environment variables, and code that it runs by path."""

import importlib
import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

import rlpipe
from rlpipe import InputError
from rlpipe.rundir.folder import RunFolder
from support import RLPIPE, TINY_CARTPOLE, cli, outcome, settings, trains

FIRST = settings(TINY_CARTPOLE, name="first", steps=128, preprocessors=["idea.py:Idea"])
SECOND = settings(FIRST, name="second")
IDEA = """\
import importlib.util, json, os, pathlib, runpy, subprocess
import numpy as np, torch, rlpipe

def by_path(path):
    spec = importlib.util.spec_from_file_location("gains", path)
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module

AT_IMPORT = {at_import}

class Idea(rlpipe.Preprocessor):
    def __init__(self, path: str = ""):
        super().__init__()
        self.gain = float({built})
    def update_obs(self, obs):
        if self.clock.step > 0:
            self.gain = float({late})
    def setup(self, context):
        self.clock = context.clock
    def preprocess_obs(self, obs):
        return obs * self.gain
"""


def write_idea(built="AT_IMPORT", at_import="2", late="self.gain"):
    Path("idea.py").write_text(IDEA.format(built=built, at_import=at_import, late=late))


@pytest.fixture
def set_gain(monkeypatch):
    """Writes one number in all the forms that the ideas read."""

    def write(gain):
        np.save("gain.npy", gain)
        np.save("large.npy", np.full(200_000, float(gain)))
        torch.save(torch.tensor(gain), "gain.pt")
        Path("gain.json").write_text(str(gain))
        Path("gains.py").write_text(f"GAIN = {gain}\n" + "#" * gain)  # Python's cache goes by the size
        monkeypatch.setenv("GAIN", str(gain))

    write(2)
    return write


READS = {
    "numpy": {"built": 'np.load("gain.npy")'},
    "large": {"built": 'np.load("large.npy")[0]'},
    "text": {"built": 'np.loadtxt("gain.json")'},
    "torch": {"built": 'torch.load("gain.pt")'},
    "beside": {"built": 'pathlib.Path(__file__).with_name("gain.json").read_text()'},
    "at import": {"at_import": 'np.load("gain.npy")'},
    "late": {"late": 'np.load("gain.npy")'},
    "variable": {"built": 'os.environ["GAIN"]'},
    "variable at import": {"at_import": 'os.getenv("GAIN", 1)'},
    "run_path": {"built": 'runpy.run_path("gains.py")["GAIN"]'},
    "module by path": {"built": 'by_path("gains.py").GAIN'},
}


@pytest.mark.parametrize("kind", READS)
def test_a_run_is_reused_until_what_it_read_changes(kind, set_gain):
    write_idea(**READS[kind])
    (first,) = rlpipe.run(FIRST)
    assert trains(SECOND) == 0
    set_gain(3)
    assert trains(settings(FIRST, name="third")) == 1
    assert outcome(next(Path("results/third").rglob("seed-1"))) != outcome(first)
    with pytest.raises(InputError, match="which the code reads, has changed"):
        rlpipe.run(FIRST)


@pytest.mark.filterwarnings("ignore:The runs of default differ")
@pytest.mark.parametrize("kind", ["numpy", "variable"])
def test_seeds_from_before_and_after_a_repair_are_not_pooled(kind, set_gain):
    write_idea(**READS[kind])
    rlpipe.run(FIRST)
    set_gain(3)
    rlpipe.run(settings(FIRST, seed=2))
    assert len(set(rlpipe.load_results("results")["variant"])) == 2


@pytest.mark.parametrize("kind", ["numpy", "torch", "beside"])
def test_a_folder_plays_and_resumes_from_its_copy_once_the_file_has_gone(kind, set_gain, monkeypatch):
    write_idea(**READS[kind])
    steady = settings(FIRST, learner__anneal_steps=256)
    (folder,) = rlpipe.run(steady)
    expected = outcome(rlpipe.run(settings(steady, steps=256), out="twin")[0])
    shutil.copytree(folder, "elsewhere/run")
    for file in Path().glob("gain*"):
        file.unlink()
    monkeypatch.chdir("elsewhere")
    assert cli("eval", "run", "--episodes", 1).exit_code == 0
    shutil.rmtree("run/evaluations", ignore_errors=True)
    assert cli("run", "run", "--set", "steps=256").exit_code == 0
    assert outcome(Path("run"))["learner"] == expected["learner"]


@pytest.mark.parametrize("kind", ["run_path", "module by path"])
def test_a_reader_that_gets_past_the_copy_does_not_resume_with_a_changed_file(kind, set_gain):
    write_idea(**READS[kind])
    (folder,) = rlpipe.run(FIRST)
    set_gain(3)
    assert "which the code reads, has changed" in cli("run", folder, "--set", "steps=256").stderr


@pytest.mark.parametrize(("reads", "trained"), [("at import", 1), ("numpy", 0)])
def test_a_module_that_the_caller_imported_is_reused_unless_it_read_while_it_was_imported(reads, trained, set_gain):
    write_idea(**READS[reads])
    sys.path.insert(0, str(Path.cwd()))
    importlib.import_module("idea")
    try:
        rlpipe.run(settings(FIRST, preprocessors=["idea:Idea"]))
        assert trains(settings(SECOND, preprocessors=["idea:Idea"])) == trained
    finally:
        del sys.modules["idea"]


def test_a_large_file_is_kept_as_a_digest_and_a_run_is_not_played_with_another(set_gain):
    write_idea(**READS["large"])
    (folder,) = rlpipe.run(FIRST)
    (file,) = RunFolder(folder).read_record().inputs.values()
    assert file.kept_as is None and not list(folder.rglob("*.npy"))
    set_gain(3)
    assert "large.npy" in cli("eval", folder, "--episodes", 1).stderr
    assert "large.npy" in cli("run", folder, "--set", "steps=256").stderr


def test_the_command_names_the_files_that_it_copies(set_gain, capsys):
    write_idea(**READS["numpy"])
    rlpipe.run(FIRST)
    assert "keep a copy of idea.py, gain.npy." in capsys.readouterr().out


def test_a_run_that_started_another_program_is_not_reused(set_gain):
    write_idea('subprocess.check_output(["cat", "gain.json"])')
    rlpipe.run(FIRST)
    assert trains(SECOND) == 1


def test_a_file_that_the_plugin_writes_a_comment_and_a_neighbour_cost_no_run(set_gain):
    write_idea(late='open("log.txt", "a").write("12")')
    rlpipe.run(FIRST)
    set_gain(3)
    Path("idea.py").write_text(Path("idea.py").read_text() + "# a comment\n")
    assert trains(SECOND) == 0


def test_each_variant_depends_only_on_the_file_that_its_option_names(set_gain):
    write_idea("np.load(path).flat[0]")
    variants = {
        name: {"preprocessors": [{"type": "idea.py:Idea", "path": f"{name}.npy"}]} for name in ("gain", "large")
    }
    rlpipe.run(settings(FIRST, variants=variants))
    np.save("gain.npy", 5)
    assert trains(settings(SECOND, variants=variants)) == 1


def test_a_project_that_has_moved_keeps_its_runs(set_gain, monkeypatch):
    write_idea(**READS["numpy"])
    rlpipe.run(FIRST)
    files = list(Path().iterdir())
    Path("moved").mkdir()
    for file in files:
        shutil.move(file, "moved")
    monkeypatch.chdir("moved")
    assert trains(FIRST) == trains(SECOND) == 0


@pytest.mark.slow
def test_an_installed_plugin_that_is_edited_without_a_new_version_is_another(monkeypatch):
    site = Path("site-packages").absolute()
    (site / "lab-1.0.dist-info").mkdir(parents=True)
    (site / "lab-1.0.dist-info/METADATA").write_text("Metadata-Version: 2.1\nName: lab\nVersion: 1.0\n")
    (site / "lab-1.0.dist-info/RECORD").write_text("lab.py,,\n")
    monkeypatch.setenv("PYTHONPATH", str(site))

    def run(name, gain):
        (site / "lab.py").write_text(IDEA.format(built=gain, at_import=2, late="self.gain"))
        Path("run.yaml").write_text(json.dumps(settings(FIRST, name=name, preprocessors=["lab:Idea"])))
        return subprocess.run([*RLPIPE, "run", "run.yaml"], capture_output=True, text=True, check=True).stdout

    run("first", 2)
    assert not RunFolder(next(Path("results").rglob("seed-1"))).read_record().files
    assert "Reused" in run("second", 2)
    assert "Reused" not in run("third", 2.5)
