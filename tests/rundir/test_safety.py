"""A run's folder is safe to send and safe to receive."""

import json
import os
import subprocess
import sys
from pathlib import Path
from unittest import mock

import pytest

import rlpipe
from support import RLPIPE, TINY_CARTPOLE, cli, settings

SECRET = "hunter2-9f8e7d6c"
RUN = settings(TINY_CARTPOLE, steps=128)
IDEA = f"""\
import os, rlpipe

class Idea(rlpipe.Preprocessor):
    def __init__(self, url: str = "", api_key: str = "", fallback: str = os.environ.get("LAB_TOKEN", "")):
        super().__init__()
        if {SECRET[::-1]!r}[::-1] not in url + api_key + fallback:
            raise ValueError("the plugin did not get the secret")
    def preprocess_obs(self, obs):
        return obs * 2
"""
SCRIPT = """\
import os, rlpipe

TOKEN = os.environ["LAB_TOKEN"]
HEADER = "Bearer " + TOKEN

class Idea(rlpipe.Preprocessor):
    key = os.getenv("LAB_TOKEN")
    def preprocess_obs(self, obs):
        return obs * len(HEADER + TOKEN + self.key)

rlpipe.run({values} | {{"preprocessors": [Idea]}})
"""


@pytest.fixture(autouse=True)
def own_environment():
    Path("idea.py").write_text(IDEA)
    with mock.patch.dict(os.environ):
        yield


def leaks():
    files = [path for path in Path("results").rglob("*") if path.is_file()]
    assert any(path.name == "run.json" for path in files)
    return [path for path in files if SECRET.encode() in path.read_bytes()]


@pytest.mark.parametrize(
    "options",
    [
        {"url": f"postgres://me:{SECRET}@db.example/runs"},
        {"url": f"https://hub.example/weights?v=1&token={SECRET}"},
        {"api_key": SECRET},
    ],
    ids=["password", "query", "option"],
)
def test_a_secret_in_an_option_reaches_the_plugin_and_no_file(options):
    Path("run.yaml").write_text(json.dumps(settings(RUN, preprocessors=[{"type": "idea.py:Idea"} | options])))
    printed = cli("run", "run.yaml").output + cli("report", "results/run").output
    assert Path("results/run/report/index.html").exists() and not leaks() and SECRET not in printed
    assert "Already finished" in cli("run", "run.yaml").stdout


def test_a_folder_names_the_variable_that_must_give_its_secret():
    (folder,) = rlpipe.run(settings(RUN, preprocessors=[{"type": "idea.py:Idea", "api_key": SECRET}]))
    del os.environ["RLPIPE_API_KEY"]
    assert "Put it in the variable RLPIPE_API_KEY" in cli("eval", folder, "--episodes", 1).stderr
    os.environ["RLPIPE_API_KEY"] = SECRET
    assert cli("eval", folder, "--episodes", 1).exit_code == 0


def test_a_default_from_the_environment_is_not_written():
    os.environ["LAB_TOKEN"] = SECRET
    rlpipe.run(settings(RUN, preprocessors=["idea.py:Idea"]))
    assert not leaks()


def test_a_file_of_credentials_that_a_plugin_reads_is_not_copied():
    Path(".env").write_text(f"KEY={SECRET}\n")
    Path("idea.py").write_text(IDEA.replace("url + api_key + fallback", 'open(".env").read()'))
    rlpipe.run(settings(RUN, preprocessors=["idea.py:Idea"]))
    assert not leaks()


@pytest.mark.slow
def test_a_scripts_class_is_kept_without_what_it_took_from_the_environment():
    os.environ["LAB_TOKEN"] = SECRET
    Path("script.py").write_text(SCRIPT.format(values=RUN))
    subprocess.run([sys.executable, "script.py"], check=True)
    assert not leaks()
    assert len(rlpipe.load_agent(next(Path("results").rglob("seed-1"))).evaluate(1)) == 1


@pytest.mark.slow
@pytest.mark.parametrize("command", [RLPIPE, [Path(sys.executable).with_name("rlpipe")]], ids=["module", "script"])
def test_reading_a_folder_runs_nothing_in_it(command):
    os.environ["LAB_TOKEN"] = SECRET
    rlpipe.run(settings(RUN, preprocessors=["idea.py:Idea"], sweep={"seed": [1, 2]}), out="sent")
    trap = f"open({str(Path('ran').absolute())!r}, 'w')\n"
    for module in ("wcwidth", "scipy", "matplotlib", "jinja2", "idea"):
        Path(f"sent/{module}.py").write_text(trap)
    for copy in Path("sent").rglob("plugins/idea.py"):
        copy.write_text(trap)
    for arguments in (["report", "."], ["status", "."]):
        subprocess.run([*command, *arguments], cwd="sent", check=True, capture_output=True)
    assert not Path("ran").exists()
