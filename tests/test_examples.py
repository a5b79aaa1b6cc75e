"""Runs every example of the manual, page by page and in order, with each run cut down to a few steps."""

import re
import shlex
import shutil
import sys
from pathlib import Path

import pytest

import rlpipe
from rlpipe.cli.main import main
from support import ROOT, cli, rows

pytestmark = pytest.mark.slow

TUTORIAL = [f"docs/start/{name}.md" for name in ("install", "first-run", "first-preprocessor", "first-verdict")]
OTHERS = [
    str(page.relative_to(ROOT))
    for page in [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
    if re.search("```(python|yaml|sh|console)", page.read_text()) and page.parent.name != "start"
]
SHORT = {
    "steps": 64,
    "warmup_steps": 32,
    "env.num_envs": 2,
    "env.max_frames": 100,
    "learner.rollout": 16,
    "evaluation.episodes": 2,
}
SHORT_FLAGS = [f"--set={key}={value}" for key, value in SHORT.items()]


@pytest.fixture(autouse=True)
def as_in_the_repository(monkeypatch):
    """The pages also name the repository's experiments and results, and logs of other programs."""
    shutil.copytree(ROOT / "experiments", "experiments")
    shutil.copytree(ROOT / "results/published", "results/published")
    Path("logs/ppo").mkdir(parents=True)
    episodes = "".join(f"{score},40000,{score}\n" for score in range(1, 51))
    header = '#{"t_start": 0, "env_id": "BreakoutNoFrameskip-v4"}\nr,l,t\n'
    Path("logs/ppo/0.monitor.csv").write_text(header + episodes)
    Path("logs/dqn.csv").write_text("step,score\n400000,2\n800000,5\n1600000,11\n")
    Path("paper.csv").write_text("Game,Theirs\nPong,20.1\nBreakout,380\n")
    monkeypatch.syspath_prepend(Path.cwd())
    monkeypatch.delitem(sys.modules, "my_idea", raising=False)
    yield
    sys.modules.pop("coarse", None)


def blocks(*pages):
    """Returns each block's language, the file that its first line names if it names one, and its text."""
    text = "\n".join((ROOT / page).read_text() for page in pages)
    found = re.findall(r"```(\w+)\n((?:# (\w+\.\w+)\n)?.*?)```", text, re.DOTALL)
    return [(language, file, code) for language, code, file in found]


def save_files(examples):
    for _, file, code in examples:
        if file:
            with Path(file).open("a") as stream:
                stream.write(code)


def run_program(code):
    exec(code.replace("1_000_000", "128"), names := {"__name__": "example"})
    for name, value in names.items():
        if name.startswith("test_"):
            value()
        elif isinstance(value, type) and issubclass(value, rlpipe.Preprocessor) and value.__module__ == "example":
            rlpipe.check_preprocessor(value, env={"game": "space_invaders", "size": 20})


def shortened(arguments):
    command, target = arguments[0], arguments[-1] if arguments[0] == "plugins" else arguments[1]
    if not target.endswith(".yaml"):
        return arguments
    extra = list(SHORT_FLAGS)
    is_of_a_suite = re.search("extends: (screen|confirm)", Path(target).read_text())
    if any(argument.startswith("steps=") for argument in arguments):
        extra.append("--set=steps=128")  # the example extends a run
    if target.startswith("experiments/") or (command == "compare" and is_of_a_suite):
        extra.append("--set=env.game=breakout")
    if command == "compare":
        extra.append("--max-seeds=2")
    if command == "tune":
        extra += ["--set=tune.trials=2", "--set=tune.seeds=[101]"]
    return [*arguments, *extra]


def run_command(line, exit_code=0):
    """Returns what an rlpipe command printed. What needs a cluster is only parsed, and .ci/run tries installing."""
    words = shlex.split(line, comments=True)
    if words[0] == "make":
        assert f"\n{words[1]}:" in (ROOT / "Makefile").read_text()
    if "rlpipe" not in words or words[0] not in ("rlpipe", "torchrun"):
        return None
    arguments = words[words.index("rlpipe") + 1 :]
    if words[0] == "torchrun" or "--engine" in words:
        assert main.commands[arguments[0]].make_context(arguments[0], arguments[1:]).params["file"].exists()
        return None
    result = cli(*(arguments if len(arguments) == 1 else shortened(arguments)))
    assert result.exit_code == exit_code, f"{line}\n{result.stderr}"
    return result.stdout


@pytest.mark.parametrize("pages", [TUTORIAL, *([page] for page in OTHERS)], ids=lambda pages: pages[-1])
def test_every_example_runs(pages):
    save_files(examples := blocks(*pages))
    for language, file, code in examples:
        if language == "python" and file != "broken.py":
            run_program(code)
        elif language == "yaml":
            Path("example.yaml").write_text(code)
            result = cli("run", "example.yaml", "--dry-run", *(SHORT_FLAGS if "init_from" in code else []))
            assert (result.exit_code, result.stderr) == (0, "")
        elif language == "sh":
            for line in code.replace("\\\n", "").splitlines():
                run_command(line)
        elif language == "console":
            for line, shown in re.findall(r"(?ms)^\$ (.*?)\n(.*?)(?=^\$ |\Z)", code):
                printed = run_command(line, exit_code=int("FAIL" in shown))
                assert all(failure in printed for failure in re.findall("FAIL.*", shown))
                if "results/published" in line:
                    assert printed == shown


@pytest.mark.parametrize("page", ["kinds", "memory-and-time", "other-plugins"])
def test_each_worked_example_trains_resumes_and_changes_the_run(page):
    save_files(examples := blocks(f"docs/how-to/{page}.md"))
    (experiment,) = (file for language, file, _ in examples if language == "yaml")
    short = {key: value for key, value in SHORT.items() if key != "learner.rollout"} | {"env.size": 20, "steps": 128}
    short["env.max_frames"] = 400  # long enough for a point in Pong, without which an idea about rewards does nothing
    rlpipe.run(experiment, overrides=short)
    folders = rlpipe.run(experiment, overrides=short | {"steps": 256})
    assert len({rows(folder / "metrics.csv")[-1]["feature_norm"] for folder in folders}) == len(folders) > 1
    assert all(len(rlpipe.load_agent(folder).evaluate(1, greedy=True)) == 1 for folder in folders)
